// Detects the WebAssembly features that a blob may name. Each has a tiny module that only an engine with the feature
// accepts.

/** Returns a module with one function, which has this body and returns a vector. */
const moduleOf = (...body) =>
  Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0, 10, body.length + 4, 1, body.length + 2, 0, ...body, 11);

const ZEROS = [65, 0, 253, 15]; // i32.const 0, i8x16.splat
const PROBES = new Map([
  ["simd128", moduleOf(...ZEROS)],
  ["relaxed-simd", moduleOf(...ZEROS, ...ZEROS, 253, 128, 2)], // i8x16.relaxed_swizzle
]);

export const hasFeature = (name) => PROBES.has(name) && WebAssembly.validate(PROBES.get(name));
