"""The gpu backend on whatever OpenCL device the machine has."""

import os
import subprocess
import sys

import numpy as np
import pytest
from kit import sweeps
from kit.graphs import module_of
from kit.needs import needs_library
from kit.numerics import build, check

import intarsia
from intarsia.backends.gpu import Gpu
from intarsia.dialects import dims, nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F32, F64, I8, I32, I64, Quant, Tensor
from intarsia.runtime.contents import Contents

pytestmark = needs_library("OpenCL", "ocl-icd-libopencl1")

ON_GPU = {"backends": ["gpu", "portable"], "fallback": False}
X = {"x": np.linspace(-1, 1, 64, dtype=F32)}


@pytest.mark.parametrize(
    ("suite", "compute_units", "declined"),
    [
        (sweeps.convolutions, 1, set()),
        (sweeps.products, 16, {"matmul"}),
        (sweeps.images, 1, set()),
        (sweeps.reductions, 16, set()),
        (sweeps.broadcasts, 1, set()),
    ],
)
def test_numerics(suite, compute_units, declined):
    report = check(suite, backend_options={"gpu.compute_units": compute_units}, **ON_GPU).report()
    assert set(report["host_ops"]) == declined
    assert sum(region["macs"] for region in report["regions"]) >= 0.99 * report["macs"]


def layers(c):
    """Wide enough for each item of a window to take several pixels, with movement between the layers."""
    x = c.emit(nn.Conv(c.input((1, 17, 19, 3)), c.weights((12, 3, 3, 3)), None, "nhwc", before=(1, 1), after=(1, 1)))
    x = c.emit(nn.Conv(c.clamp(x, 0), c.weights((12, 3, 3, 1)), c.weights((12,)), "nhwc", before=(1, 1), groups=12))
    x = c.emit(nn.Pool(x, "average", "nhwc", (2, 3), (1, 2), after=(0, 1)))
    x = c.concat(
        [x, c.gather(x, c.constant([3, -1]), 3), c.emit(nn.Pad(c.slice(x, 1, 1, 13), (0, 2, 0, 0), (0,) * 4))], 3
    )
    c.expect(c.emit(nn.Gelu(c.matmul(x, c.weights((26, 5))))), sweeps.SUMS)


def test_half_precision_is_near_and_only_when_asked_for():
    exact = check(layers, backend_options={"gpu.compute_units": 1}, **ON_GPU)
    cases, module = build(layers)
    options = {"gpu.compute_units": 1, "gpu.fp16": True}
    halved = intarsia.compile(module, partitioner="priority", backend_options=options, **ON_GPU)
    inputs = cases.inputs({})
    expected, actual = (
        evaluate(module.body.block.first_op, inputs)["y0"],
        intarsia.load(bytes(halved)).run(inputs)["y0"],
    )
    assert 1e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 4e-3
    assert not exact.report()["host_ops"] and not halved.report()["host_ops"]


@pytest.fixture(scope="module")
def doubling():
    module = module_of(lambda b, x: b.add(x, x), x=Tensor((64,), F32))
    return bytes(intarsia.compile(module, backends=["gpu", "portable"], partitioner="priority"))


def run(artifact, **settings):
    with intarsia.load(
        artifact, fallback=False, driver_options={f"gpu.{k}": v for k, v in settings.items()}
    ) as session:
        assert (session.run(X)["y0"] == 2 * X["x"]).all()
        return session.last_run, session.devices[0]


def test_shared_memory_is_not_copied(doubling):
    record, device = run(doubling)
    assert record.bytes_copied == 0 or "pthread" not in device.name  # PoCL's CPU device shares memory
    assert run(doubling, zero_copy="off")[0].bytes_copied == 2 * X["x"].nbytes


def test_a_built_program_is_kept_and_a_damaged_one_replaced(doubling, tmp_path):
    run(doubling, cache=str(tmp_path / "new" / "folder"))
    (file,) = (tmp_path / "new" / "folder").iterdir()
    first = file.stat().st_ino
    run(doubling, cache=str(file.parent))
    assert file.stat().st_ino == first
    file.write_bytes(damaged := file.read_bytes()[:-1] + b"?")
    run(doubling, cache=str(file.parent))
    assert file.read_bytes() != damaged


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [("library", "/no/libOpenCL.so", "cannot be loaded"), ("device", "Voodoo", "no OpenCL device has 'Voodoo'")],
)
def test_an_absent_device_is_named_and_the_cpu_stands_in(doubling, setting, value, cause):
    with pytest.raises(intarsia.Error, match=f"gpu.*{cause}"):
        run(doubling, **{setting: value})
    session = intarsia.load(doubling, driver_options={f"gpu.{setting}": value})
    assert (session.run(X)["y0"] == 2 * X["x"]).all() and cause in session.last_run.regions[0].cause


def test_no_platform_is_survived(doubling, tmp_path):
    (tmp_path / "model.inta").write_bytes(doubling)
    script = "import intarsia, numpy; print(intarsia.load('model.inta').run({'x': numpy.ones(64, 'f4')})['y0'].sum())"
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "128.0\n" and "no platform" in done.stderr


def test_layers_of_one_shape_share_a_kernel():
    def twice(b, x):
        for seed in range(2):
            x = b.apply(nn.Tanh, b.matmul(x, b.constant(np.random.default_rng(seed).random((8, 8), F32))))
        return x

    artifact = intarsia.compile(module_of(twice, x=Tensor((4, 8), F32)), partitioner="priority", **ON_GPU)
    (blob,) = Contents(bytes(artifact)).blobs()
    assert bytes(blob.data).count(b"reqd_work_group_size") == 1


@pytest.mark.parametrize(
    ("op", "operands", "category"),
    [
        (nn.Exp, [Tensor((4,), F64)], "type"),
        (nn.MatMul, [Tensor((2, 2), I32)] * 2, "type"),
        (nn.Max, [Tensor((4,), I8, Quant.of(1))] * 2, "quantization"),
        (nn.Exp, [Tensor((dims.symbol("n", 1, 9),), F32)], "dynamic shape"),
        (nn.Exp, [Tensor((0,), F32)], "unsupported"),
        (lambda x: nn.TopK(x, 1), [Tensor((4,), F32)], "unsupported"),
        (lambda x, ids: nn.Gather(x, ids, 0), [Tensor((4,), F32), Tensor((1,), I64)], "unsupported"),
        (lambda *parts: nn.Concat(parts, 0), [Tensor((1,), F32)] * 70, "unsupported"),
    ],
)
def test_what_it_declines(op, operands, category):
    module = module_of(lambda b, *values: b.emit(op(*values)), **{f"x{i}": each for i, each in enumerate(operands)})
    assert Gpu().decline(module.body.block.first_op.block.first_op).category == category
