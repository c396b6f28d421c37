"""Faults are planted in a pass, in a kernel and in an importer, and `verify` must name each."""

import shlex
from dataclasses import dataclass

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner
from kit.graphs import module_of

import intarsia
from intarsia.backends.portable import Portable
from intarsia.dialects import dims, nn, text
from intarsia.dialects.types import F32, I32, Tensor
from intarsia.passes.simplify import algebra
from intarsia.tools.cli import main
from intarsia.tools.verification.comparison import Reference

PORTABLE = {"backends": ["portable"]}


def network(batch=1):
    """Six layers, of which only `layer3` has a stride, and only the op `odd` is a difference."""

    def build(b, x):
        rng = np.random.default_rng(0)
        for index in range(6):
            b.source, strides = f"layer{index}", (2, 2) if index == 3 else (1, 1)
            weight = b.constant(rng.normal(0, 0.3, (4, 3, 3, 4)), F32)
            x = b.apply(nn.Tanh, b.emit(nn.Conv(x, weight, None, "nhwc", strides, before=(1, 1), after=(1, 1))))
            if index == 1:
                b.source = "odd"
                x = b.sub(1.0, x)
        return x

    return module_of(build, x=Tensor((batch, 6, 6, 4), F32))


def swapped_difference(op: nn.Sub, b: nn.Builder):
    return b.sub(op.y, op.x) if isinstance(op.x.owner, nn.Constant) else None


@dataclass(frozen=True, kw_only=True)
class Skewed(Portable):
    """Its IR is right, and its kernels pad strided convolutions on the wrong side."""

    name = "skewed"

    def serialize(self, regions, tables):
        for op in (op for region in regions for op in region.walk() if isinstance(op, nn.Conv)):
            if op.strides != (1, 1):
                op.before, op.after = (0, 0), (2, 2)
        return super().serialize(regions, tables)


def test_a_wrong_rewrite_is_named_and_reproduced(tmp_path, monkeypatch):
    text.save(network(), tmp_path / "net.mlir")
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as planted:
        planted.setattr(algebra, "RULES", (*algebra.RULES, swapped_difference))
        result = CliRunner().invoke(main, ["verify", "net.mlir", "--backends", "portable"])
        assert result.exit_code == 1
        assert "the pass 'simplify' (step 5 of the pipeline), at sub 'odd'." in result.output
        assert "A model of 1 op shows it" in result.output
        again = shlex.split(result.output.splitlines()[-1])[1:]
        assert "the pass 'simplify' (step 1" in CliRunner().invoke(main, again).output
    mended = CliRunner().invoke(main, again)
    assert (mended.exit_code, mended.output) == (0, "The artifact agrees with the unoptimized model on 1 input.\n")


@pytest.mark.parametrize("batch", [1, dims.symbol("batch", 1, 3)], ids=str)
def test_a_wrong_kernel_is_named(batch):
    verdict = intarsia.verify(network(batch), backends=[Skewed()], partitioner="priority", place={"layer1": "portable"})
    assert not verdict
    assert verdict.culprit.description == "conv 'layer3' on the backend 'skewed'"
    assert [op.kind for op in verdict.culprit.excerpt.ops] == ["conv"]


SOURCE = """<ir_version: 10, opset_import: ["" : 17]>
main (float[n,3] x, float[3] y) => (float[n,3] z) { product = Mul(x, y)  z = Sigmoid(product) }"""


def test_the_source_framework_is_asked(monkeypatch):
    model = onnx.parser.parse_model(SOURCE)
    verdict = intarsia.verify(model, {"y": np.ones(3, F32)}, dims={"n": "1..4"}, **PORTABLE)
    assert verdict
    assert verdict.findings == (
        "The artifact agrees with the unoptimized model on 2 inputs.",
        "ONNX Runtime agrees too.",
    )

    monkeypatch.setattr(nn.Builder, "align", lambda self, *values: (values[0],) * len(values))
    verdict = intarsia.verify(model, dims={"n": 2}, **PORTABLE)
    assert not verdict
    assert "first changes in the import of the model" in str(verdict)


def test_given_inputs_and_artifacts_are_checked(tmp_path):
    model = onnx.parser.parse_model(SOURCE)
    with pytest.raises(intarsia.Error, match="float32"):
        intarsia.verify(model, {"y": np.ones(3, I32)}, dims={"n": 2}, **PORTABLE)
    other = onnx.parser.parse_model(SOURCE.replace("Sigmoid", "Tanh"))
    intarsia.compile(other, dims={"n": 2}, **PORTABLE).save(tmp_path / "other.inta")
    verdict = intarsia.verify(model, artifact=tmp_path / "other.inta", dims={"n": 2}, **PORTABLE)
    assert "an artifact that was made from another model" in verdict.culprit.description


def test_made_up_inputs_that_the_model_refuses():
    module = module_of(lambda b, i: b.gather(b.constant([1.0, 2.0]), b.sub(i, 10)), i=Tensor((2,), I32))
    with pytest.raises(intarsia.Error, match="fails on made-up values of 'i'"):
        intarsia.verify(module, **PORTABLE)
    assert intarsia.verify(module, {"i": np.array([10, 11], I32)}, **PORTABLE)


def reference(build, x):
    return Reference(module_of(build, x=Tensor(x.shape, x.dtype)).body.block.first_op, {"x": x}, 5e-4)


def test_what_counts_as_a_difference():
    x = np.array([1000, 1, np.nan, -np.inf], F32)
    floats = reference(lambda b, x: x, x)
    assert not floats.differences({"y0": x + F32.type(0.4)})
    for wrong in ([1000, 2, np.nan, -np.inf], [1000, 1, 0, -np.inf], [1000, 1, np.nan, np.inf], [1000]):
        assert floats.differences({"y0": np.array(wrong, F32)})
    large = np.array([2**62], np.int64)
    assert reference(lambda b, x: x, large).differences({"y0": large + 1})


def test_a_step_that_the_last_bit_decides_is_no_difference():
    def build(b, x):
        return b.cast(b.mul(b.apply(nn.Exp, x), 100), I32)

    on_edges = reference(build, np.log(np.arange(1, 33, dtype=F32)))
    assert not on_edges.differences({"y0": on_edges.outputs["y0"] - 1})
    assert on_edges.differences({"y0": on_edges.outputs["y0"] - 3})
    between = reference(build, np.log(np.arange(1, 33, dtype=F32) + F32.type(0.005)))
    assert between.differences({"y0": between.outputs["y0"] - 1})
