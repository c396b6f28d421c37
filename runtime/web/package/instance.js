// Wraps one instance of the C library, with its own memory.
import { IntarsiaError } from "./errors.js";
import { hasFeature } from "./features.js";
import base64 from "./wasm.js";

const MESSAGE_BYTES = 512;
const DYLINK_MEMORY_INFO = 1;
let compiled;

export class Instance {
  /** The functions that C calls back, by name. Whoever calls into C sets those that it expects. */
  on = { now: () => performance.now(), hasFeature: (name) => hasFeature(this.text(name)) };
  #message;

  static async create() {
    compiled ??= WebAssembly.compile(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0)));
    const instance = new Instance();
    const js = new Proxy({}, { get: (_, name) => (...values) => instance.on[name](...values) });
    instance.c = (await WebAssembly.instantiate(await compiled, { js })).exports;
    instance.#message = instance.allocate(MESSAGE_BYTES);
    return instance;
  }

  /** Returns a view that is valid until C next allocates. Addresses and sizes arrive as signed numbers. */
  view(address, count, Kind = Uint8Array) {
    return new Kind(this.c.memory.buffer, address >>> 0, count >>> 0);
  }

  sizes(address, count) {
    return Array.from(this.view(address, count, BigInt64Array), Number);
  }

  text(address) {
    if (!address) return null;
    const rest = new Uint8Array(this.c.memory.buffer, address >>> 0);
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(rest.subarray(0, rest.indexOf(0)));
  }

  /** Returns a C string, cut short if need be, that lasts until the next call. */
  message(text) {
    if (text == null) return 0;
    const room = this.view(this.#message, MESSAGE_BYTES).fill(0);
    new TextEncoder().encodeInto(text, room.subarray(0, -1));
    return this.#message;
  }

  allocate(size) {
    const address = this.c.allocate(size);
    if (!address) throw new IntarsiaError("OUT_OF_MEMORY", `There is not enough memory for ${size} more bytes.`);
    return address;
  }

  check(status) {
    if (status) throw new IntarsiaError(status, this.text(this.c.message()));
  }

  /** Instantiates a native blob beside the library, and returns the index of its first entry in the function table.
   *  The blob is a zero word for each entry, and then a side module as the dynamic linking convention has it. */
  async link(address, size) {
    const blob = this.view(address, size);
    const start = blob.findIndex((byte) => byte) - 1; // A module begins with a zero byte of its own.
    const module = await WebAssembly.compile(blob.subarray(start));
    const [kind, , dataBytes, dataAlignment, tableSize] = leb128(WebAssembly.Module.customSections(module, "dylink.0")[0]);
    if (kind !== DYLINK_MEMORY_INFO) throw new WebAssembly.LinkError("it is not a side module");
    const { memory, __indirect_function_table: table, __stack_pointer } = this.c;
    const alignment = 2 ** dataAlignment;
    const __memory_base = Math.ceil((this.allocate(dataBytes + alignment) >>> 0) / alignment) * alignment;
    const __table_base = table.grow(tableSize + start / 4);
    const env = { memory, __indirect_function_table: table, __stack_pointer, __memory_base, __table_base };
    const { exports } = await WebAssembly.instantiate(module, { env });
    exports.__wasm_apply_data_relocs?.();
    const first = __table_base + tableSize;
    for (let i = 0; i < start / 4; i++) table.set(first + i, exports[`inta_entry_${i}`]);
    return first;
  }
}

function* leb128(buffer) {
  let [value, scale] = [0, 1];
  for (const byte of new Uint8Array(buffer)) {
    [value, scale] = [value + (byte & 127) * scale, scale * 128];
    if (byte < 128) {
      yield value;
      [value, scale] = [0, 1];
    }
  }
}
