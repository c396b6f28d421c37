// Loads and runs an artifact from `intarsia compile --target web`. index.d.ts documents what is public.
import { Devices } from "./devices.js";
import { IntarsiaError, badArgument, quoted } from "./errors.js";
import { Instance } from "./instance.js";
import { bytesOf, verify } from "./sources.js";
import { ARRAYS, checkedInputs } from "./tensors.js";
import { webgpu } from "./webgpu.js";

export { IntarsiaError };

const OPTIONS = ["publicKey", "fallback", "plan", "drivers", "driverOptions"];
const TYPES = Object.keys(ARRAYS);

export async function load(source, options = {}) {
  checkOptions(options, OPTIONS);
  const { fallback = true, plan, drivers = [], driverOptions = {} } = options;
  const [instance, bytes] = await Promise.all([Instance.create(), bytesOf(source)]);
  const address = instance.allocate(bytes.length);
  instance.view(address, bytes.length).set(bytes);
  // A key that is there but undefined is a mistake, and must not turn the check off.
  if ("publicKey" in options) await verify(instance, address, bytes.length, options.publicKey);

  const { entries, metadata, modules, blobs } = open(instance, address, bytes.length);
  await Promise.all(modules.map((module) => link(instance, module)));
  const devices = new Devices(instance);
  await devices.open(blobs, [...drivers, webgpu], driverOptions);
  const mostTensors = Math.max(...[...entries.values()].map(({ inputs, outputs }) => inputs.length + outputs.length));
  const status = instance.c.createSession(fallback, instance.message(plan), mostTensors);
  if (status) devices.close();
  instance.check(status);
  return new Session(instance, devices, entries, metadata);
}

function checkOptions(options, known) {
  const unknown = Object.keys(options).filter((name) => !known.includes(name));
  if (unknown.length) throw badArgument(`There is no option ${quoted(unknown)}. The options are ${quoted(known)}.`);
}

function open(instance, address, size) {
  const [entries, metadata, modules, blobs] = [new Map(), new Map(), [], []];
  let entry;
  Object.assign(instance.on, {
    metadata: (key, value) => metadata.set(instance.text(key), instance.text(value)),
    entry: (name) => entries.set(instance.text(name), (entry = { inputs: [], outputs: [] })),
    tensor(isOutput, name, type, rank, least, most, scale, zeroPoint) {
      const shapes = { minShape: instance.sizes(least, rank), shape: instance.sizes(most, rank) };
      const info = { name: instance.text(name), type: instance.text(type), ...shapes, scale, zeroPoint };
      (isOutput ? entry.outputs : entry.inputs).push(info);
    },
    link: (address, size, slot) => modules.push({ address, size, slot }),
    blob: (driver, address, size, weights, weightsSize) =>
      blobs.push({ driver: instance.text(driver), address, size, weights, weightsSize }),
  });
  instance.check(instance.c.open(address, size));
  return { entries, metadata, modules, blobs };
}

async function link(instance, { address, size, slot }) {
  try {
    const firstEntry = await instance.link(address, size);
    instance.view(slot, 1, Uint32Array)[0] = firstEntry;
  } catch (cause) {
    if (cause instanceof IntarsiaError) throw cause;
    throw new IntarsiaError("UNSUPPORTED", `This engine cannot load the artifact's code: ${cause.message}`, { cause });
  }
}

class Session {
  #instance;
  #devices;
  #entries;
  #unfinished = 0;
  #lastQueued;

  constructor(instance, devices, entries, metadata) {
    [this.#instance, this.#devices, this.#entries] = [instance, devices, entries];
    const [first] = entries.values();
    Object.assign(this, first, { entries: Object.fromEntries(entries), metadata: Object.fromEntries(metadata) });
    this.devices = devices.states;
  }

  async run(inputs, options = {}) {
    checkOptions(options, ["entry"]);
    const names = [...this.#entries.keys()];
    const { entry = names[0] } = options;
    if (!names.includes(entry)) throw badArgument(`There is no entry '${entry}'. The entries are ${quoted(names)}.`);
    const { inputs: expected, outputs } = this.#entries.get(entry);
    const tensors = checkedInputs(expected, inputs);
    // A run that must wait for another takes a copy, so that the caller may always reuse an array at once.
    const previous = this.#unfinished++ ? this.#lastQueued : null;
    const held = previous ? tensors.map(({ data, shape }) => ({ data: copyOf(data), shape: [...shape] })) : tensors;
    const start = () => this.#run(names.indexOf(entry), expected, held, outputs);
    return (this.#lastQueued = previous ? previous.then(start, start) : start());
  }

  async #run(entry, expected, tensors, outputs) {
    try {
      const instance = this.#open();
      const { c } = instance;
      tensors.forEach(({ data, shape }, i) => {
        const address = c.setInput(i, TYPES.indexOf(expected[i].type), shape.length, data.byteLength);
        instance.view(address, shape.length, BigInt64Array).set(shape.map(BigInt));
      });
      instance.check(c.prepare(entry));
      tensors.forEach(({ data }, i) => data.length && instance.view(c.tensorData(i), data.byteLength).set(bytesIn(data)));
      instance.check(c.begin());
      let status;
      while (!(status = c.advance()) && c.isPaused()) await this.#devices.settle();
      if (this.#devices.areBusy) await this.#devices.drain();
      instance.check(c.end(status));
      return Object.fromEntries(outputs.map((info, i) => [info.name, output(instance, info, tensors.length + i)]));
    } finally {
      this.#unfinished--;
    }
  }

  reset() {
    this.#idle().c.reset();
  }

  get position() {
    const position = this.#idle().c.position();
    return position < 0 ? null : position;
  }

  rewind(position) {
    if (!Number.isSafeInteger(position)) throw badArgument(`Cannot rewind to ${position}. Give a whole number.`);
    this.#idle().check(this.#instance.c.rewind(position));
  }

  get lastRun() {
    const instance = this.#idle();
    let record = null;
    instance.on.record = (plan, ns, complete) =>
      (record = { plan: instance.text(plan), milliseconds: ns / 1e6, complete: !!complete, regions: [] });
    instance.on.region = (...row) => {
      const [name, backend, cause] = row.slice(0, 3).map((address) => instance.text(address));
      record.regions.push({ name, backend, cause, start: row[3] / 1e6, milliseconds: row[4] / 1e6 });
    };
    instance.c.lastRun();
    return record;
  }

  async close() {
    while (this.#unfinished) await this.#lastQueued.catch(() => {});
    this.#devices?.close();
    this.#instance = this.#devices = null;
  }

  #open() {
    if (!this.#instance) throw badArgument("The session is closed. Load the artifact again.");
    return this.#instance;
  }

  #idle() {
    if (this.#unfinished) throw badArgument("A run is still waiting for a device. Await it first.");
    return this.#open();
  }
}

const bytesIn = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const copyOf = (array) => Uint8Array.prototype.slice.call(array); // The `slice` of node's Buffer does not copy.

function output(instance, { type, shape: largest }, index) {
  const shape = instance.sizes(instance.c.tensorShape(index), largest.length);
  const count = shape.reduce((product, size) => product * size, 1);
  return { data: instance.view(instance.c.tensorData(index), count, ARRAYS[type]).slice(), shape, type };
}
