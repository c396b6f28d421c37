// The half of web.py that runs in node. The engines take turns, each timed from arrays in to arrays out.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, resolve } from "node:path";
import { runInThisContext } from "node:vm";

const WARM_UP = 10;
const TURNS = 61;

/** LiteRT.js expects a browser's worker, so this gives it the little of one that it uses. */
async function withLiteRt(inputs) {
  globalThis.self = globalThis;
  globalThis.require = createRequire(import.meta.url);
  globalThis.importScripts = (path) => {
    Object.assign(globalThis, { __filename: path, __dirname: dirname(path) });
    runInThisContext(readFileSync(path, "utf8"));
  };
  const { loadLiteRt, loadAndCompile, Tensor } = await import("@litertjs/core");
  await loadLiteRt(resolve("node_modules/@litertjs/core/wasm") + "/");
  const model = await loadAndCompile(new Uint8Array(readFileSync("model.tflite")), { accelerator: "wasm" });
  return async () => {
    const given = Object.values(inputs).map(({ data, shape }) => new Tensor(data, shape));
    const results = await model.run(given);
    results.forEach((tensor) => tensor.toTypedArray());
    [...given, ...results].forEach((tensor) => tensor.delete());
  };
}

export async function race(load, inputs, artifacts) {
  const engines = new Map([["LiteRT.js", await withLiteRt(inputs)]]);
  const outputs = {};
  for (const name of artifacts) {
    const session = await load(`${name}.inta`);
    engines.set(name, () => session.run(inputs));
    outputs[name] = await session.run(inputs);
  }
  const times = new Map([...engines.keys()].map((name) => [name, []]));
  for (let turn = -WARM_UP; turn < TURNS; turn++) {
    for (const [name, run] of engines) {
      const start = performance.now();
      await run();
      if (turn >= 0) times.get(name).push(performance.now() - start);
    }
  }
  const medians = [...times].map(([name, each]) => [name, each.sort((a, b) => a - b)[TURNS >> 1]]);
  return { outputs, milliseconds: Object.fromEntries(medians) };
}
