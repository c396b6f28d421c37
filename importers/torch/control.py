"""Control flow, checks, and arithmetic on sizes"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require
from intarsia.dialects.nn import Operand
from intarsia.dialects.types import BOOL, F64, I64
from intarsia.importers.common import arithmetic, loops
from intarsia.importers.rules import Rule, Rules
from intarsia.importers.torch import elementwise
from intarsia.importers.torch.archive import SavedGraph
from intarsia.importers.torch.node import Node

NAMESPACES = ("higher_order.", "_operator.", "torch.", "math.", "intarsia.", "torchao.", "quantized_decomposed.")

RULES = Rules()


def _results(b: Node, body: SavedGraph, operands: Any) -> Values:
    frame = b.run(body, operands)
    return tuple(frame.place(name).read() for name in body.outputs)


@RULES("higher_order.cond")
def cond(b: Node, condition: Operand, then: SavedGraph, otherwise: SavedGraph, operands: Any = ()) -> Values:
    condition = b.typed(condition, BOOL)
    if (fixed := nn.constant_of(condition)) is not None:
        return _results(b, then if fixed.item() else otherwise, operands)
    with loops.nested(b) as first, loops.nested(b) as second:
        branches = [
            loops.close(inner, _results(inner, body, operands)) for inner, body in ((first, then), (second, otherwise))
        ]
    return b.insert(nn.If(condition, *branches))


@RULES("higher_order.while_loop")
def while_loop(b: Node, condition: SavedGraph, body: SavedGraph, carried: Any, captured: Any = ()) -> Values:
    def step(b: Node, _: Value, carried: Values) -> loops.IterationResult:
        following = _results(b, body, (*carried, *captured))
        return loops.IterationResult(following, (), *_results(b, condition, (*following, *captured)))

    start = [item if isinstance(item, Value) else b.constant(item) for item in carried]
    (proceed,) = _results(b, condition, (*start, *captured))
    return loops.loop(b, np.iinfo(I64).max, start, step, proceed=proceed)[1]


@RULES("_assert_scalar", "_assert_async")
def assert_(b: Node, holds: Operand, assert_msg: str = "") -> Values:
    fails = b.apply(nn.Not, b.typed(holds, BOOL))
    if (fixed := nn.constant_of(fails)) is None:
        loops.fail_if(b, fails, f"A check of the model failed at node '{b.source}': {assert_msg}")
    require(fixed is None or not fixed.any(), assert_msg or "its check fails")
    return ()


@RULES("_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range")
def hint(b: Node, x: Any, size: Any = None, stride: Any = None, min: Any = None, max: Any = None) -> Values:
    return ()


def _on_numbers(function: Callable[..., Value]) -> Rule:
    def rule(b: Node, *numbers: Operand) -> Value:
        dtype = {"f": F64, "b": BOOL}.get(elementwise.promoted(*numbers).kind, I64)
        return function(b, *(b.typed(number, dtype) for number in numbers))

    return rule


def _primitive(kind: type[nn.Arithmetic]) -> Callable[..., Value]:
    return lambda b, *numbers: b.apply(kind, *numbers)


_PRIMITIVES: Mapping[str, type[nn.Arithmetic]] = {
    **{f"_operator.{kind.__name__.lower()}": kind for kind in (nn.Add, nn.Sub, nn.Mul, nn.Neg, nn.Pow)},
    "_operator.and_": nn.And,
    "_operator.or_": nn.Or,
    "torch.sym_not": nn.Not,
    "torch.sym_min": nn.Min,
    "torch.sym_max": nn.Max,
}
_FUNCTIONS: Mapping[str, Callable[..., Value]] = {
    **{name: _primitive(kind) for name, kind in _PRIMITIVES.items()},
    **{f"_operator.{name}": function for name, function in elementwise.COMPARISONS.items()},
    "_operator.floordiv": arithmetic.floor_div,
    "_operator.mod": arithmetic.floor_mod,
    "_operator.truediv": lambda b, x, y: b.div(b.cast(x, F64), b.cast(y, F64)),
    "torch.sym_float": lambda b, x: b.cast(x, F64),
    "torch._sym_sqrt": lambda b, x: b.apply(nn.Sqrt, b.cast(x, F64)),
    **dict.fromkeys(("torch.sym_int", "math.trunc"), lambda b, x: b.typed(x, I64)),
    "math.floor": lambda b, x: b.typed(b.apply(nn.Floor, b.cast(x, F64)), I64),
    "math.ceil": lambda b, x: b.typed(arithmetic.ceil(b, b.cast(x, F64)), I64),
}
RULES.update({name: _on_numbers(function) for name, function in _FUNCTIONS.items()})
