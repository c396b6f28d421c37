"""Placement, from a graph to the report and the answers of its artifact."""

from dataclasses import dataclass

import numpy as np
import pytest
from kit import plugins
from kit.devices import Toy, ToyDriver, board, device
from kit.graphs import module_of
from kit.onnx_models import model_of

import intarsia
from intarsia.dialects import host, nn, text
from intarsia.dialects.types import F32, Tensor
from intarsia.support.errors import OptionError
from intarsia.tools.reports import report_text

WIDTH = 32
X = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
WEIGHTS = np.random.default_rng(1).normal(0, 0.1, (8, WIDTH, WIDTH)).astype(F32)
FAST = board(toy=device(speed=10, launch_us=20, link_gb_s=0.5))


def residual_blocks(count=4):
    def build(b, x):
        for block in range(count):
            b.source = f"block{block}/in"
            y = b.matmul(x, b.constant(WEIGHTS[2 * block]))
            b.source = f"block{block}/odd"
            y = b.emit(nn.Tanh(y))
            b.source = f"block{block}/out"
            x = b.add(x, b.matmul(y, b.constant(WEIGHTS[2 * block + 1])))
        return x

    return module_of(build, x=Tensor(X.shape, F32))


def assert_right(artifact, count=4, **options):
    x = X
    for block in range(count):
        x = x + np.tanh(x @ WEIGHTS[2 * block]) @ WEIGHTS[2 * block + 1]
    session = intarsia.load(bytes(artifact), **{"drivers": [ToyDriver()], "fallback": False} | options)
    np.testing.assert_allclose(session.run({"x": X})["y0"], x, atol=1e-4)
    return session


def compiled(toy=None, model=None, **options):
    return intarsia.compile(model or residual_blocks(), backends=[toy or Toy(), "cpu"], **{"system": FAST} | options)


def placed(report):
    return {(op["name"], op["op"]): op["backend"] for op in report["ops"]}


def regions_on(report, backend):
    return [region for region in report["regions"] if region["backend"] == backend]


def test_the_search_and_the_report_charge_a_resident_tensor_for_no_second_copy():
    """The device saves 60 us in a block, and a copy takes 17. The tanh needs two, and the skip connection up to two."""
    system = board(toy=device(speed=10, link_gb_s=X.nbytes / 17e3))
    copying, keeping = Toy(lacks="tanh"), Toy(lacks="tanh", keep_tensors=True)
    assert [len(regions_on(compiled(toy, system=system).report(), "toy")) for toy in (copying, keeping)] == [0, 4]
    for fallback, copies in ((True, 2 + 4 * 2 + 3), (False, 2 + 4 * 2)):
        artifact = compiled(keeping, system=system, partitioner="priority", fallback=fallback)
        report = artifact.report()
        assert sum(each["bytes"] for each in report["boundaries"]) == copies * X.nbytes
        whole = sum(each["latency_us"] for each in report["regions"])
        assert whole == pytest.approx(report["predicted"]["latency_us"], rel=1e-4)
        assert "resident" in report_text.explanation(report, in_full=True)
        assert_right(artifact)


@pytest.mark.parametrize(("tensors", "keeps"), [(4, False), (8, True)])
def test_a_full_device_gives_up_its_resident_tensors_before_any_op(tensors, keeps):
    """Four skip connections are live at the bottom of the U, and no op needs more than three tensors."""

    def build(b, x):
        skips = [x := b.emit(nn.Sin(b.emit(nn.Tanh(x)))) for _ in range(4)]
        for skip in reversed(skips):
            x = b.emit(nn.Max(b.emit(nn.Tanh(x)), skip))
        return x

    report = intarsia.compile(
        module_of(build, x=Tensor(X.shape, F32)),
        backends=[Toy(lacks="tanh", keep_tensors=True), "cpu"],
        system=board(toy=device(speed=10, link_gb_s=100, memory=tensors * X.nbytes)),
        partitioner="priority",
    ).report()
    assert len(regions_on(report, "toy")) == 8 and report["memory"]["device_bytes"]["toy"] <= tensors * X.nbytes
    assert any(each["resident"] for each in report["boundaries"]) == keeps


def test_an_option_cannot_make_a_device_keep_tensors():
    with pytest.raises(OptionError, match="toy cannot keep tensors"):
        compiled(Toy(), backend_options={"toy.keep_tensors": "true"})


def test_a_declined_op_in_each_block_fragments_priority_and_not_cost(caplog):
    slow_link = board(toy=device(speed=10, launch_us=30, link_gb_s=0.2))
    first, best = (compiled(Toy(lacks="tanh"), system=slow_link, partitioner=name) for name in ("priority", "cost"))
    fragmented, chosen = first.report(), best.report()
    assert len(regions_on(fragmented, "toy")) == 5
    assert len(chosen["regions"]) < 3
    assert chosen["predicted"]["latency_us"] < 0.7 * fragmented["predicted"]["latency_us"]
    for report in fragmented, chosen:
        named = [entry for entry in report["declined"] if entry["category"] == "unsupported"]
        assert [entry["name"] for entry in named] == [f"block{block}/odd" for block in range(4)]
        assert "tanh 'block0/odd'" in report_text.explanation(report)
    assert all(entry["cost_us"] > 30 + 2 * 20 for entry in fragmented["declined"])  # a launch and two crossings
    whole = compiled(system=slow_link).report()["predicted"]["latency_us"]
    lost = sum(entry["cost_us"] for entry in chosen["declined"])
    assert lost == pytest.approx(chosen["predicted"]["latency_us"] - whole, rel=1e-3)
    assert "toy got 0% of the work" in caplog.text and "it has no tanh" in caplog.text
    assert_right(first)
    assert_right(best)


def test_the_report_adds_up():
    report = compiled(Toy(lacks="tanh"), residual_blocks(1), partitioner="priority").report()
    assert report["macs"] == 2 * WIDTH**3 == sum(region["macs"] for region in report["regions"])
    assert [region["ops"] for region in report["regions"]] == [["matmul"], ["tanh"], ["matmul", "add"]]
    crossings = [(each["region"], each["direction"], each["name"], each["bytes"]) for each in report["boundaries"]]
    assert crossings == [
        ("toy_0", "in", "x", 4096),
        ("toy_0", "out", "block0/in", 4096),
        ("toy_1", "in", "block0/odd", 4096),
        ("toy_1", "in", "x", 4096),
        ("toy_1", "out", "block0/out", 4096),
    ]
    compute = (2 * WIDTH**3 + WIDTH**2) / 10e3 + WIDTH**2 / 1e3
    assert report["predicted"]["latency_us"] == pytest.approx(compute + 2 * 20 + 5 * 4096 / 0.5e3, rel=1e-4)
    assert report["host_alone"]["latency_us"] == pytest.approx((2 * WIDTH**3 + 2 * WIDTH**2) / 1e3, rel=1e-4)
    assert [(row["backend"], row["ops"]) for row in report["coverage"]] == [("toy", 3), ("cpu", 1), ("portable", 0)]


def test_pins_go_by_name_or_kind_and_the_later_wins():
    report = compiled(place={"MatMul": "cpu", "block1/*": "toy", "tanh": "portable"}).report()
    where = placed(report)
    assert {where[f"block{block}/in", "matmul"] for block in (0, 2, 3)} == {"cpu"}
    assert where["block1/in", "matmul"] == where["block1/out", "add"] == "toy"
    assert report["host_ops"] == ["tanh"] * 4


@pytest.mark.parametrize(
    ("place", "message"),
    [({"matmull": "toy"}, "Did you mean 'matmul'"), ({"tanh": "toy"}, "it has no tanh"), ({"tanh": "cpuu"}, "'cpu'")],
)
def test_a_pin_that_cannot_be_followed_is_an_error(place, message):
    with pytest.raises(intarsia.Error, match=message):
        compiled(Toy(lacks="tanh"), place=place)


def test_a_pin_may_match_in_only_one_entry_point():
    entries = {kind.lower(): model_of(f"(float[4] x) => (y) {{ y = {kind}(x) }}") for kind in ("Exp", "Tanh")}
    partitioned = intarsia.compile(entries, place={"tanh": "portable"}, emit="partition").module
    assert [region.backend for region in host.regions(partitioned).values()] == ["cpu", "portable"]


def test_a_product_after_a_device_s_relu_still_skips_zeros():
    model = model_of("(float[64, 256] x) => (y) { r = Relu(x) y = MatMul(r, w) }", w=(256, 256))
    options = {"backends": [Toy(), "cpu"], "place": {"clamp": "toy", "matmul": "cpu"}, "fallback": False}
    lowered = intarsia.compile(model, target="x86_64", cpu="haswell", emit="lower", **options).module
    assert [op.name for op in lowered.walk() if op.name.startswith("cpu.")] == ["cpu.sparse"]


def test_a_denylist_applies_with_the_systems_driver_version(tmp_path):
    (denylist := tmp_path / "deny.txt").write_text("toy add 2.*\ntoy tanh 1.*\n")
    system = board(toy=device(speed=10, driver_version="1.4"))
    report = compiled(denylist=denylist, system=system, partitioner="priority").report()
    assert {(e["op"], e["category"], e["reason"]) for e in report["declined"]} == {
        ("tanh", "denied", "it is denied by line 2 of the denylist")
    }


def test_a_region_that_its_backend_cannot_lower_goes_elsewhere(caplog):
    artifact = compiled(Toy(lacks="tanh", chokes_on="add"), partitioner="priority")
    assert [region["ops"] for region in regions_on(artifact.report(), "toy")] == [["matmul"]]
    assert len(regions_on(artifact.report(), "cpu")) == 1
    assert "its compiler choked on add" in {entry["reason"] for entry in artifact.report()["declined"]}
    assert "toy declined a region" in caplog.text
    assert_right(artifact)


def test_a_rewrite_keeps_a_region_whole_and_touches_nothing_elsewhere():
    @dataclass(frozen=True, kw_only=True)
    class Rewriting(Toy):
        def rewrite(self, op, b):
            return b.sub(b.mul(b.emit(nn.Sigmoid(b.mul(op.x, 2))), 2), 1) if isinstance(op, nn.Tanh) else None

    artifact = compiled(Rewriting(lacks="tanh"), place={"block3/*": "cpu"}, partitioner="priority")
    toy, cpu = artifact.report()["regions"]
    assert (toy["ops"].count("sigmoid"), "tanh" in toy["ops"], cpu["ops"].count("tanh")) == (3, False, 1)
    assert_right(artifact)
    lacking_both = compiled(Rewriting(lacks="tanh,sigmoid"), partitioner="priority").report()
    assert {entry["op"] for entry in lacking_both["declined"]} == {"tanh"}


def test_small_regions_are_given_up():
    report = compiled(Toy(lacks="tanh"), partitioner="priority", backend_options={"toy.min_region_ops": "3"}).report()
    assert [len(region["ops"]) for region in regions_on(report, "toy")] == [3, 3, 3]


@pytest.mark.parametrize(("granularity", "on_toy"), [("operator", 2), ("fused", 1), ("layer", 0)])
def test_granularity_says_what_a_declined_op_takes_with_it(granularity, on_toy):
    def build(b, x):
        b.source = "layer"
        y = b.matmul(b.matmul(x, b.constant(WEIGHTS[0])), x)
        return b.emit(nn.Tanh(y))

    model = module_of(build, x=Tensor(X.shape, F32))
    report = compiled(Toy(lacks="tanh"), model, partitioner="priority", granularity=granularity).report()
    assert [op["backend"] for op in report["ops"]] == ["toy"] * on_toy + ["cpu"] * (3 - on_toy)


def test_an_op_that_the_cpu_lacks_takes_no_other_to_portable_kernels(tmp_path):
    (denylist := tmp_path / "deny.txt").write_text("cpu tanh\n")
    report = intarsia.compile(residual_blocks(1), granularity="fused", denylist=denylist).report()
    assert report["host_ops"] == ["tanh"]


def test_an_integer_layer_is_never_cut():
    samples = [{"x": X}]
    options = {"quantize": "int8", "calibration": samples, "partitioner": "priority"}
    report = compiled(Toy(lacks="rescale"), residual_blocks(1), **options).report()
    assert {op["backend"] for op in report["ops"] if op["op"] == "matmul"} == {"cpu"}
    assert "it stays with its rescale: it has no rescale" in {entry["reason"] for entry in report["declined"]}


@pytest.mark.parametrize("partitioner", ["priority", "greedy", "cost"])
def test_a_devices_memory_holds_its_weights_and_its_plan(partitioner):
    system = board(toy=device(speed=100, memory="28KiB"))
    report = compiled(system=system, partitioner=partitioner).report()
    layers = sum(op["op"] == "matmul" and op["backend"] == "toy" for op in report["ops"])
    assert layers > 0
    assert 4096 * layers + report["memory"]["device_bytes"]["toy"] <= 28 << 10
    assert "capacity" in {entry["category"] for entry in report["declined"]}


def test_objectives_and_absences_each_get_a_plan():
    hungry = board(toy=device(speed=10, watts=50))
    artifact = compiled(system=hungry, objective="latency,energy")
    report = artifact.report()
    (frugal,) = report["other_plans"]
    assert (len(regions_on(report, "toy")), len(regions_on(frugal, "toy"))) == (1, 0)
    assert assert_right(artifact).last_run.plan == "main"
    assert assert_right(artifact, objective="energy").last_run.plan == "main_energy"
    spare = compiled(plan_without="toy", objective="latency,energy", fallback=False)
    assert [plan["plan"] for plan in spare.report()["other_plans"]] == ["main_without_toy"]  # energy changed nothing
    assert assert_right(spare, drivers=[], fallback=True).last_run.plan == "main_without_toy"


def test_a_latency_limit_buys_just_enough_speed():
    hungry = board(toy=device(speed=10, watts=50))
    fastest, frugal = (compiled(system=hungry, objective=goal).report()["predicted"] for goal in ("latency", "energy"))
    limited = compiled(system=hungry, latency_limit="150us").report()["predicted"]
    assert 120 < limited["latency_us"] <= 150
    assert frugal["energy_uj"] < limited["energy_uj"] < fastest["energy_uj"]
    with pytest.raises(intarsia.Error, match="No plan was found within 10 us"):
        compiled(system=hungry, latency_limit=1e-5)


def test_a_region_falls_back_unless_compiled_without():
    session = assert_right(compiled(), drivers=[], fallback=True)
    assert [run.backend for run in session.last_run.fallbacks] == ["toy"]
    with pytest.raises(intarsia.Error, match="toy"):
        assert_right(compiled(fallback=False), drivers=[], fallback=True)


def test_a_backends_own_estimates_win():
    @dataclass(frozen=True, kw_only=True)
    class Pessimist(Toy):
        def estimate(self, ops):
            return {op: 1e4 for op in ops if op.source == "block3/out"}

    where = placed(compiled(Pessimist()).report())
    assert (where["block0/out", "matmul"], where["block3/out", "matmul"]) == ("toy", "cpu")


def test_bodies_of_control_flow_are_partitioned():
    model = text.from_text("""
        nn.graph @main(%x: tensor<4xf32>, %go: tensor<i1>) {
          %limit = nn.constant 100.0 : tensor<f32>
          %step = nn.exp(%x) : tensor<4xf32>
          %y = nn.loop(%go, %x) : tensor<4xf32> body(%v: tensor<4xf32>) {
            %next = nn.add(%v, %step) : tensor<4xf32>
            %top = nn.reduce(%next) {combine = "max", axes = [0]} : tensor<1xf32>
            %flat = nn.reshape(%top) : tensor<f32>
            %again = nn.less(%flat, %limit) : tensor<i1>
            nn.yield(%again, %next)
          }
          nn.yield(%y)
        }""")
    artifact = compiled(Toy(lacks="less"), model, partitioner="priority")
    assert [region["ops"][0] for region in regions_on(artifact.report(), "toy")] == ["exp", "add"]
    assert "loop" in artifact.report()["host_ops"]
    session = intarsia.load(bytes(artifact), fallback=False, drivers=[ToyDriver()])
    np.testing.assert_allclose(session.run({"x": np.zeros(4, F32), "go": True})["output0"], 100)


def test_a_backend_comes_from_an_entry_point(tmp_path, monkeypatch):
    entries = {"intarsia.backends": {"toy": "kit.devices:Toy", "broken": "kit.devices:board"}}
    plugins.install(tmp_path, monkeypatch, entries)
    assert_right(intarsia.compile(residual_blocks(), backends="toy,cpu", backend_options=["toy.lacks=tanh"]))
    with pytest.raises(intarsia.Error, match="not a Backend"):
        intarsia.compile(residual_blocks(), backends="broken")
