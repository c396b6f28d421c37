// Joins a plan's lists (tools/reports/report_format.py) and its measurements, and puts the page together.

function joined(plan, measured) {
  if (!plan.predicted) plan = withoutTimes(plan);
  const times = new Map(Object.entries(measured?.regions ?? {}));
  const callNamed = new Map([...plan.regions, ...plan.host_regions].map((region) =>
    [region.name, { ...region, ...overTrips(region), members: [], measured: times.get(region.name) }]));
  const ops = plan.ops.map((op) => ({ ...op, call: callNamed.get(op.region), readers: [], declined: [] }));
  for (const op of ops) {
    op.call?.members.push(op);
    op.sources = op.inputs.map((index) => ops[index]);
    for (const source of op.sources) source.readers.push(op);
  }
  for (const entry of plan.declined) ops[entry.position]?.declined.push(entry);
  const calls = [...new Set(ops.map((op) => op.call).filter(Boolean))];
  calls.forEach(attachKernels);
  const slowestOp = largest(ops.flatMap((op) => [op.latency_us ?? 0, op.kernel?.time_us ?? 0]));
  const slowestCall = largest(calls.flatMap((call) => [call.latency_us ?? 0, call.measured?.time_us ?? 0]));
  return { ...plan, ops, calls, callNamed, measured, slowestOp, slowestCall };
}

// Measured times cover all of a loop's trips, so the predicted ones must too.
const overTrips = ({ trips, latency_us, energy_uj }) =>
  trips && latency_us && { latency_us: trips * latency_us, energy_uj: trips * energy_uj };

// Where nothing describes the target, the report's figures are a workstation's, and the page shows none.
const withoutTimes = (plan) =>
  JSON.parse(JSON.stringify(plan, (key, value) => (/^(latency_us|energy_uj|(cost|saving)_us)$/.test(key) ? undefined : value)));

// Attaches each kernel to the op that it is named after. Several ops may share a name, so kinds are compared too.
function attachKernels(call) {
  const named = Map.groupBy(call.members, (op) => op.name);
  call.kernels?.forEach((kernel, position) => {
    const op = named.get(kernel.name)?.find((each) => !each.kernel && kernel.ops.includes(each.op));
    if (op) op.kernel = { ...kernel, time_us: call.measured?.kernels_us[position] };
  });
}

function start({ title, report, measured }) {
  const plans = [report, ...report.other_plans], chooser = document.getElementById("plans");
  function show() {
    const chosen = plans[chooser.selectedIndex], plan = joined(chosen, chosen.plan === measured?.plan ? measured : null);
    const graph = new Graph(plan), reveal = (item) => graph.reveal(item);
    document.querySelector("main").replaceChildren(
      summary(plan, report), graph.element, regionTable(plan, reveal), boundaryTable(plan, reveal), memoryChart(plan));
  }
  document.title = document.querySelector("h1").textContent = title;
  filled(chooser, { change: show }, plans.map((plan) => html("option", {}, plan.plan)));
  chooser.selectedIndex = Math.max(0, plans.findIndex((plan) => plan.plan === measured?.plan));
  chooser.parentElement.hidden = plans.length === 1;
  show();
}

start(JSON.parse(document.getElementById("data").textContent));
