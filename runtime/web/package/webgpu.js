// Runs a blob of the `webgpu` backend on `navigator.gpu`. It mirrors the C driver, and docs/gpu.md gives the format.
import { IntarsiaError } from "./errors.js";

const [IN_OUTBOX, IN_SIZES, IN_SPACE, IN_WEIGHTS, IN_FIRST_ARGUMENT] = [-2, -1, 0, 1, 2];
const [UNIFORM, STORAGE, MAPPABLE] = [0x48, 0x8c, 0x09]; // Each usage includes the copies that it needs.
const [OFFSETS_BYTES, SIZES_BYTES, MOST_GROUPS_IN_LINE] = [256, 1024, 65535];
const floorDivide = (a, b) => (b ? Math.floor(a / b) : 0);
const OPERATORS = [
  (a, b) => a + b,
  (a, b) => a * b,
  floorDivide,
  (a, b) => b && a - floorDivide(a, b) * b,
  Math.min,
  Math.max,
];
const padded = (size, unit) => Math.ceil(size / unit) * unit;

export const webgpu = {
  name: "webgpu",
  async probe({ "webgpu.power": power = "high" }) {
    const powerPreference = { low: "low-power", high: "high-performance" }[power];
    if (!powerPreference) throw new Error(`webgpu.power cannot be '${power}'; give low or high`);
    if (!globalThis.navigator?.gpu)
      throw new Error("there is no navigator.gpu, which needs WebGPU and a secure context");
    const adapter = await navigator.gpu.requestAdapter({ powerPreference });
    if (!adapter) throw new Error("WebGPU has no adapter");
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    const requiredFeatures = ["shader-f16"].filter((name) => adapter.features.has(name));
    const device = await adapter.requestDevice({
      requiredFeatures,
      requiredLimits: { maxBufferSize, maxStorageBufferBindingSize },
    });
    return new Gpu(device, [adapter.info?.vendor, adapter.info?.architecture].join(" ").trim());
  },
};

function parsed(blob) {
  const words = new Int32Array(blob.buffer, blob.byteOffset, blob.length >> 2);
  const [, version, spans, operands, launches, entries, , , pages, appends, terms, messages] = words;
  if (version !== 2) throw new Error(`its blob has version ${version}, and needs a newer runtime`);
  let at = 12;
  const table = (count, width) => Array.from({ length: count }, () => words.slice(at, (at += width)));
  const tables = {
    spans: table(spans, 4),
    operands: table(operands, 4),
    launches: table(launches, 5),
    entries: table(entries, 2),
  };
  Object.assign(tables, { pages: table(pages, 2), appends: table(appends, 6), terms: table(terms, 2) });
  const code = new TextDecoder().decode(blob.slice(4 * at, -1)).split("\0");
  return { ...tables, messages: code.splice(0, messages), choices: [code.splice(0, 2), code.splice(0, 2)], code };
}

function evaluate(terms, at, dims) {
  const stack = [];
  for (let operation, value; ([operation, value] = terms[at++])[0];)
    stack.push(operation === 1 ? value : operation === 2 ? dims[value] : OPERATORS[operation - 3](...stack.splice(-2)));
  return Math.max(stack[0], 0);
}

class Gpu {
  #device;
  #loss;
  #buffers = new Map(); // the buffers, by place or by the name of a kept state
  #replacements = 0;

  constructor(device, name) {
    [this.#device, this.name] = [device, name];
    device.lost.then(({ message }) => (this.#loss = `the WebGPU device was lost: ${message}`));
  }

  close() {
    this.#device.destroy();
  }

  /** WebGPU reports errors later, and to no call in particular. This turns them into exceptions. */
  async #checked(action, work) {
    if (this.#loss) throw new Error(this.#loss);
    const filters = ["validation", "out-of-memory", "internal"];
    filters.forEach((filter) => this.#device.pushErrorScope(filter));
    const outcome = work(); // It makes all its calls before the scopes close, and then only waits.
    const [settled, ...scopes] = await Promise.allSettled([
      outcome,
      ...filters.map(() => this.#device.popErrorScope()),
    ]);
    const problem = scopes.find(({ value }) => value)?.value.message.replace(/\s+/g, " ");
    if (this.#loss || problem) throw new Error(this.#loss ?? `WebGPU could not ${action}: ${problem}`);
    if (settled.reason?.name === "AbortError") throw new Error(`the WebGPU device was lost: ${settled.reason.message}`);
    return outcome;
  }

  #create(size, usage) {
    const { maxBufferSize, maxStorageBufferBindingSize } = this.#device.limits;
    const most = Math.min(maxBufferSize, maxStorageBufferBindingSize, 2 ** 31 - 1);
    if (padded(size, 64) > most)
      throw new Error(
        `the model needs a buffer of ${Math.ceil(size / 2 ** 20)} MiB, and this GPU allows ${most >> 20}`,
      );
    return this.#device.createBuffer({ size: padded(size || 1, 64), usage });
  }

  #reserve(key, size, usage = STORAGE) {
    const old = this.#buffers.get(key);
    if (old?.size >= size) return old;
    this.#buffers.set(key, this.#create(size, usage));
    this.#replacements++;
    old?.destroy();
    return this.#buffers.get(key);
  }

  /** WebGPU copies whole words. Every tensor has room for that, on the device. */
  #write(buffer, offset, bytes) {
    const whole = bytes.length - (bytes.length % 4);
    this.#device.queue.writeBuffer(buffer, offset, bytes, 0, whole);
    if (whole < bytes.length)
      this.#device.queue.writeBuffer(
        buffer,
        offset + whole,
        Uint8Array.from([0, 1, 2, 3], (i) => bytes[whole + i]),
      );
  }

  async load(blob, weights) {
    const [program, device] = [parsed(blob), this.#device];
    await this.#checked("upload the weights", async () => {
      program.offsets = this.#create(program.launches.length * OFFSETS_BYTES, UNIFORM);
      program.weights = program.pages.map(([first, count]) => {
        const spans = program.spans
          .slice(first, first + count)
          .map(([offset, , size]) => weights.subarray(offset >>> 0, (offset >>> 0) + size));
        const page = this.#create(
          spans.reduce((sum, span) => sum + padded(span.length, 64), 0),
          STORAGE,
        );
        spans.reduce((at, span) => (this.#write(page, at, span), at + padded(span.length, 64)), 0);
        return page;
      });
    });
    let prelude = "";
    for (const [code, otherwise] of program.choices)
      prelude += await this.#checked("", async () => device.createShaderModule({ code })).then(
        () => code,
        () => otherwise,
      );
    const build = (code) =>
      device.createComputePipelineAsync({
        layout: "auto",
        compute: { module: device.createShaderModule({ code: prelude + code }) },
      });
    program.pipelines = await this.#checked("build the kernels", async () => Promise.all(program.code.map(build)));
    program.bound = [];
    return (call) => this.#run(program, call);
  }

  async #run(program, { entry, inputs, outputs, places, dims, spaceBytes }) {
    const tensors = [...inputs, ...outputs].map((bytes, i) => ({
      ...places[i],
      bytes,
      key: places[i].state ? `state ${places[i].state}` : IN_SPACE,
    }));
    const appends = program.appends
      .filter((row) => row[0] === entry)
      .map(([, argument, rows, first, stride, length]) => ({
        ...tensors[argument],
        rows: evaluate(program.terms, rows, dims),
        first,
        stride,
        length,
      }));
    const outbox = new Uint32Array(
      Math.max(
        1,
        ...appends.map(({ rows, first, stride, length }) => rows && first + (rows - 1) * stride + 1 + length),
      ),
    );
    const results = tensors.slice(inputs.length);
    const downloads = [
      { key: IN_OUTBOX, offset: 0, bytes: new Uint8Array(outbox.buffer) },
      ...results.filter(({ resident }) => !resident),
    ];
    await this.#checked("run a region", async () => {
      this.#reserve(IN_SPACE, spaceBytes);
      this.#write(this.#reserve(IN_OUTBOX, outbox.byteLength), 0, new Uint8Array(4));
      this.#write(this.#reserve(IN_SIZES, SIZES_BYTES, UNIFORM), 0, new Uint8Array(Int32Array.from(dims).buffer));
      for (const { key, offset, bytes, resident } of tensors.slice(0, inputs.length))
        if (!resident) this.#write(this.#reserve(key, bytes.length), offset, bytes);
      await this.#submit(this.#encode(program, entry, tensors, dims), downloads);
    });
    if (outbox[0]) throw new IntarsiaError("MODEL_FAILED", program.messages[outbox[0] - 1]);
    for (const { bytes, rows, first, stride, length } of appends)
      for (let at = first; at < first + rows * stride; at += stride)
        bytes.set(new Uint8Array(outbox.buffer, 4 * at + 4, 4 * length), 4 * length * outbox[at]);
  }

  #encode(program, entry, tensors, dims) {
    const [first, count] = program.entries[entry];
    const placing = `${this.#replacements} ${tensors.map(({ key, offset }) => `${key} ${offset}`)}`;
    if (program.bound[entry]?.placing !== placing) program.bound[entry] = { placing, groups: [] };
    const encoder = this.#device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (let i = first; i < first + count; i++) {
      const groups = evaluate(program.terms, program.launches[i][1], dims);
      const lines = Math.ceil(groups / MOST_GROUPS_IN_LINE);
      if (!groups) continue;
      pass.setPipeline(program.pipelines[program.launches[i][0]]);
      pass.setBindGroup(0, (program.bound[entry].groups[i] ??= this.#bind(program, i, tensors)));
      pass.dispatchWorkgroups(Math.ceil(groups / lines), lines);
    }
    pass.end();
    return encoder;
  }

  #bind(program, launch, tensors) {
    const [kernel, , , first, count] = program.launches[launch];
    const resources = [{ buffer: program.offsets, offset: launch * OFFSETS_BYTES, size: OFFSETS_BYTES }];
    const offsets = program.operands.slice(first, first + count).map(([offset, , place, pageAndBinding]) => {
      const { key = place, offset: start = 0 } = tensors[place - IN_FIRST_ARGUMENT] ?? {};
      resources[pageAndBinding >> 16] = {
        buffer: place === IN_WEIGHTS ? program.weights[pageAndBinding & 0xffff] : this.#buffers.get(key),
      };
      return start + offset;
    });
    this.#device.queue.writeBuffer(program.offsets, launch * OFFSETS_BYTES, Uint32Array.from(offsets));
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    return this.#device.createBindGroup({ layout: program.pipelines[kernel].getBindGroupLayout(0), entries });
  }

  /** The launches, and the copies of their results to a buffer that the host can map, are one submission. */
  async #submit(encoder, downloads) {
    const starts = downloads.reduce((ends, { bytes }) => [...ends, ends.at(-1) + padded(bytes.length, 4)], [0]);
    const staging = this.#reserve("downloads", starts.at(-1), MAPPABLE);
    downloads.forEach(({ key, offset }, i) =>
      encoder.copyBufferToBuffer(this.#buffers.get(key), offset, staging, starts[i], starts[i + 1] - starts[i]),
    );
    this.#device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ, 0, starts.at(-1));
    const mapped = staging.getMappedRange(0, starts.at(-1));
    downloads.forEach(({ bytes }, i) => bytes.set(new Uint8Array(mapped, starts[i], bytes.length)));
    staging.unmap();
  }
}
