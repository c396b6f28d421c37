// Builds elements, colours and figures. Every string becomes a text node, so no name from a model is ever markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// These are Okabe and Ito's colours, which colour-blind readers can tell apart. Other backends take the spare ones.
const COLOURS = new Map([
  ["cpu", "#0072b2"], ["gpu", "#009e73"], ["npu", "#e69f00"], ["dsp", "#cc79a7"], ["remote", "#d55e00"],
  ["webgpu", "#56b4e9"], ["portable", "#8a939e"], [null, "#8a939e"],
]);
const SPARE_COLOURS = ["#7b52c7", "#56b4e9", "#a6761d"];

function tint(backend) {
  if (!COLOURS.has(backend)) COLOURS.set(backend, SPARE_COLOURS[(COLOURS.size - 1) % SPARE_COLOURS.length]);
  return `--device:${COLOURS.get(backend)};`;
}

const chip = (backend) => html("span", { class: "chip", style: tint(backend) }, backend ?? "host program");
const link = (text, click) => html("button", { class: "link", click }, text);
const terms = (pairs) => pairs.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);

function scaled(amount, step, [unit, ...larger]) {
  if (amount >= step && larger.length) return scaled(amount / step, step, larger);
  return `${amount >= 100 ? Math.round(amount) : Number(amount.toPrecision(3))} ${unit}`.trim();
}

const timeText = (us) => (us === undefined ? "" : scaled(us, 1000, ["µs", "ms", "s"]));
const energyText = (uj) => scaled(uj, 1000, ["µJ", "mJ", "J"]);
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const countText = (count) => scaled(count, 1000, ["", "k", "M", "G"]);
const percent = (share) => `${Math.round(100 * share)}%`;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function timeBar(tag, us, most, backend) {
  const style = `${tint(backend)}--share:${percent((us ?? 0) / (most || 1))}`;
  return html(tag, { class: "number bar", style }, timeText(us));
}
