"""Checks the conditions on sizes that export assumed. They are parsed and interpreted, never run as Python."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

from intarsia.dialects import dims
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import Tensor
from intarsia.importers.guarding import Assumption, distance
from intarsia.importers.torch.archive import SavedProgram
from intarsia.support.errors import OptionError

_TRIALS = 4096
_OPERATORS: Mapping[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ON_FORMULAS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)
_SHORTFALLS: Mapping[type[ast.AST], Callable[[Dim, Dim], Dim]] = {
    ast.Eq: distance,
    ast.NotEq: lambda a, b: 1 - distance(a, b),
    ast.Lt: lambda a, b: a - b + 1,
    ast.LtE: lambda a, b: a - b,
    ast.Gt: lambda a, b: b - a + 1,
    ast.GtE: lambda a, b: b - a,
}


def check(program: SavedProgram, inputs: Mapping[str, Tensor]) -> list[Assumption]:
    """Refuses the shapes that export ruled out. Gives the conditions that must wait for a run's sizes."""
    for name, of in inputs.items():
        declared = meta.sizes if (meta := program.body.tensors.get(name)) else ()
        for axis, (symbol, size) in enumerate(zip(declared, of.shape)):
            low, high = program.ranges.get(str(symbol), (None, None))
            if (low and low > 2 and dims.lower(size) < low) or (high is not None and dims.upper(size) > high):
                raise OptionError(
                    f"Dimension {axis} of input '{name}' was exported for sizes {low}..{high or ''}. "
                    "Keep to those, or export it with a wider torch.export.Dim."
                )
    guards = {guard: ast.parse(_with_plain_names(guard), mode="eval").body for guard in program.guards}
    formulas = {guard: _shortfall(tree, _sizes(inputs)) for guard, tree in guards.items()}
    varying = {guard: formula for guard, formula in formulas.items() if isinstance(formula, dims.Expr)}
    guards = {guard: tree for guard, tree in guards.items() if guard not in varying}
    for sizes in _trials(inputs) if guards else ():
        for guard, tree in guards.items():
            if _value(tree, sizes) is False:
                broken = ", ".join(
                    f"{name} is {size}" for name, size in sizes.items() if name in _with_plain_names(guard)
                )
                raise OptionError(
                    f"The model was exported on the condition {guard}, which fails when {broken}. "
                    "Give shapes that meet it, or export the model for these."
                )
    return [Assumption(formula, "a condition that export assumed fails") for formula in varying.values()]


def _sizes(inputs: Mapping[str, Tensor]) -> dict[str, Dim]:
    return {f"{name}_axis{axis}": size for name, of in inputs.items() for axis, size in enumerate(of.shape)}


def _shortfall(tree: ast.expr, sizes: Mapping[str, Dim]) -> Dim | None:
    """Returns a formula that is positive where a condition fails, or None. Sizes 0 and 1 pass, as in `_trials`."""
    match tree:
        case ast.BoolOp(op=junction, values=operands):
            parts = [part for operand in operands if (part := _shortfall(operand, sizes)) is not None]
            worst = dims.maximum if isinstance(junction, ast.And) else dims.minimum
            return reduce(worst, parts) if len(parts) == len(operands) else None
        case ast.Compare(left, [kind], [right]) if type(kind) in _SHORTFALLS:
            a, b = _value(left, sizes), _value(right, sizes)
            if isinstance(a, int | dims.Expr) and isinstance(b, int | dims.Expr):
                read = [
                    sizes[node.id] - 1 for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in sizes
                ]
                return reduce(dims.minimum, [n for n in read if dims.lower(n) <= 0], _SHORTFALLS[type(kind)](a, b))
    return None


def _with_plain_names(guard: str) -> str:
    """`L['pair'][0].size()[1]` becomes `pair_0_axis1`, after the input that export calls `pair_0`."""
    return re.sub(
        r"L((?:\[[^]]+\])+)\.size\(\)\[(\d+)\]",
        lambda match: "_".join([*re.findall(r"\w+", match[1].lower()), f"axis{match[2]}"]),
        guard,
    )


def _trials(inputs: Mapping[str, Tensor]) -> Iterator[dict[str, int]]:
    """Yields the sizes at each value of the symbols, or near both ends of their ranges if that is too many.

    Export assumes that no size is 0 or 1, and PyTorch then runs the graph at those sizes all the same.
    """
    sizes = _sizes(inputs)
    symbols = sorted({symbol for size in sizes.values() for symbol in dims.symbols(size)}, key=repr)
    each = max(int(_TRIALS ** (1 / max(len(symbols), 1))) // 2, 1)
    spans = [range(symbol.low, symbol.high + 1) for symbol in symbols]
    for values in itertools.product(*(sorted({*span[:each], *span[-each:]}) for span in spans)):
        concrete = {name: dims.upper(dims.substitute(size, dict(zip(symbols, values)))) for name, size in sizes.items()}
        yield {name: size for name, size in concrete.items() if size > 1}


def _value(tree: ast.expr, sizes: Mapping[str, Dim]) -> Any:
    """Evaluates an expression of sizes. Returns None if it involves anything else."""
    function: Callable[..., Any] | None
    match tree:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name):
            return sizes.get(name)
        case ast.UnaryOp(op=ast.USub() | ast.Not() as sign, operand=operand):
            function, operands = operator.neg if isinstance(sign, ast.USub) else operator.not_, [operand]
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            function, operands = _OPERATORS.get(type(kind)), [left, right]
        case ast.BoolOp(op=junction, values=operands):
            function = min if isinstance(junction, ast.And) else max
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=operands):
            function = partial(_folded, dims.FUNCTIONS[name])
        case _:
            return None
    values = [_value(operand, sizes) for operand in operands]
    if function is None or None in values:
        return None
    is_formula = any(isinstance(value, dims.Expr) for value in values)
    if is_formula and ((function not in _ON_FORMULAS and not isinstance(tree, ast.Call)) or float in map(type, values)):
        return None
    return function(*values)


def _folded(function: Callable[[Dim, Dim], Dim], *values: Dim) -> Dim:
    return reduce(function, values)
