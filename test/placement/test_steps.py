"""A measured system predicts a native kernel from its counted steps. No test here depends on a real time."""

import numpy as np
import pytest
from kit.onnx_models import model_of
from msgspec import structs

import intarsia
from intarsia.backends.cpu import Cpu
from intarsia.dialects import cpu, host
from intarsia.lowering.processors import target_of
from intarsia.lowering.tallies.products import count_product
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.outline import graphs
from intarsia.passes.placement import prices, system, tags
from intarsia.passes.placement.rehearsal import kernel_us
from intarsia.passes.tally import USUAL_NS, Tally
from intarsia.tools.profiling import measurement
from intarsia.tools.profiling.measurement import steps
from intarsia.tools.profiling.measurement.probes import Probe, Run, Sample
from intarsia.tools.profiling.measurement.samplers import SAMPLERS

TARGET = {"target": "x86_64-linux-gnu", "cpu": "haswell"}
CORE = system.DeviceDescription(
    watts=1, bandwidth_gb_s=1e9, throughput={"f32": system.Throughput(conv=1, elementwise=1)}, step_ns=dict(USUAL_NS)
)


def board(core=CORE, **more):
    return system.System(version=1, name="board", devices={"cpu": core, "portable": core}, **more)


def predicted_us(model, on=None, **options):
    module = intarsia.compile(model, emit="partition", system=on or board(), **TARGET, **options).module
    return tags.PREDICTED.get(graphs(module)[0])[0]


def product(columns=64, before="Identity"):
    graph = f"(float[96, 256] x) => (float[96, {columns}] y) {{ a = {before}(x) y = MatMul(a, w) }}"
    return model_of(graph, w=(256, columns))


def convolution():
    graph = "(float[1, 64, 28, 28] x) => (float[1, 64, 28, 28] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    return model_of(graph, w=(64, 64, 3, 3))


def test_every_kind_of_vector_kernel_has_its_own_count():
    kinds = {kind for kind in cpu.DIALECT.operations if issubclass(kind, cpu.Vectorized)}
    assert kinds - count_product.registry.keys() == {cpu.Chain}, "count it in lowering/tallies/products.py"


def test_a_kind_of_kernel_without_a_count_is_guessed_from_its_multiplies():
    (region,) = host.regions(intarsia.compile(product(), emit="plan", **TARGET).module).values()
    (kernel,) = (op for op in region.block.ops if isinstance(op, cpu.Vectorized))
    own, guess = Tally(), Tally()
    count_product(kernel, Machine(), own)
    count_product.dispatch(cpu.Vectorized)(kernel, Machine(), guess)
    assert guess.weight_bytes == own.weight_bytes
    assert 1 <= kernel_us(CORE, guess, 0) / kernel_us(CORE, own, 0) < 2


def test_a_vector_costs_the_same_however_few_lanes_it_fills():
    nine, sixteen, many = (predicted_us(product(columns)) for columns in (9, 16, 64))
    assert nine == pytest.approx(sixteen, rel=0.05)
    assert many == pytest.approx(4 * sixteen, rel=0.15)


def test_the_prediction_follows_the_algorithm():
    direct = predicted_us(convolution(), backend_options={"cpu.winograd": False})
    assert predicted_us(convolution()) < 0.7 * direct
    assert predicted_us(product(96, "Relu")) < 0.85 * predicted_us(product(96, "Abs"))


def test_slow_memory_and_threads_count():
    alone = predicted_us(product())
    assert predicted_us(product(), board(structs.replace(CORE, threads=2))) == pytest.approx(alone / 2, rel=0.01)
    all_bytes = 4 * (96 * 256 + 256 * 64 + 96 * 64)
    slow = structs.replace(CORE, bandwidth_gb_s=0.001)
    assert predicted_us(product(), board(slow)) == pytest.approx(all_bytes, rel=0.01)


def test_the_hosts_overhead_is_charged_for_the_run_each_tensor_and_each_call():
    overhead = system.Overhead(run_us=100, tensor_us=10, call_us=1)
    assert predicted_us(product(), board(overhead=overhead)) == pytest.approx(predicted_us(product()) + 121, abs=0.01)


def test_nothing_is_lowered_twice_for_a_system_without_steps(monkeypatch):
    monkeypatch.delattr(prices, "rehearsed_us")
    assert predicted_us(product(), "host") > 0


def probe_of(**regions):
    return Probe("cpu", False, "made up", "sampler", False, regions)


def test_the_fit_finds_each_steps_time_despite_an_odd_kernel():
    true = {"load": 1.1, "store": 0.9, "division": 20.0}
    counts = np.random.default_rng(0).integers(1, 10, (40, 3)) ** 3 * [1000, 1000, 50]
    kernels = [Tally({"0": dict(zip(true, each))}) for each in counts]
    times = [kernel_us(structs.replace(CORE, step_ns=true), tally, 0) for tally in kernels]
    times[0] *= 5
    found = steps.with_steps(CORE, [probe_of(r=Sample([], [], kernels=kernels, kernels_us=times))], 1).step_ns
    assert {step: found[step] for step in true} == pytest.approx(true, rel=0.1)
    assert 3 < found["table"] / USUAL_NS["table"] < 14, "a step that was not timed is as slow as the others"


def test_the_overhead_is_what_the_kernels_leave_of_a_run():
    true, probes = system.Overhead(run_us=3, tensor_us=0.5, call_us=0.05), []
    for tensors, calls in ((2, 1), (7, 1), (2, 80)):
        probes.append(structs.replace(probe_of(), run=Run(1 + true.of(1, tensors, calls), 1, tensors, calls)))
    assert structs.astuple(steps.overhead_of(probes)) == pytest.approx(structs.astuple(true), rel=0.05)


def test_the_samplers_take_every_step_of_vector_kernels():
    taken, backend = set(), Cpu(target=target_of(*TARGET.values()))
    for network in SAMPLERS:
        module = intarsia.compile(measurement._optimized(network), emit="partition", **TARGET).module
        for region in host.regions(module).values():
            backend.lower(region)
            taken.update(*(tally.totals for tally in backend.tally(region)))
    untaken = {step for step in USUAL_NS.keys() - taken if not step.startswith("scalar_")}
    assert not untaken, "give a sampler in tools/profiling/measurement/samplers.py a layer that takes these"
