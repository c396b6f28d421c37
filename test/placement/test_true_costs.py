"""Predictions are for the device that the user has: described, measured from afar, or profiled."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from kit.commands import invoke, succeed
from kit.needs import needs_program
from kit.onnx_models import model_of
from kit.targets import run

import intarsia
from intarsia.dialects import nn
from intarsia.lowering.processors import host_target
from intarsia.passes.outline import graphs
from intarsia.passes.placement import system, tags
from intarsia.passes.tally import USUAL_NS
from intarsia.tools.profiling import measurement
from intarsia.tools.profiling.measurement.networks import MEMORY_NETWORKS, NETWORKS
from intarsia.tools.reports import report_text
from intarsia.tools.reports.measured import ops_by_kernel


def layer(name="dense"):
    model = model_of("(float[4, 64] x) => (float[4, 64] y) { [dense] y = MatMul(x, w) }", w=(64, 64))
    model.graph.node[0].name = name
    return model


def predicted_us(model=None, **options):
    (graph,) = graphs(intarsia.compile(model or layer(), emit="partition", **options).module)
    return tags.PREDICTED.get(graph)[0]


def test_a_slower_core_is_predicted_to_take_longer():
    cores = [
        ("aarch64-linux-gnu", "cortex-a76"),
        ("aarch64-linux-gnu", "cortex-a53"),
        ("thumb-freestanding-eabihf", "cortex-m4"),
    ]
    times = [predicted_us(), *(predicted_us(target=target, cpu=cpu) for target, cpu in cores)]
    assert all(2 * faster < slower for faster, slower in zip(times, times[1:]))  # noqa: RUF007


def test_a_target_that_nothing_describes_gets_no_time():
    report = intarsia.compile(layer(), target="web").report()
    assert report["predicted"] is None
    assert " us" not in report_text.explanation(report)


def test_a_boards_times_with_this_machines_code_get_a_note(caplog):
    predicted_us(system="m55-ethos-u", backends="cpu")
    assert "For the board itself, compile with --target thumb" in caplog.text


def test_a_layer_of_several_kernels_has_its_prediction_shared_among_them():
    graph = """(float[4, 64] x) => (float[4, 64] y) {
        [cell] a = MatMul(x, w)
        [cell] b = Tanh(a)
        [cell] y = MatMul(b, w)
    }"""
    report = intarsia.compile(model_of(graph, w=(64, 64))).report()
    (region,) = report["regions"]
    assert {op["name"] for op in report["ops"]} == {"cell"}
    assert [[op["op"] for op in ops] for ops in ops_by_kernel(report, region)] == [["matmul", "tanh"], ["matmul"]]


def test_a_loop_costs_all_its_trips():
    def loop(trips):
        return model_of(
            f"""(float[4, 64] x) => (float[4, 64] y) {{
                trips = Constant<value = int64 {{{trips}}}>()
                y = Loop(trips, , x) <body = step (int64 i, bool go, float[4, 64] h) => (bool on, float[4, 64] next) {{
                    on = Identity(go)
                    next = MatMul(h, w)
                }}>
            }}""",
            w=(64, 64),
        )

    assert predicted_us(loop(400)) == pytest.approx(4 * predicted_us(loop(100)), rel=0.02)


def test_a_loop_that_makes_sizes_of_its_counter_ends_with_its_condition():
    graph = """(float[9] x) => (float[1] y) {
        go = Constant<value = bool {1}>()
        n, y = Loop(most, go, zero, start) <body = step (int64 i, bool was, int64[1] k, float[1] s)
                                                     => (bool[1] on, int64[1] l, float[1] t) {
            l = Add(k, one)
            head = Slice(x, zero, l)
            sum = ReduceSum(head)
            t = Add(s, sum)
            less = Less(l, seven)
            number = Cast<to = 7>(less)
            copy = Add(number, zero)
            on = Cast<to = 9>(copy)
        }>
    }"""
    numbers = {name: np.int64([value]) for name, value in {"zero": 0, "one": 1, "seven": 7}.items()}
    model = model_of(graph, most=np.int64(1024), start=np.float32([0]), **numbers)
    assert trips_of(model) == [7]


def trips_of(model, **options):
    module = intarsia.compile(model, emit="partition", **options).module
    return [tags.TRIPS.get(op) for op in module.walk() if isinstance(op, nn.Loop)]


@pytest.fixture(scope="module")
def few_probes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measurement, "NETWORKS", NETWORKS[:1])
        patch.setattr(measurement, "SAMPLERS", ())
        patch.setattr(measurement, "MEMORY_NETWORKS", MEMORY_NETWORKS[:1])
        yield


def test_a_model_that_refuses_made_up_inputs_is_left_out(few_probes, caplog):
    graph = "(float[3] x) => (float[3] y) { far = Add(x, shift) at = Cast<to = 7>(far) y = Gather(x, at) }"
    board = intarsia.measure(model_of(graph, shift=np.float32(99)), backends="cpu", seconds=0)
    assert "leaves out model 1" in caplog.text
    assert not board.devices["cpu"].measured


def halving():
    """Builds a loop that halves its input until it is under 1, so that only data can tell its trips."""
    graph = """(float[1] by, float[1] x) => (float[1] y) {
        go = Constant<value = bool {1}>()
        y = Loop(, go, x) <body = step (int64 i, bool was, float[1] h) => (bool[1] on, float[1] next) {
            next = Div(h, by)
            on = Less(one, next)
        }>
    }"""
    return model_of(graph, one=np.ones(1, np.float32))


HALVED_20_TIMES = {"x": np.float32([2**20]), "by": np.float32([2])}


def test_a_loop_takes_the_trips_that_it_took_on_the_given_inputs(few_probes):
    board = intarsia.measure(halving(), inputs=[HALVED_20_TIMES], backends="cpu", seconds=0)
    assert board.devices["cpu"].step_ns.keys() == USUAL_NS.keys()
    assert list(board.trips.values()) == [20]
    assert (trips_of(halving()), trips_of(halving(), system=board)) == ([None], [20])


def test_inputs_must_match_the_models(tmp_path):
    with pytest.raises(intarsia.Error, match="an item for each model"):
        intarsia.measure(halving(), inputs=HALVED_20_TIMES)
    assert "--input is for one model" in invoke("measure", "--input", "x.npy", "-o", tmp_path / "a.toml").output


@needs_program("qemu-aarch64", "qemu-user")
def test_measuring_through_an_emulator_writes_a_system_that_compiles(few_probes, tmp_path):
    target = ["--target", "aarch64-linux-gnu", "--cpu", "cortex-a53"]
    succeed(
        "measure", *target, "--shell", "sh -c", "--emulator", "qemu-aarch64", "--seconds", 0, "-o", tmp_path / "a.toml"
    )
    board = system.load(tmp_path / "a.toml")
    assert (board.target, board.cpu, "not a device's" in board.source) == ("aarch64-linux-gnu", "cortex-a53", True)
    report = intarsia.compile(layer(), system=tmp_path / "a.toml", target=board.target, cpu=board.cpu).report()
    assert report["system"] == "a"
    assert report["predicted"]["latency_us"] > 0


@pytest.fixture(scope="module")
def probes(few_probes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("carried") / "by hand"
    onnx.save(halving(), model := folder.with_name("halving.onnx"))
    np.savez(inputs := folder.with_name("inputs.npz"), **HALVED_20_TIMES)
    succeed("measure", model, "--input", inputs, "--write-probes", folder, "--seconds", 0)
    return folder


def test_probes_can_be_carried_by_hand(probes, tmp_path):
    early = invoke("measure", "--from-probes", probes, "-o", tmp_path / "board.toml")
    assert early.exit_code and "Run `sh run.sh` on the device" in early.output
    subprocess.run(["sh", probes / "run.sh"], check=True, capture_output=True)
    succeed("measure", "--from-probes", probes, "-o", tmp_path / "board.toml")
    board = system.load(tmp_path / "board.toml")
    assert (board.target, list(board.trips.values())) == (host_target().triple, [20])


def test_a_profile_is_shown_beside_the_predictions_and_used_by_the_next_compile(probes, tmp_path):
    model, artifact, profile = layer('a "dense"\\ layer'), tmp_path / "model.inta", tmp_path / "times.json"
    intarsia.compile(model).save(artifact)
    run(probes / "intarsia-run", artifact, "--profile", profile)
    assert "measured" in succeed("inspect", artifact, "--profile", profile).lower()

    # The device turns out to be very slow.
    times = json.loads(profile.read_text())
    for each in times["runs"]:
        for span in each[-1]:
            span[4] = 7_000_000
    profile.write_text(json.dumps(times))
    assert "7 ms" in succeed("inspect", artifact, "--profile", profile)
    assert predicted_us(model, profile=profile) == pytest.approx(7000)
    assert predicted_us(layer("another"), profile=profile) < 100

    intarsia.compile(layer("another")).save(artifact)
    assert "profile of another artifact" in invoke("inspect", artifact, "--profile", profile).output
    profile.write_bytes(profile.read_bytes()[:-40])
    with pytest.raises(intarsia.Error, match="not a whole file"):
        intarsia.compile(model, profile=profile)
