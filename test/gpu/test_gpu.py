"""Tests what is particular to OpenCL, on whatever OpenCL device the machine has."""

import ctypes
import re

import numpy as np
import pytest
from kit import sweeps
from kit.gpus import in_new_process, quantized_layers, shim
from kit.graphs import module_of
from kit.needs import needs_library, needs_program
from kit.numerics import build, check

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F32, Tensor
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


@pytest.mark.parametrize("zero_copy", ["on", "off"])
def test_every_copy_is_counted(doubling, zero_copy):
    assert run(doubling, zero_copy=zero_copy)[0].bytes_copied == 2 * X["x"].nbytes


@needs_program("gcc", "gcc")
def test_a_phones_library(doubling, tmp_path):
    library = shim("phone.c", tmp_path, "-l:libOpenCL.so.1")
    phone = ctypes.CDLL(library)
    buffers, release = ctypes.c_int.in_dll(phone, "buffers"), (ctypes.c_char * 8).in_dll(phone, "release")
    options = {"gpu.library": library, "gpu.cache": str(tmp_path / "cache")}
    with intarsia.load(doubling, fallback=False, driver_options=options) as session:
        made = [(session.run(X), buffers.value)[1] for _ in range(3)]
        assert session.devices[0].version == "3.0 v1.r32p1-01eac0" and made[0] == made[2] > 0

    (tmp_path / "denylist").write_text("gpu add *r32p1*")
    for release.value, is_denied in ((b"r32p1", True), (b"r38p0", False)):
        with intarsia.load(doubling, denylist=tmp_path / "denylist", driver_options=options) as session:
            assert (session.run(X)["y0"] == 2 * X["x"]).all() and bool(session.last_run.fallbacks) == is_denied
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_small_limits(tmp_path):
    """PoCL reads its limits once in a process. A GiB of memory allows buffers of 256 MiB."""
    script = """if True:
        import intarsia, numpy
        print(intarsia.load("usual.inta", fallback=False).run({"x": numpy.ones((4, 1024), "f4")})["y0"].sum().round())
        print(intarsia.load("wide.inta").devices[0].name and intarsia.load("wide.inta", fallback=False))
    """
    module = module_of(
        lambda b, x: b.emit(nn.Softmax(b.matmul(x, b.constant(np.eye(1024), F32)), 1)), x=Tensor((4, 1024), F32)
    )
    for name, options in (("usual", {}), ("wide", {"gpu.max_group": 256})):
        intarsia.compile(module, partitioner="priority", backend_options=options, backends=["gpu"]).save(
            tmp_path / f"{name}.inta"
        )
    done = in_new_process(script, tmp_path, POCL_MAX_WORK_GROUP_SIZE="128", POCL_MEMORY_LIMIT="1")
    assert done.stdout == "4.0\n"
    assert "groups of 256, and this GPU allows 128; compile with --backend-option gpu.max_group=128" in done.stderr


def test_layers_need_no_64_bit_integers():
    """An embedded profile may lack them."""
    artifact = intarsia.compile(build(quantized_layers)[1], partitioner="priority", **ON_GPU)
    (blob,) = Contents(bytes(artifact)).blobs()
    code = bytes(blob.data).partition(b"#define inta_trunc_f32")[2]
    assert b"inta_scale_double" in code and not re.search(rb"long|int64_t|\dU?L\b", code)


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
    [("library", "/no/libOpenCL.so", "No such file"), ("device", "Voodoo", "no OpenCL device has 'Voodoo'")],
)
def test_an_absent_device_is_named_and_the_cpu_stands_in(doubling, setting, value, cause):
    with pytest.raises(intarsia.Error, match=f"gpu.*{cause}"):
        run(doubling, **{setting: value})
    session = intarsia.load(doubling, driver_options={f"gpu.{setting}": value})
    assert (session.run(X)["y0"] == 2 * X["x"]).all() and cause in session.last_run.regions[0].cause


def test_no_platform_is_survived(doubling, tmp_path):
    (tmp_path / "model.inta").write_bytes(doubling)
    script = "import intarsia, numpy; print(intarsia.load('model.inta').run({'x': numpy.ones(64, 'f4')})['y0'].sum())"
    done = in_new_process(script, tmp_path, OCL_ICD_VENDORS=str(tmp_path))
    assert done.stdout == "128.0\n" and "no platform" in done.stderr


def test_layers_of_one_shape_share_a_kernel():
    def twice(b, x):
        for seed in range(2):
            x = b.apply(nn.Tanh, b.matmul(x, b.constant(np.random.default_rng(seed).random((8, 8), F32))))
        return x

    artifact = intarsia.compile(module_of(twice, x=Tensor((4, 8), F32)), partitioner="priority", **ON_GPU)
    (blob,) = Contents(bytes(artifact)).blobs()
    assert bytes(blob.data).count(b"reqd_work_group_size") == 1
