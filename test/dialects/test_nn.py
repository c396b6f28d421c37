"""The text of the `nn` dialect."""

from pathlib import Path

import numpy as np
from kit import sweeps
from kit.graphs import module_of
from kit.numerics import build

from intarsia.dialects import nn, text
from intarsia.dialects.base import Op
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Payload, Quant, Tensor

EVERY_OP = Path(__file__).parents[1] / "lit/dialects/nn.mlir"


def with_tables():
    """The ops whose parameters are too large to stand in the text."""
    of = Tensor((2, 40), I8, Quant.of(1 / 256, -128))
    return module_of(lambda b, x: integer.softmax(b, integer.table(b, x, of, np.tanh), of), x=of)


def parameters(op):
    fields = op.fields if isinstance(op, Op) else {}
    values = {name: getattr(op, name) for name, field in fields.items() if field.role == "parameter"}
    return {name: each.array.tobytes() if isinstance(each, Payload) else repr(each) for name, each in values.items()}


def test_every_op_round_trips():
    module = text.load(EVERY_OP)
    assert {type(op) for op in (*module.walk(), *with_tables().walk())} >= set(nn.DIALECT.operations)
    printed = text.to_text(module)
    assert text.to_text(text.from_text(printed)) == printed


def test_every_parameter_round_trips():
    """Each is set somewhere, since one that kept its default would survive a printer that dropped it."""
    kinds = [kind for kind in nn.DIALECT.operations if issubclass(kind, nn.NnOp)]
    unset = {(kind, name) for kind in kinds for name, field in kind.fields.items() if field.role == "parameter"}
    suites = (sweeps.movement, sweeps.convolutions, sweeps.images, sweeps.integer_images, sweeps.reductions)
    for module in (text.load(EVERY_OP), with_tables(), *(build(suite)[1] for suite in suites)):
        parsed = text.from_text(text.to_text(module, payloads := {}), payloads=payloads)
        for before, after in zip(module.walk(), parsed.walk(), strict=True):
            assert parameters(after) == parameters(before)
            unset -= {(type(before), n) for n in parameters(before) if getattr(before, n) != before.fields[n].default}
    assert ", ".join(sorted(f"{kind.name} {name}" for kind, name in unset)) == "", "Set these in nn.mlir."


def test_large_constants_go_beside_the_text(tmp_path):
    text.save(module := with_tables(), tmp_path / "model.mlir")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.mlir", "model.mlir.npz"]
    inputs = {"x": np.arange(-40, 40, dtype=I8).reshape(2, 40)}
    before, after = (
        evaluate(m.body.block.first_op, inputs)["y0"] for m in (module, text.load(tmp_path / "model.mlir"))
    )
    np.testing.assert_array_equal(after, before)
