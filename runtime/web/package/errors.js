// The codes are in the order of inta_status, in intarsia.h.
const CODES = `OK BAD_FILE UNSUPPORTED BAD_ARGUMENT OUT_OF_MEMORY MODEL_FAILED DEVICE_FAILED DEVICE_LOST TIMED_OUT
  CANCELLED BAD_SIGNATURE`.split(/\s+/);

export class IntarsiaError extends Error {
  name = "IntarsiaError";

  constructor(code, message, options) {
    super(message, options);
    this.code = CODES[code] ?? code;
  }
}

export const badArgument = (message) => new IntarsiaError("BAD_ARGUMENT", message);
export const quoted = (names) => names.map((name) => `'${name}'`).join(", ");
