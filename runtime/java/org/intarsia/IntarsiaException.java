package org.intarsia;

/** Reports any failure. Its message gives the cause and the remedy. */
public final class IntarsiaException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The failures of inta_status, in its order. */
  public enum Code {
    BAD_FILE, UNSUPPORTED, BAD_ARGUMENT, OUT_OF_MEMORY, MODEL_FAILED, DEVICE_FAILED, DEVICE_LOST, TIMED_OUT, CANCELLED,
    BAD_SIGNATURE
  }

  public final Code code;

  IntarsiaException(Code code, String message, Throwable cause) {
    super(message, cause);
    this.code = code;
  }

  static IntarsiaException badArgument(String message) {
    return new IntarsiaException(Code.BAD_ARGUMENT, message, null);
  }
}
