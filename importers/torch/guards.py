"""An exported graph holds only for the sizes that export assumed. Those are checked here, by reading, never running."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from intarsia.dialects import dims
from intarsia.dialects.types import Tensor
from intarsia.importers.torch.archive import Program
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


def check(program: Program, inputs: Mapping[str, Tensor]) -> None:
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


def _with_plain_names(guard: str) -> str:
    """`L['pair'][0].size()[1]` becomes `pair_0_axis1`, after the input that export calls `pair_0`."""
    return re.sub(
        r"L((?:\[[^]]+\])+)\.size\(\)\[(\d+)\]",
        lambda match: "_".join([*re.findall(r"\w+", match[1].lower()), f"axis{match[2]}"]),
        guard,
    )


def _trials(inputs: Mapping[str, Tensor]) -> Iterator[dict[str, int]]:
    """The sizes at each value of the symbols, or at both ends of their ranges if that is too many.

    Export assumes that no size is 0 or 1, and PyTorch then runs the graph at those sizes all the same.
    """
    sizes = {f"{name}_axis{axis}": size for name, of in inputs.items() for axis, size in enumerate(of.shape)}
    symbols = sorted({symbol for size in sizes.values() for symbol in dims.symbols(size)}, key=repr)
    each = max(int(_TRIALS ** (1 / max(len(symbols), 1))) // 2, 1)
    spans = [range(symbol.low, symbol.high + 1) for symbol in symbols]
    for values in itertools.product(*(sorted({*span[:each], *span[-each:]}) for span in spans)):
        concrete = {name: dims.upper(dims.substitute(size, dict(zip(symbols, values)))) for name, size in sizes.items()}
        yield {name: size for name, size in concrete.items() if size > 1}


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> Any:
    """None for what is not about sizes."""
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
            function = min if name == "min" else max
        case _:
            return None
    values = [_value(operand, sizes) for operand in operands]
    return None if function is None or None in values else function(*values)
