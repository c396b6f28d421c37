"""Recognizes GELU however it is bracketed, by expanding the expressions inside and outside its erf or tanh."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.matching import may_reround, number

Polynomial: TypeAlias = Mapping[tuple[int, int], float]
"""The coefficients, by the powers of `x` and of the gate."""

DEPTH = 5
TOLERANCE = 1e-5
"""Exporters write the constants with as few as six digits."""

_OUTSIDE: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_INSIDE_ERF: Polynomial = {(1, 0): math.sqrt(0.5)}
_INSIDE_TANH: Polynomial = {(1, 0): math.sqrt(2 / math.pi), (3, 0): math.sqrt(2 / math.pi) * 0.044715}


def gelu(op: nn.Mul, b: nn.Builder) -> Value | None:
    terms = list(dict.fromkeys(_terms(op.value, DEPTH - 1))) if may_reround(op.value) else []
    for gate in (term.owner for term in terms if isinstance(term.owner, nn.Erf | nn.Tanh)):
        is_erf = isinstance(gate, nn.Erf)
        for x in (term for term in terms if tensor(term) == op.tensor):
            outside, inside = (_expand(side, x, gate.value, DEPTH) for side in (op.value, gate.x))
            if _is_close(outside, _OUTSIDE) and _is_close(inside, _INSIDE_ERF if is_erf else _INSIDE_TANH):
                return b.emit(nn.Gelu(x, "erf" if is_erf else "tanh"))
    return None


def _terms(value: Value, depth: int) -> Iterator[Value]:
    if depth and isinstance(value.owner, nn.Add | nn.Mul | nn.Div):
        for operand in value.owner.operands:
            yield operand
            yield from _terms(operand, depth - 1)


def _expand(value: Value, x: Value, gate: Value, depth: int) -> Polynomial | None:
    if value is x or value is gate:
        return {(1, 0) if value is x else (0, 1): 1.0}
    if (constant := number(value)) is not None:
        return {(0, 0): constant}
    if not depth or not isinstance(op := value.owner, nn.Add | nn.Mul | nn.Div):
        return None
    if isinstance(op, nn.Div):
        right: Polynomial | None = {(0, 0): 1 / divisor} if (divisor := number(op.y)) else None
    else:
        right = _expand(op.y, x, gate, depth - 1)
    if right is None or (left := _expand(op.x, x, gate, depth - 1)) is None:
        return None
    if isinstance(op, nn.Add):
        return {powers: left.get(powers, 0) + right.get(powers, 0) for powers in {*left, *right}}
    product: dict[tuple[int, int], float] = defaultdict(float)
    for (a, b), first in left.items():
        for (c, d), second in right.items():
            product[a + c, b + d] += first * second
    return product


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[powers], wanted[powers], rel_tol=TOLERANCE) for powers in wanted)
