import { load } from "intarsia";
import { createPad } from "./pad.js";
import { inputOf, layoutOf } from "./pixels.js";

const SCORES_SHOWN = 5;
const element = (id) => document.getElementById(id);
const pad = createPad(element("pad"), refreshSoon);
let session, frame;

async function open(artifact) {
  const start = performance.now();
  const opened = await load(artifact);
  layoutOf(opened.inputs[0]);
  await session?.close();
  session = opened;
  element("status").textContent = `A model of ${Math.round(artifact.size / 1000)} kB loaded in ${duration(performance.now() - start)}.`;
  refreshSoon();
}

/** Runs the model at most once for each frame, however fast the pen moves. */
function refreshSoon() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => session && classify().catch(complain));
}

async function classify() {
  const [[image], [scores], { labels, image_scaling }] = [session.inputs, session.outputs, session.metadata];
  const input = inputOf(element("pad"), element("seen"), image, image_scaling);
  if (!input) return element("seen").getContext("2d").reset(), show([], null);
  const outputs = await session.run({ [image.name]: input });
  const names = labels?.split("\n") ?? [];
  const ranked = probabilities(outputs[scores.name].data, scores).map((share, i) => ({ name: names[i] ?? `${i}`, share }));
  show(ranked.sort((a, b) => b.share - a.share).slice(0, SCORES_SHOWN), session.lastRun);
}

/** A model may give probabilities or logits, and either may be quantized. */
function probabilities(data, { scale, zeroPoint }) {
  const sum = (values) => values.reduce((total, value) => total + value);
  const scores = Array.from(data, (value) => (value - zeroPoint) * (scale || 1));
  if (Math.min(...scores) >= 0 && sum(scores) < 1.1) return scores;
  const highest = Math.max(...scores);
  const powers = scores.map((score) => Math.exp(score - highest));
  const total = sum(powers);
  return powers.map((power) => power / total);
}

function show(best, run) {
  const answer = best[0]?.name ?? "";
  Object.assign(element("answer"), { textContent: answer, className: answer.length > 3 ? "long" : "" });
  element("time").textContent = run ? `· ${duration(run.milliseconds)}` : "";
  fill("scores", best.map(({ name, share }) => [name, share, `${Math.round(100 * share)}%`]));
  fill("regions", (run?.regions ?? []).map(({ backend, cause, milliseconds }) => [
    cause ? `cpu, since ${cause}` : backend,
    milliseconds / run.milliseconds || 0,
    duration(milliseconds),
  ]));
}

function fill(id, rows) {
  element(id).replaceChildren();
  for (const [label, share, figure] of rows) {
    const bar = Object.assign(document.createElement("div"), { className: "bar", style: `width: ${100 * share}%` });
    const row = element(id).insertRow();
    for (const content of [label, bar, figure]) row.insertCell().append(content);
  }
}

// A browser's clock is coarse on purpose, and a small model finishes between two of its ticks.
const duration = (milliseconds) => (milliseconds < 0.05 ? "under 0.1 ms" : `${milliseconds.toFixed(1)} ms`);
const complain = (error) => (element("status").textContent = error.message);

async function take(files) {
  for (const file of files) file.name.endsWith(".inta") ? await open(file) : pad.show(await createImageBitmap(file));
}

element("clear").addEventListener("click", pad.clear);
element("file").addEventListener("change", (event) => take([...event.target.files]).catch(complain));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => (event.preventDefault(), take([...event.dataTransfer.files]).catch(complain)));

const response = await fetch("model.inta");
if (response.ok) await open(await response.blob()).catch(complain);
else complain(new Error("There is no model.inta beside this page. Compile one as README.md says, or drop one here."));
