// Builds the summary, and the tables of regions and boundaries.

function summary(plan, report) {
  const { measured, coverage } = plan;
  const figures = terms([
    ["predicted", costText(plan.predicted)], ["measured", timeText(measured?.time_us)],
    ["predicted on the CPU alone", timeText(plan.host_alone?.latency_us)], ["multiply-adds", countText(plan.macs)],
    ["weights", bytesText(report.weight_bytes)], ["arena", bytesText(plan.memory.arena_bytes)],
  ]);
  const tensors = (named) => Object.entries(named).map(([name, type]) => `${name}: ${type}`).join(", ");
  const devices = Object.entries(measured?.devices ?? {}).map(([driver, name]) => `${driver} is ${name}`).join("; ");
  const notes = [
    `${tensors(plan.inputs)} → ${tensors(plan.outputs)}`,
    `For ${report.target}. ` +
      (plan.predicted ? `Predictions are modelled, for the system '${plan.system}'. ` : "Nothing describes its speed. ") +
      `Placed by '${plan.partitioner}' for ${plan.objective}${plan.search_bounded ? ", with a bounded search" : ""}.`,
    measured && `Measured times are medians of ${measured.runs} runs. ${devices}`,
  ];
  return html("section", { id: "summary" },
    html("dl", { class: "figures" }, figures.map((pair) => html("div", {}, pair))),
    (plan.advice ?? []).map(({ remedy, backend, ops, saving_us }) => html("p", { class: "warning" },
      `To let ${backend} take ${plural(ops, "more op")}${saving_us ? ` and save about ${timeText(saving_us)}` : ""}, ${remedy}.`)),
    notes.map((note) => note && html("p", { class: "faint" }, note)),
    html("div", { class: "shares" }, coverage.map((row) => html("span", { style: `${tint(row.backend)}flex:${row.cost_share}` }))),
    html("div", { class: "legend" }, coverage.map((row) => html("span", {}, chip(row.backend),
      ` ${percent(row.cost_share)} of the work: ${plural(row.ops, "op")} in ${plural(row.regions, "region")}`))));
}

// Builds a table. `columns` maps each title to a function that makes an item's cell.
function table(id, title, items, columns) {
  const rows = items.map((item) => html("tr", {}, Object.values(columns).map((cell) => cell(item))));
  const titles = Object.keys(columns).map((name, index) =>
    html("th", { class: rows[0]?.cells[index].matches(".number") ? "number" : "" }, name));
  return html("section", { id }, html("h2", {}, title), items.length
    ? html("div", { class: "scroller" }, html("table", {}, html("thead", {}, html("tr", {}, titles)), html("tbody", {}, rows)))
    : html("p", { class: "faint" }, "None."));
}

const cell = (...content) => html("td", {}, content);
const numberCell = (text) => html("td", { class: "number" }, text);

function regionTable(plan, reveal) {
  const ratio = ({ measured, latency_us }) => measured && latency_us && `${(measured.time_us / latency_us).toFixed(2)}×`;
  return table("regions", "Regions", plan.calls, {
    region: (region) => cell(link(region.name, () => reveal(region))),
    backend: (region) => cell(chip(region.backend)),
    ops: (region) => cell(kindsText(region)),
    predicted: (region) => timeBar("td", region.latency_us, plan.slowestCall, region.backend),
    ...(plan.measured && {
      measured: (region) => timeBar("td", region.measured?.time_us, plan.slowestCall, region.backend),
      ratio: (region) => numberCell(ratio(region)),
      fallback: (region) => html("td", { class: "warning" }, region.measured?.fallback),
    }),
  });
}

function boundaryTable(plan, reveal) {
  const way = (each) => (each.resident ? "resident" : each.copied ? "copied" : "shared");
  return table("boundaries", "Boundaries", plan.boundaries, {
    region: (each) => cell(link(each.region, () => reveal(plan.callNamed.get(each.region)))),
    direction: (each) => cell(each.direction === "in" ? "into " : "out of ", chip(each.backend)),
    tensor: (each) => cell(each.name),
    type: (each) => cell(each.type),
    how: (each) => cell([way(each), ...each.conversions].join(", ")),
    size: (each) => numberCell(bytesText(each.bytes)),
    predicted: (each) => numberCell(timeText(each.latency_us)),
  });
}
