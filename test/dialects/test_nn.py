"""The text of the `nn` dialect."""

from pathlib import Path

import numpy as np
from kit.graphs import module_of

from intarsia.dialects import nn, text
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Quant, Tensor


def with_tables():
    """The ops whose parameters are too large to stand in the text."""
    of = Tensor((2, 40), I8, Quant.of(1 / 256, -128))
    return module_of(lambda b, x: integer.softmax(b, integer.table(b, x, of, np.tanh), of), x=of)


def test_every_op_round_trips():
    module = text.load(Path(__file__).parents[1] / "lit/dialects/nn.mlir")
    assert {type(op) for op in (*module.walk(), *with_tables().walk())} >= set(nn.DIALECT.operations)
    printed = text.to_text(module)
    assert text.to_text(text.from_text(printed)) == printed


def test_large_constants_go_beside_the_text(tmp_path):
    text.save(module := with_tables(), tmp_path / "model.mlir")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.mlir", "model.mlir.npz"]
    inputs = {"x": np.arange(-40, 40, dtype=I8).reshape(2, 40)}
    before, after = (
        evaluate(m.body.block.first_op, inputs)["y0"] for m in (module, text.load(tmp_path / "model.mlir"))
    )
    np.testing.assert_array_equal(after, before)
