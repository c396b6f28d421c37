"""`inspect --html`, in a browser, and the memory timeline that it draws."""

import re

import numpy as np
import pytest
from kit.browser import needs_chromium, visit
from kit.commands import invoke, succeed
from kit.devices import Toy
from kit.onnx_models import model_of

import intarsia
from intarsia.support.units import bytes_text
from intarsia.tools.reports.page import page

RESIDUAL = """(float[4,64] x) => (float[] y) {
    [first] a = MatMul(x, w) [act] b = Tanh(a) [second] c = MatMul(b, w) [sum] d = Add(c, a) [last] y = Softmax(d)
}"""
CONTROL = """(float[4,64] x, bool c, int64 n) => (float[] y) {
    a = Softmax(x) b = Softmax<axis=0>(a) both = Concat<axis=0>(a, b)
    d = If(c) <then_branch = t () => (float[] t) { u = Softmax(both) t = Softmax<axis=0>(u) },
               else_branch = e () => (float[] e) { e = Exp(both) }>
    r = Loop(n, , d) <body = l (int64 i, bool go, float[8,64] s) => (bool more, float[8,64] next) {
        more = Identity(go) m = MatMul(s, w) next = Add(m, both) }>
    y = Tanh(r)
}"""


def compiled(graph, **options):
    return intarsia.compile(model_of(graph, w=(64, 64)), partitioner="priority", **options)


@needs_chromium
def test_the_page_explains_folds_and_searches(tmp_path):
    artifact = compiled(RESIDUAL, backends=[Toy(lacks="tanh"), "cpu"], plan_without="toy")
    artifact.save(tmp_path / "m.inta")
    succeed("inspect", tmp_path / "m.inta", "--html", path := tmp_path / "m.html", "--measure", "--plan", "main")
    assert re.findall(r"https?://[^\"]*", path.read_text()) == ["http://www.w3.org/2000/svg"]
    seen = visit(
        path,
        """
        const graph = () => [texts(".op .name"), all(".rows path").length, all(".rows .crossing").length];
        seen.open = graph();
        seen.colours = all(".rows circle").map((node) => getComputedStyle(node).fill);
        all(".op")[1].click();
        seen.details = texts("aside")[0];
        all(".region")[2].click();
        seen.folded = graph();
        all(".op")[1].click();
        all("aside .link")[1].click();
        seen.followed = texts(".selected .name");
        all("[type=search]")[0].value = "HAS NO";
        all("[type=search]")[0].dispatchEvent(new Event("input"));
        seen.found = texts(".op .name");
        seen.regions = all("#regions tbody tr").map((row) => [...row.cells].map((cell) => cell.textContent));
        seen.boundaries = texts("#boundaries td:nth-child(3)");
        seen.buffers = all(".arena rect").length;
        all(".arena rect")[0].dispatchEvent(new PointerEvent("pointermove", {bubbles: true}));
        seen.readout = texts(".readout")[0];
        all("#plans")[0].selectedIndex = 1;
        all("#plans")[0].dispatchEvent(new Event("change"));
        seen.other = [texts("#regions td:nth-child(2)"), texts("#regions th")];
        """,
    )
    assert seen["open"] == [["first", "act", "second", "sum", "last"], 5, 2]
    assert [colour == seen["colours"][0] for colour in seen["colours"]] == [True, False, True, True, True]
    for part in ("Not on toy (unsupported): it has no tanh.", "use another op", "predicted", "kernel, measured"):
        assert part in seen["details"]
    assert (seen["folded"], seen["followed"], seen["found"]) == ([["first", "act"], 3, 2], ["second"], ["act"])
    # The toy's driver is not installed, so its regions fall back, and the page says so.
    assert [(row[1], bool(row[6])) for row in seen["regions"]] == [("toy", True), ("cpu", False), ("toy", True)]
    assert all(re.fullmatch(r"[\d.]+ [µm]?s", time) for row in seen["regions"] for time in row[3:5])
    assert seen["boundaries"] == [each["name"] for each in artifact.report()["boundaries"]] != []
    buffers = artifact.report()["memory"]["timeline"]["buffers"]
    assert seen["buffers"] == len(buffers) and f"{bytes_text(buffers[0][3])} at offset" in seen["readout"]
    assert seen["other"] == [["cpu"], ["region", "backend", "ops", "predicted"]]


@needs_chromium
def test_2000_ops_start_folded_and_unfold_into_few_elements(tmp_path):
    report = compiled(RESIDUAL, backends=[Toy(lacks="tanh"), "portable"]).report()
    block = {key: report[key] for key in ("ops", "regions", "host_regions")}
    for copy in range(1, 400):
        for op in block["ops"][:5]:
            inputs = [5 * copy + index for index in op["inputs"] or [-1]]
            report["ops"].append(op | {"region": f"{op['region']}.{copy}", "inputs": inputs})
        for key, count in (("regions", 2), ("host_regions", 1)):
            report[key] += [region | {"name": f"{region['name']}.{copy}"} for region in block[key][:count]]
    (path := tmp_path / "m.html").write_text(page("large", report), "utf-8")
    script = """
        seen.folded = [all(".region").length, all(".op").length];
        all(".toolbar button")[1].click();
        seen.open = [all(".op").length, all(".rows svg")[0].getBoundingClientRect().width, all("#graph *").length];
    """
    seen = visit(path, script)
    count, gutter, elements = seen["open"]
    assert (seen["folded"], count) == ([1200, 0], 2000) and gutter < 60 and elements < 15 * count


@pytest.mark.parametrize("graph", [RESIDUAL, CONTROL], ids=["residual", "control"])
@pytest.mark.parametrize("backends", [["portable"], [Toy(lacks="softmax"), "portable"]], ids=["host", "device"])
def test_the_timelines_buffers_are_the_bytes_in_use(graph, backends):
    memory = compiled(graph, backends=backends).report()["memory"]
    used = [step[2] for step in memory["timeline"]["steps"]]
    covered = np.zeros((len(used), memory["arena_bytes"]), bool)
    for first, last, offset, size in memory["timeline"]["buffers"]:
        covered[first : last + 1, offset : offset + size] = True
    assert covered.reshape(len(used), -1, 64).any(2).sum(1).tolist() == [size // 64 for size in used]
    assert max(used) == memory["lower_bound_bytes"] > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--measure", "Add --html"), ("--html m.html --json", "either"), ("--threads 2", "--measure")],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, message):
    result = invoke("inspect", "m.inta", *flags.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
