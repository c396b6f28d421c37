// Runs drivers that are written in JavaScript. Whatever one throws becomes the cause of a fallback.

const reasonOf = (error) => String(error?.message ?? error);

export class Devices {
  #instance;
  #devices = new Map(); // by driver: {device, problem, queue}
  #programs = new Map(); // by the blob's address: {run, problem, opened}
  #calls = new Map(); // by id: a promise of why the call failed, or null, and whether the model is at fault
  #arguments = [];

  constructor(instance) {
    this.#instance = instance;
    Object.assign(instance.on, {
      deviceProblem: (name) => instance.message(this.#devices.get(instance.text(name)).problem),
      blobProblem: (blob) => instance.message(this.#programs.get(blob).problem),
      argument: (address, size, offset, state, resident) =>
        this.#arguments.push({ bytes: instance.view(address, size), offset: offset >>> 0, state, resident: !!resident }),
      submit: (...call) => this.#submit(...call),
    });
  }

  async open(blobs, drivers, options) {
    for (const { driver, address, size, weights, weightsSize } of blobs) {
      if (!this.#devices.has(driver)) this.#devices.set(driver, await probed(driver, drivers, options));
      const opened = this.#devices.get(driver);
      try {
        const run = await opened.device?.load(this.#instance.view(address, size), this.#instance.view(weights, weightsSize));
        this.#programs.set(address, { run, opened });
      } catch (error) {
        this.#programs.set(address, { problem: reasonOf(error) });
      }
    }
  }

  get states() {
    const stateOf = ([driver, { device, problem }]) => ({ driver, name: device?.name ?? "", problem: problem ?? null });
    return [...this.#devices].map(stateOf);
  }

  /** A device takes its regions one at a time, since they take turns in its space. */
  #submit(id, blob, entry, inputCount, dims, dimCount, spaceBytes) {
    const { run, opened } = this.#programs.get(blob);
    const places = this.#arguments.splice(0);
    const outputs = places.map(({ bytes }) => bytes);
    const inputs = outputs.splice(0, inputCount);
    const call = { entry, inputs, outputs, places, dims: this.#instance.sizes(dims, dimCount), spaceBytes };
    const start = async () => run(call);
    const failed = (error) => [reasonOf(error), error?.code === "MODEL_FAILED"];
    const done = (opened.queue?.then(start) ?? start()).then(() => [null], failed);
    done.then(() => opened.queue === done && (opened.queue = null)); // An idle device starts at once, beside the CPU.
    this.#calls.set(id, (opened.queue = done));
  }

  /** Waits for the call that the run has paused at, and tells C how it ended. */
  async settle() {
    const id = this.#instance.c.awaited();
    if (this.#calls.has(id)) {
      const [problem, isTheModels] = await this.#calls.get(id);
      this.#instance.c.settle(this.#instance.message(problem), isTheModels);
    }
    this.#calls.delete(id);
  }

  /** Whether a call was submitted and never awaited, as happens when a run fails early. */
  get areBusy() {
    return this.#calls.size > 0;
  }

  async drain() {
    await Promise.all(this.#calls.values());
    this.#calls.clear();
  }

  close() {
    for (const { device } of this.#devices.values()) device?.close?.();
  }
}

async function probed(name, drivers, options) {
  const driver = drivers.find((driver) => driver.name === name);
  try {
    return driver ? { device: await driver.probe(options) } : { problem: `this runtime has no '${name}' driver` };
  } catch (error) {
    return { problem: reasonOf(error) };
  }
}
