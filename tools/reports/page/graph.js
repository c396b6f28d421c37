// Draws the graph like a commit history: a row for each op, with its edges in lanes at the left.

const ROW = 24, LANE = 14, WIDEST_GUTTER = 220, MOST_OPS_UNFOLDED = 400;

// Each row with a node holds a lane until its last reader, which takes over the leftmost lane that it frees.
function assignLanes(rows, edges) {
  const lastReader = new Map(edges), busyUntil = [];
  rows.forEach((row, index) => {
    if (!row.ops.length) return;
    const freed = busyUntil.indexOf(index), free = freed < 0 ? busyUntil.findIndex((end) => end < index) : freed;
    row.lane = free < 0 ? busyUntil.length : free;
    busyUntil[row.lane] = lastReader.get(index) ?? index;
  });
  return busyUntil.length;
}

// Returns the edges as pairs of row numbers, sorted by reader.
function edgesOf(rows) {
  const rowOf = new Map(rows.flatMap((row, index) => row.ops.map((op) => [op, index])));
  return rows.flatMap((row, to) => {
    const sources = new Set(row.ops.flatMap((op) => op.sources.map((source) => rowOf.get(source))));
    return [...sources].filter((from) => from < to).map((from) => [from, to]);
  });
}

function drawEdges(rows) {
  const edges = edgesOf(rows), lanes = assignLanes(rows, edges), pitch = Math.min(LANE, WIDEST_GUTTER / lanes);
  const x = (index) => 16 + pitch * rows[index].lane, y = (index) => ROW * (index + 0.5);
  const paths = edges.map(([from, to]) => svg("path", {
    d: `M${x(from)} ${y(from)}V${y(to - 1)}Q${x(from)} ${y(to)} ${x(to)} ${y(to)}`,
    class: rows[from].backend === rows[to].backend ? "" : "crossing",
    style: tint(rows[from].backend),
  }));
  const nodes = rows.map(({ ops, region, backend }, index) => ops.length && (region
    ? svg("rect", { x: x(index) - 6, y: y(index) - 6, width: 12, height: 12, rx: 2, style: tint(backend) })
    : svg("circle", { cx: x(index), cy: y(index), r: 5, style: tint(backend) })));
  return svg("svg", { width: 24 + pitch * lanes, height: ROW * rows.length }, paths, nodes);
}

class Graph {
  constructor(plan) {
    this.plan = plan;
    this.folded = new Set(plan.ops.length > MOST_OPS_UNFOLDED && plan.calls.length > 1 ? plan.calls : []);
    this.search = html("input", { type: "search", placeholder: "Name, kind, backend or reason", input: () => this.draw() });
    this.onlyDeclined = html("input", { type: "checkbox", change: () => this.draw() });
    this.count = html("span", { class: "faint" });
    this.scroller = html("div", { class: "scroller" });
    this.details = html("aside");
    const fold = (regions) => () => { this.folded = new Set(regions); this.draw(); };
    this.element = html("section", { id: "graph" }, html("h2", {}, "Graph"),
      html("div", { class: "toolbar" }, this.search, html("label", {}, this.onlyDeclined, " Only ops that were declined"),
        html("button", { click: fold(plan.calls) }, "Fold all"), html("button", { click: fold([]) }, "Unfold all"), this.count),
      html("p", { class: "faint" }, "Click an op for its details, and a region to fold it. A dashed edge joins two backends."),
      html("div", { class: "panes" }, this.scroller, this.details));
    this.draw();
  }

  // Returns the rows to draw. A row's `ops` are those that its node stands for, so an open region's heading has none.
  visibleRows() {
    const query = this.search.value.trim().toLowerCase(), isFiltered = query || this.onlyDeclined.checked;
    const texts = (op) => [op.name, op.op, op.backend, op.region, ...op.declined.flatMap((d) => [d.category, d.reason])];
    const shown = this.plan.ops.filter((op) =>
      (op.declined.length || !this.onlyDeclined.checked) && texts(op).join("\n").toLowerCase().includes(query));
    this.count.textContent = (isFiltered ? `${shown.length} of ` : "") + plural(this.plan.ops.length, "op");
    return shown.flatMap((op, index) => {
      const { call: region, backend } = op, isFolded = this.folded.has(region) && !isFiltered;
      const opens = region && region !== shown[index - 1]?.call;
      const heading = opens ? [{ region, backend, ops: isFolded ? region.members : [] }] : [];
      return isFolded ? heading : [...heading, { backend, ops: [op] }];
    });
  }

  draw() {
    const rows = this.visibleRows(), edges = drawEdges(rows), top = this.scroller.scrollTop;
    const titles = ["op", "name", "result", "why here", "predicted", this.plan.measured ? "measured" : ""];
    this.rowOf = new Map(rows.map((row) => [row.region ?? row.ops[0], row.region ? this.regionRow(row) : this.opRow(row.ops[0])]));
    this.scroller.style.setProperty("--measured", this.plan.measured ? "76px" : "0px");
    this.scroller.style.setProperty("--gutter", `${Math.max(40, edges.getAttribute("width"))}px`);
    this.scroller.replaceChildren(
      html("div", { class: "row heading" }, titles.map((title, i) => html("span", { class: i > 3 ? "number" : "" }, title))),
      html("div", { class: "rows" }, [...this.rowOf.values()], edges));
    this.scroller.scrollTop = top;
    this.rowOf.get(this.selected)?.classList.add("selected");
  }

  row(kind, backend, click, cells) {
    const keydown = (event) => event.key === "Enter" && click();
    return html("div", { class: `row ${kind}`, style: tint(backend), role: "button", tabindex: 0, click, keydown }, cells);
  }

  opRow(op) {
    const why = op.declined.map((each) => `${each.backend}: ${each.reason}`).join("; "), most = this.plan.slowestOp;
    return this.row("op", op.backend, () => this.select(op), [
      html("span", {}, op.op), html("span", { class: "name", title: op.name }, html("bdi", {}, op.name)),
      html("span", { class: "faint" }, op.type), html("span", { class: "warning", title: why }, why),
      timeBar("span", op.latency_us, most, op.backend), timeBar("span", op.kernel?.time_us, most, op.backend),
    ]);
  }

  regionRow({ region, ops }) {
    const declined = region.members.filter((op) => op.declined.length).length, most = this.plan.slowestCall;
    const toggle = () => {
      if (!this.folded.delete(region)) this.folded.add(region);
      this.draw();
      this.select(region);
    };
    return this.row("region", region.backend, toggle, [
      html("span", {}, `${ops.length ? "▸" : "▾"} ${region.backend}`), html("span", {}, region.name),
      html("span", {}, plural(region.members.length, "op")),
      html("span", { class: "warning" }, region.measured?.fallback ? "fell back to the CPU" : declined && `${declined} declined`),
      timeBar("span", region.latency_us, most, region.backend), timeBar("span", region.measured?.time_us, most, region.backend),
    ]);
  }

  select(item) {
    this.rowOf.get(this.selected)?.classList.remove("selected");
    this.rowOf.get((this.selected = item)).classList.add("selected");
    this.rowOf.get(item).focus({ preventScroll: true });
    this.details.replaceChildren(item.members ? regionDetails(item) : opDetails(item, (other) => this.reveal(other)));
  }

  // Shows an op or a region, clearing any filter or fold that hid it.
  reveal(item) {
    if (!this.rowOf.has(item)) {
      [this.search.value, this.onlyDeclined.checked] = ["", false];
      this.folded.delete(item.call);
      this.draw();
    }
    this.select(item);
    this.rowOf.get(item).scrollIntoView({ block: "center" });
  }
}
