// Checks the caller's inputs. C checks their shapes against the model's.
import { badArgument, quoted } from "./errors.js";

const MAX_RANK = 16;

/** The array for each element type, in the order of inta_type. */
export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};
const ALSO_TAKEN = { uint8: "Uint8ClampedArray", float16: "Float16Array" };

/** Returns `{data, shape}` for each expected input, in order. */
export function checkedInputs(expected, given) {
  const names = expected.map(({ name }) => name);
  const takes = `The artifact takes ${quoted(names)}.`;
  if (typeof given !== "object" || !given || Symbol.iterator in given)
    throw badArgument(`The inputs must be an object with a property for each. ${takes}`);
  const unknown = Object.keys(given).filter((name) => !names.includes(name));
  if (unknown.length) throw badArgument(`There is no input ${quoted(unknown)}. ${takes}`);
  return expected.map((info) => {
    if (!Object.hasOwn(given, info.name)) throw badArgument(`Input '${info.name}' is missing. ${takes}`);
    return checked(info, given[info.name]);
  });
}

function checked(info, value) {
  const refuse = (fault) => badArgument(`Input '${info.name}' ${fault}.`);
  const data = typed(info.type, value?.data ?? value, refuse);
  const varies = info.shape.some((size, axis) => size !== info.minShape[axis]);
  const shape = value.shape ?? (varies ? undefined : info.shape);
  if (!shape) throw refuse("has sizes that vary. Give it as {data, shape}");
  if (!Array.isArray(shape) || shape.length > MAX_RANK || !shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    throw refuse(`has the shape [${shape}]. Give an array of whole numbers`);
  const count = shape.reduce((product, size) => product * size, 1);
  if (data.length !== count) throw refuse(`has ${data.length} values, but the shape [${shape}] needs ${count}`);
  return { data, shape };
}

/** A typed array is never converted. A plain array has no width, so it takes the model's if its values fit. */
function typed(type, data, refuse) {
  const Kind = ARRAYS[type];
  if (Array.isArray(data) && type !== "float16") {
    const isInteger = (value) => typeof value !== "string" && value != null && Number.isInteger(Number(value));
    if (type.startsWith("float")) {
      if (data.every((value) => typeof value === "number")) return Kind.from(data);
    } else if (data.every(isInteger)) {
      const array = Kind.from(data, Kind.name.startsWith("Big") ? BigInt : Number);
      if (array.every((value, i) => value == data[i])) return typed(type, array, refuse);
    }
    throw refuse(`must be a flat array of values that ${type} can hold`);
  }
  const kind = data?.[Symbol.toStringTag];
  if (!kind || (kind !== Kind.name && kind !== ALSO_TAKEN[type]))
    throw refuse(`is ${kind ?? typeof data}, but the artifact takes ${type}. Give a ${Kind.name}`);
  if (type === "bool" && data.some((value) => value > 1)) throw refuse("is bool. Give only 0 and 1");
  return data;
}
