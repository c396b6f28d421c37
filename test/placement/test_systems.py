import numpy as np
import pytest
from kit.devices import Toy, ToyDriver
from kit.gpus import SKIPPING
from msgspec import structs

import intarsia
from intarsia.passes.placement import system, tags
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.workload import Workload, workload
from intarsia.tools.profiling import measurement
from intarsia.tools.profiling.measurement import fitting
from intarsia.tools.profiling.measurement.networks import MEMORY_NETWORKS, NETWORKS
from intarsia.tools.profiling.measurement.probes import Probe, Sample

BOARD = """# A board
[devices.cpu]
watts = 1
bandwidth_gb_s = 2.5
throughput.f32 = { conv = 4, elementwise = 1 }

[devices.gpu]
watts = 2
bandwidth_gb_s = 8
memory = "1.5 MiB"
throughput.f32 = { conv = 40, elementwise = 10 }
link = { bandwidth_gb_s = 1 }
"""


@pytest.mark.parametrize("preset", system.presets())
def test_a_preset_says_where_its_figures_come_from(preset, tmp_path):
    loaded = system.load(preset)
    assert loaded.name == preset
    assert loaded.source.startswith(("Illustrative", "Measured"))
    loaded.save(tmp_path / "copy.toml")
    assert system.load(tmp_path / "copy.toml") == loaded


def test_webgpu_is_priced_as_the_gpu_unless_the_system_describes_it(caplog):
    def predicted(backend, board):
        options = {"backends": [backend, "cpu"], "place": {"sin": backend}, "dims": {"n": 999}, "emit": "partition"}
        return tags.PREDICTED.get(intarsia.compile(SKIPPING, system=board, **options).module.body.block.last_op)

    phone = system.load("phone")
    assert predicted("webgpu", phone) == predicted("gpu", phone) and "does not describe" not in caplog.text
    both = structs.replace(phone, devices={**phone.devices, "webgpu": phone.devices["dsp"]})
    assert predicted("webgpu", both) != predicted("gpu", both)
    predicted("webgpu", system.load("wearable"))
    assert "does not describe webgpu" in caplog.text


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "mine.toml").write_bytes(b"\xef\xbb\xbf" + BOARD.replace("\n", "\r\n").encode())
    loaded = system.load(path)
    assert (loaded.name, loaded.devices["gpu"].capacity) == ("mine", 1536 << 10)
    assert loaded.devices["gpu"].rate("i8", "depthwise") == 40


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("watts = 2", "wats = 2", "devices.gpu.*Did you mean 'watts'"),
        ("conv = 40", "conv = 0", "devices.gpu.*conv"),
        ("conv = 40", "conv = nan", "devices.gpu.*conv"),
        ("2.5", "2,5", "line 4"),
        ("1.5 MiB", "lots", "devices.gpu.*not a size"),
        ("{ bandwidth_gb_s = 1 }", "{ latency_us = 1 }", "needs `bandwidth_gb_s`"),
        ("devices.cpu", "devices.dsp", "describes no CPU"),
        ("# A board", "version = 2", "Upgrade"),
    ],
)
def test_a_wrong_file_names_its_fault(old, new, message, tmp_path):
    (path := tmp_path / "board.toml").write_text(BOARD.replace(old, new))
    with pytest.raises(intarsia.Error, match=message):
        system.load(path)


def test_a_misspelt_preset_is_named():
    with pytest.raises(intarsia.Error, match="Did you mean 'phone'"):
        system.load("phon")


def test_fitting_recovers_the_figures_that_made_the_times():
    rates = system.Throughput(conv=30, depthwise=6, matmul=20, elementwise=3, function=1, reduction=2, movement=4)
    link = system.Link(bandwidth_gb_s=2)
    truth = system.DeviceDescription(
        watts=1, launch_us=40, kernel_us=3, bandwidth_gb_s=9, throughput={"f32": rates}, link=link
    )
    prices = Prices(Toy(), truth)

    def probe(regions, is_apart):
        samples = {}
        for ops in regions:
            work, crossing = [workload(op) for op in ops], ops[-1].tensor
            costs = [prices.launch, prices.crossing(crossing), *map(prices.compute, ops, work)]
            time_us = sum(cost.latency_us for cost in costs)
            samples[len(samples)] = Sample([("", each) for each in work], [(crossing.max_bytes, 0)], time_us)
        return Probe("toy", True, "", "network", is_apart, samples)

    probes = []
    for network in (network for network in NETWORKS if not network.quantized):
        ops = [op for op in network.module().ops.first.block.ops if op.kind not in ("constant", "yield")]
        probes += [probe([ops], False), probe([[op] for op in ops], True)]
    found = fitting.fitted(probes, 1, {})
    figures = [(d.launch_us, d.kernel_us, d.link.bandwidth_gb_s, d.rate("f32", "conv")) for d in (found, truth)]
    np.testing.assert_allclose(*figures, rtol=0.02)


def test_each_level_of_memory_is_found_and_charged_by_the_footprint():
    def reading(kib, gb_s):
        work = Workload("matmul", "f32", 1, 0, 1, kib << 10)
        return Probe("cpu", False, "", "memory", False, {"": Sample([("", work)], [], (kib << 10) / gb_s / 1e3)})

    speeds = {96: 210, 768: 200, 6144: 50, 16384: 48, 98304: 10}
    levels = fitting.memory_levels([reading(*pair) for pair in speeds.items()])
    assert levels == {
        "caches": (system.Cache(size=768 << 10, bandwidth_gb_s=200), system.Cache(size=16 << 20, bandwidth_gb_s=48)),
        "bandwidth_gb_s": 10,
    }
    device = system.DeviceDescription(watts=1, throughput={"f32": system.Throughput(conv=1, elementwise=1)}, **levels)
    assert [device.streaming_us(48_000, size) for size in (1000, 8 << 20, 1 << 30)] == pytest.approx([0.24, 1, 4.8])


@pytest.fixture
def few_probes(monkeypatch):
    monkeypatch.setattr(measurement, "NETWORKS", NETWORKS[:1])
    monkeypatch.setattr(measurement, "SAMPLERS", ())
    monkeypatch.setattr(measurement, "MEMORY_NETWORKS", MEMORY_NETWORKS[:1])


def perceptron():
    return next(network for network in NETWORKS if network.name == "perceptron").module()


def test_measure_times_a_models_own_ops_and_the_cost_model_uses_them(few_probes, tmp_path):
    model = perceptron()
    intarsia.measure(model, backends=[Toy()], drivers=[ToyDriver()], seconds=0).save(path := tmp_path / "here.toml")
    devices = system.load(path).devices
    assert list(devices) == ["toy", "cpu", "portable"]
    for name, backends in (("cpu", ["cpu"]), ("toy", [Toy()])):
        ops = intarsia.compile(model, system=path, backends=backends, partitioner="priority").report()["ops"]
        assert len(ops) == 8
        assert {op["latency_us"] for op in ops} <= set(devices[name].measured.values())


def test_a_simulated_device_is_not_measured():
    with pytest.raises(intarsia.Error, match="simulated"):
        intarsia.measure(backends="npu")
