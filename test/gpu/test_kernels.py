"""The kernels of both GPU backends. test/soak.py and test/gpu/sweep.py try far more."""

import numpy as np
import pytest
from kit import gpus, packed_cases
from kit.gpus import on_both
from kit.graphs import module_of
from kit.numerics import check

import intarsia
from intarsia.backends.gpu import Gpu
from intarsia.codegen.gpu import languages
from intarsia.dialects import nn
from intarsia.dialects.types import F32, F64, I8, I64, Quant, Tensor
from intarsia.runtime.contents import Contents
from intarsia.support.errors import RunError


def on(backend, module, options=(), **more):
    settings = {f"{backend}.{key}": value for key, value in dict(options).items()}
    return intarsia.compile(
        module, backends=[backend], partitioner="priority", backend_options=settings, fallback=False, **more
    )


@on_both
@pytest.mark.parametrize("suite", [gpus.quantized_layers, gpus.varying_layers, gpus.exact_arithmetic, gpus.functions])
def test_numerics(backend, suite):
    report = check(suite, backends=[backend], fallback=False).report()
    assert report["host_ops"] == ["quantize"] * (suite is gpus.exact_arithmetic)  # The one to 32 bits stays.


@on_both
def test_packed_matrices_by_few_rows_and_by_many(backend):
    cases = [packed_cases.Case(4, 32, 70, 37, False, "float16", "uint8")]
    artifact = on(backend, packed_cases.module(cases))
    session = intarsia.load(bytes(artifact), fallback=False)
    for given in map(packed_cases.inputs, (1, 4, 5, 70)):
        packed_cases.check(list(session.run(given).values()), given, cases)
    assert not artifact.report()["host_ops"]

    with pytest.raises(RunError, match="out of range"):
        session.run(given | {"indices": np.array([0, 37, 0])})
    packed_cases.check(list(session.run(given).values()), given, cases)


@on_both
def test_half_precision_sums_in_float32(backend):
    """Any partial sum of this would overflow a half. The halves of the weights cancel, so the result is 0."""
    signs = np.repeat([[1.0], [-1.0]], 64, 0) * np.ones(4)
    artifact = on(
        backend, module_of(lambda b, x: b.matmul(x, b.constant(signs, F32)), x=Tensor((64, 128), F32)), {"fp16": True}
    )
    assert artifact.report()["weight_bytes"] < 128 * 16 * 4
    assert not intarsia.load(bytes(artifact), fallback=False).run({"x": np.full((64, 128), 30_000, F32)})["y0"].any()


@on_both
def test_a_matrix_larger_than_a_buffer_is_cut(backend):
    weights, x = (np.random.default_rng(0).integers(-3, 4, shape).astype(F32) for shape in ((768, 512), (1, 768)))
    artifact = on(
        backend, module_of(lambda b, x: b.matmul(x, b.constant(weights)), x=Tensor(x.shape, F32)), {"max_buffer_mib": 1}
    )
    (blob,) = Contents(bytes(artifact)).blobs()
    assert np.frombuffer(blob.data, "<u4", 12)[8] == 2  # The header counts the pages.
    assert (intarsia.load(bytes(artifact), fallback=False).run({"x": x})["y0"] == x @ weights).all()


@on_both
def test_more_groups_than_a_line_may_have(backend):
    x = np.arange(65535 * 64 + 101, dtype=F32)
    session = intarsia.load(
        bytes(on(backend, module_of(lambda b, x: b.add(x, x), x=Tensor(x.shape, F32)))), fallback=False
    )
    assert (session.run({"x": x})["y0"] == 2 * x).all()


@on_both
def test_tuning_measures_once_and_its_file_decides(backend, tmp_path, monkeypatch):
    module, path = module_of(lambda b, x: b.emit(nn.Softmax(x, 1)), x=Tensor((4, 300), F32)), tmp_path / "tuning.json"
    on(backend, module, tune=path, emit="lower")
    (found,) = (group for group in (32, 64, 128) if f'"group={group}"' in path.read_text())
    path.write_text(path.read_text().replace(f"group={found}", "group=32"))
    monkeypatch.delattr("intarsia.tools.driver.gpu_tuning.load")
    for target in ({}, {"target": "web"}):
        assert "group = 32" in str(on(backend, module, tune=path, emit="lower", **target))


@pytest.mark.parametrize(
    ("op", "operands", "category"),
    [
        (nn.Exp, [Tensor((4,), F64)], "type"),
        (nn.MatMul, [Tensor((2, 2), I64)] * 2, "type"),
        (nn.Exp, [Tensor((0,), F32)], "unsupported"),
        (lambda x: nn.TopK(x, 1), [Tensor((4,), F32)], "unsupported"),
        (nn.Scatter, [Tensor((4, 2), F32), Tensor((1,), I64), Tensor((1, 2), F32)], "unsupported"),
        (lambda *parts: nn.Concat(parts, 0), [Tensor((1,), F32)] * 70, "unsupported"),
    ],
)
def test_what_it_declines(op, operands, category):
    module = module_of(lambda b, *values: b.emit(op(*values)), **{f"x{i}": each for i, each in enumerate(operands)})
    assert Gpu().decline(module.body.block.first_op.block.first_op).category == category


def test_the_remedy_for_a_large_table_works():
    module = module_of(lambda b, x: b.gather(b.constant(np.arange(600_000), F32), x), x=Tensor((2,), I64))
    reason = Gpu(max_buffer_mib=1).decline(op := module.body.block.first_op.block.last_op.prev_op)
    assert reason.remedy.endswith("gpu.max_buffer_mib=3") and Gpu(max_buffer_mib=3).decline(op) is None


@pytest.mark.parametrize("broken", [pytest.param(each, marks=gpus.NEEDS_WEBGPU) for each in (0, 1)])
def test_either_prelude_of_a_pair_is_enough(broken, monkeypatch):
    """The first of each pair uses f16 or packed dot products, which lavapipe has."""
    choices = ["not WGSL" if number % 2 == broken else text for number, text in enumerate(languages._WGSL_CHOICES)]
    monkeypatch.setattr(languages, "_WGSL_CHOICES", choices)

    def product(c):
        c.expect(c.matmul(c.input((4, 8), I8, Quant.of(1, 5)), c.weights((8, 4), I8, Quant.of(1))))

    assert not check(product, backends=["webgpu"], fallback=False).report()["host_ops"]
