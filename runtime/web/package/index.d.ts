/** The array that holds each element type. A float16 is held as its bits, and a bool as 0 or 1. */
export interface Arrays {
  bool: Uint8Array;
  int8: Int8Array;
  uint8: Uint8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  int32: Int32Array;
  uint32: Uint32Array;
  int64: BigInt64Array;
  uint64: BigUint64Array;
  float16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
}
export type ElementType = keyof Arrays;

/** An output, dense and row-major. Testing `type` narrows `data`. */
export type Tensor = { [T in ElementType]: { type: T; data: Arrays[T]; shape: number[] } }[ElementType];

/** A typed array of the input's own type, or a flat array of values that the type can hold. */
export type Values = Arrays[ElementType] | Uint8ClampedArray | readonly (number | bigint | boolean)[];
/** An input needs its shape only if its sizes vary. */
export type Input = Values | { data: Values; shape?: readonly number[] };

export interface TensorInfo {
  readonly name: string;
  readonly type: ElementType;
  readonly minShape: readonly number[];
  /** The largest shape, where it varies. */
  readonly shape: readonly number[];
  /** A quantized value stands for `scale * (value - zeroPoint)`. The scale is 0 if the tensor is not quantized. */
  readonly scale: number;
  readonly zeroPoint: number;
}

export interface Entry {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
}

export interface RunRecord {
  plan: string;
  milliseconds: number;
  /** False if a long loop ran more regions than are recorded. */
  complete: boolean;
  /** A region with a `cause` ran on the CPU instead of on its planned backend. Times are in milliseconds. */
  regions: { name: string; backend: string; cause: string | null; start: number; milliseconds: number }[];
}

/** A loaded artifact. Its own `inputs` and `outputs` are those of the first entry. */
export interface Session extends Entry {
  readonly entries: Readonly<Record<string, Entry>>;
  readonly metadata: Readonly<Record<string, string>>;
  readonly devices: readonly { driver: string; name: string; problem: string | null }[];
  /** What the last run did, or null before the first. */
  readonly lastRun: RunRecord | null;
  /** How many positions of a language model's cache are filled, or null if the state is not such a cache. */
  readonly position: number | null;
  /** Runs an entry, the first by default. Runs take turns, the inputs are read at once, and the outputs are new arrays. */
  run(inputs: Record<string, Input>, options?: { entry?: string }): Promise<Record<string, Tensor>>;
  /** Zeroes the model's state. */
  reset(): void;
  /** Forgets every position from this one on. */
  rewind(position: number): void;
  /** Finishes the runs and closes the devices. The memory is freed by garbage collection, with or without this. */
  close(): Promise<void>;
}

/** One run of a region. The arrays are views of the runtime's memory, valid until the program's promise settles. */
export interface Call {
  entry: number;
  inputs: Uint8Array[];
  outputs: Uint8Array[];
  /** Says where each input, and then each output, is planned in the device's memory. `state` is 0, or 1 + the index
   *  of a state that the device keeps a copy of. A `resident` tensor need not be copied: the device has such an input
   *  from an earlier call, and keeps such an output for a later one. The host needs the rows appended to a state. */
  places: { offset: number; state: number; resident: boolean }[];
  /** Each symbol's value. */
  dims: number[];
  /** The size of the device's own memory in which the region's intermediates are planned. */
  spaceBytes: number;
}

export interface Device {
  name?: string;
  /** Returns the function that runs the blob's regions. Both arrays are valid only until then. */
  load(blob: Uint8Array, weights: Uint8Array): Program | Promise<Program>;
  close?(): void;
}
export type Program = (call: Call) => void | Promise<void>;

/** Runs a backend's regions. If any of its functions throws or rejects, those regions fall back to the CPU. */
export interface Driver {
  name: string;
  probe(options: Record<string, string>): Device | Promise<Device>;
}

export interface LoadOptions {
  /** An Ed25519 key, or the text of its PEM file. An artifact that it did not sign is refused. */
  publicKey?: string | Uint8Array | CryptoKey;
  /** Whether the CPU takes over from a failed device. The default is true. */
  fallback?: boolean;
  /** Keeps only the plans of this name. */
  plan?: string;
  drivers?: readonly Driver[];
  driverOptions?: Record<string, string>;
}

/** In node, a string that is not a URL is a file's path. */
export type Source = ArrayBuffer | ArrayBufferView | string | URL | Response | Blob;

export function load(source: Source | Promise<Source>, options?: LoadOptions): Promise<Session>;

/** Reports any failure, with a message that gives the cause and the remedy. */
export class IntarsiaError extends Error {
  readonly code:
    | "BAD_FILE"
    | "BAD_SIGNATURE"
    | "BAD_ARGUMENT"
    | "UNSUPPORTED"
    | "OUT_OF_MEMORY"
    | "MODEL_FAILED"
    | "DEVICE_FAILED"
    | "DEVICE_LOST";
}
