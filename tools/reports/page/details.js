// Fills the pane beside the graph with the details of an op or a region.

const costText = (item) => item?.latency_us !== undefined && `${timeText(item.latency_us)}, ${energyText(item.energy_uj)}`;

function reasonsOf(op) {
  if (op.backend === null) return html("p", {}, "Control flow stays in the host program.");
  if (!op.declined.length) return html("p", {}, "No backend was preferred to this one.");
  return op.declined.map((each) => [
    html("p", { class: "warning" }, `Not on ${each.backend} (${each.category}): ${each.reason}.`),
    html("dl", {}, terms([["costs", each.cost_us > 0 && timeText(each.cost_us)], ["remedy", each.remedy]])),
  ]);
}

function opDetails(op, reveal) {
  const neighbours = (title, ops) => ops.length && [
    html("h3", {}, title),
    ops.map((other) => html("p", {}, chip(other.backend), " ", link(`${other.op} ${other.name}`, () => reveal(other)))),
  ];
  const { kernel } = op;
  return html("div", {}, html("h3", {}, op.name || op.op),
    html("dl", {}, terms([
      ["op", op.op], ["result", op.type], ["backend", chip(op.backend)], ["region", op.region],
      ["multiply-adds", op.macs && countText(op.macs)], ["predicted", costText(op)],
      ["kernel", kernel && `${kernel.kind}: ${kernel.ops.join(", ")}`], ["kernel, measured", timeText(kernel?.time_us)],
    ])),
    html("h3", {}, "Why here"), reasonsOf(op), neighbours("Reads", op.sources), neighbours("Read by", op.readers));
}

function regionDetails(region) {
  return html("div", {}, html("h3", {}, region.name),
    html("dl", {}, terms([
      ["backend", chip(region.backend)], ["ops", kindsText(region)], ["multiply-adds", countText(region.macs)],
      ["predicted", costText(region)], ["measured", timeText(region.measured?.time_us)],
      ["fell back", region.measured?.fallback],
      ...Object.entries(region.details ?? {}).map(([key, value]) => [key, String(value)]),
    ])));
}

function kindsText(region) {
  const counts = new Map();
  for (const kind of region.ops) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]).map(([kind, count]) => `${count} ${kind}`).join(", ");
}
