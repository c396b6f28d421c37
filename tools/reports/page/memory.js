// Draws the arena over time. Steps run to the right, and offsets upward.

const MOST_STEPS_OUTLINED = 300;

function memoryChart(plan) {
  const { arena_bytes: size, lower_bound_bytes: bound, device_bytes: devices, timeline } = plan.memory;
  const spaces = Object.entries(devices).map(([driver, bytes]) => ` The ${driver} has ${bytesText(bytes)} of its own.`);
  const section = html("section", { id: "memory" }, html("h2", {}, "Memory"),
    html("p", {}, `The arena is ${bytesText(size)}, and at most ${bytesText(bound)} is in use at once.`, spaces));
  if (!timeline?.buffers.length) return section;

  const { steps, buffers } = timeline, HEIGHT = 1000, y = (bytes) => HEIGHT * (1 - bytes / size);
  const stepText = (step) => `step ${step}, ${steps[step][0]}${steps[step][1] && ` in ${steps[step][1]}`}`;
  const buffersOf = new Map(buffers.map((buffer) => {
    const [first, last, offset, bytes] = buffer, style = tint(plan.callNamed.get(steps[first][1])?.backend ?? null);
    return [svg("rect", { x: first, width: last - first + 1, y: y(offset + bytes), height: HEIGHT * bytes / size, style }), buffer];
  }));
  const peak = steps.findIndex(([, , used]) => used === bound);
  const readout = html("div", { class: "readout" }, `The peak is at ${stepText(peak)}. Point at a buffer for its place.`);

  function pointermove({ target, currentTarget, clientX }) {
    const box = currentTarget.getBoundingClientRect(), buffer = buffersOf.get(target);
    const step = Math.max(0, Math.min(steps.length - 1, Math.floor(steps.length * (clientX - box.left) / box.width)));
    readout.replaceChildren(html("div", {}, `${bytesText(steps[step][2])} in use at ${stepText(step)}.`),
      html("div", {}, buffer && `${bytesText(buffer[3])} at offset ${buffer[2]}, from ${stepText(buffer[0])} to ${stepText(buffer[1])}.`));
  }

  const inUse = svg("path", { d: `M0 ${HEIGHT}${steps.map(([, , used]) => `V${y(used)}h1`).join("")}` });
  const frame = { viewBox: `0 0 ${steps.length} ${HEIGHT}`, preserveAspectRatio: "none", pointermove };
  return filled(section, {}, [
    html("div", { class: "axis" }, html("span", {}, `offset ${bytesText(size)}`),
      html("span", {}, "Buffers have the colour of what writes them; a fallback's are grey. The line is the bytes in use.")),
    svg("svg", { class: steps.length > MOST_STEPS_OUTLINED ? "arena" : "arena roomy", ...frame }, [...buffersOf.keys()], inUse),
    html("div", { class: "axis" }, html("span", {}, "offset 0, step 0"), html("span", {}, `step ${steps.length - 1}`)),
    readout,
  ]);
}
