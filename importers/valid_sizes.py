"""Finds which sizes pass a model's guards by trying them all, and says so in words."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.dims import Dim, Symbol
from intarsia.dialects.types import Array

_TRIALS = 1 << 21
"""The most combinations of sizes that one formula is tried at."""
_LISTED = 8
_LONGEST_CYCLE = 256
"""A pattern is looked for only if it repeats after at most so many valid sizes."""
_FUNCTIONS: Mapping[dims.Function, Callable[[Any, Any], Any]] = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass
class ValidSizes:
    """The values of each symbol that no guard so far refuses."""

    narrowed: dict[Symbol, Array] = field(default_factory=dict)

    def copy(self) -> ValidSizes:
        return ValidSizes(dict(self.narrowed))

    def of(self, symbol: Symbol) -> Array:
        return self.narrowed[symbol] if symbol in self.narrowed else np.arange(symbol.low, _last_tried(symbol) + 1)

    def impose(self, shortfall: Dim) -> Literal["always", "never", "each", "together"]:
        """Drops the values at which `shortfall` is positive, and returns when the condition holds.

        "each" means that it restricts each symbol independently, and "together" that it relates them.
        """
        if dims.upper(shortfall) <= 0:
            return "always"
        symbols, passes, is_whole = self._table(shortfall)
        if not is_whole and (len(symbols) > 1 or passes.all() or not passes.any()):
            return "together"
        if passes.all() or not passes.any():
            return "always" if passes.all() else "never"
        everywhere = set(range(len(symbols)))
        kept = [passes.any(tuple(everywhere - {axis})) for axis in range(len(symbols))]
        self.narrowed |= {symbol: self.of(symbol)[mask] for symbol, mask in zip(symbols, kept) if not mask.all()}
        return "each" if passes.sum() == math.prod(mask.sum() for mask in kept) else "together"

    def rule(self, symbol: Symbol) -> str:
        """Describes a symbol's valid sizes, as in "h must be a multiple of 32"."""
        return f"{symbol.name} must be {_pattern(self.of(symbol), symbol)}"

    def relation(self, shortfall: Dim) -> str:
        """Says what a guard on several symbols asks of them, exactly if that is simple and otherwise by example."""
        symbols, passes, _ = self._table(shortfall)
        names = " and ".join(symbol.name for symbol in symbols)
        axes = np.nonzero(passes)
        points = [self.of(symbol)[indices] for symbol, indices in zip(symbols, axes)]
        if len(symbols) == 2 and len(points[0]) > 1:
            (first, second), gaps = symbols, points[0] - points[1]
            grid = np.subtract.outer(*(self.of(symbol)[:size] for symbol, size in zip(symbols, passes.shape)))
            for words, gap, test in (
                ("equal", gaps[0], np.equal),
                ("be at least", gaps.min(), np.greater_equal),
                ("be at most", gaps.max(), np.less_equal),
            ):
                if (test(grid, gap) == passes).all():
                    return f"{first.name} must {words} {dims.of(second) + int(gap)}"
        if passes.all() or not passes.any():
            return f"it needs other values of {names}"
        picks = dict.fromkeys(len(points[0]) * part // 4 for part in (1, 2, 3))
        examples = (" ".join(f"{s.name}={values[pick]}" for s, values in zip(symbols, points)) for pick in picks)
        return f"{names} must fit together, as with {' or '.join(examples)}"

    def _table(self, shortfall: Dim) -> tuple[list[Symbol], Array, bool]:
        """Returns the symbols, a table of the combinations of values that pass, and whether it is complete."""
        symbols = sorted(dims.symbols(shortfall), key=repr)
        columns = [self.of(symbol) for symbol in symbols]
        is_whole = all(symbol.high == _last_tried(symbol) for symbol in symbols)
        if math.prod(map(len, columns)) > _TRIALS:
            columns, is_whole = [column[: int(_TRIALS ** (1 / len(symbols)))] for column in columns], False
        with np.errstate(divide="ignore"):
            values = _evaluate(shortfall, dict(zip(symbols, np.ix_(*columns))))
        return symbols, np.broadcast_to(values <= 0, tuple(map(len, columns))), is_whole


def _last_tried(symbol: Symbol) -> int:
    return min(symbol.high, symbol.low + _TRIALS - 1)


def _evaluate(dim: Dim, grid: Mapping[Symbol, Array]) -> Any:
    def value(atom: dims.Atom) -> Any:
        if isinstance(atom, Symbol):
            return grid[atom]
        return _FUNCTIONS[atom.function](_evaluate(atom.left, grid), _evaluate(atom.right, grid))

    return sum(math.prod(map(value, monomial), start=coefficient) for monomial, coefficient in dims.terms(dim))


def _pattern(values: Array, symbol: Symbol) -> str:
    first, last = int(values[0]), int(values[-1])
    if first == last:
        return str(first)
    breaks = np.flatnonzero(np.diff(values) > 1)
    starts, ends = values[np.r_[0, breaks + 1]], values[np.r_[breaks, -1]]
    everything = np.arange(symbol.low, _last_tried(symbol) + 1)
    if not breaks.size:
        return " and ".join(_limits(everything, first, last))
    for period in (values[1 : max(len(values) // 2, 1) + 1] - first)[:_LONGEST_CYCLE].tolist():
        remainders = np.unique(values[values < first + period] % period).tolist()
        if 0 < len(remainders) < period and np.array_equal(
            values[len(remainders) :], values[: -len(remainders)] + period
        ):
            members = everything[np.isin(everything % period, remainders)]
            if np.array_equal(members[(first <= members) & (members <= last)], values):
                return ", and ".join([_multiples(period, remainders), *_limits(members, first, last)])
    runs = [f"{a}" if a == b else f"{a} to {b}" for a, b in zip(starts[:_LISTED], ends[:_LISTED])]
    return f"one of {', '.join(runs)}{' and so on' * (len(starts) > _LISTED)}"


def _limits(members: Array, first: int, last: int) -> list[str]:
    return [f"at least {first}"] * bool(members[0] < first) + [f"at most {last}"] * bool(members[-1] > last)


def _multiples(period: int, remainders: list[int]) -> str:
    """Describes the numbers that leave one of these remainders."""
    multiple, slack = f"a multiple of {period}", len(remainders) - 1
    if remainders == [0]:
        return multiple
    for words, run in (("more", range(1, slack + 1)), ("less", range(period - slack, period))):
        if remainders == [0, *run]:
            return f"{multiple}, or {'up to ' * (slack > 1)}{slack} {words}"
    if slack > 2 and remainders[-1] - remainders[0] == slack:
        return f"from {remainders[0]} to {remainders[-1]} more than {multiple}"
    others = sorted(set(range(period)) - set(remainders))
    if min(slack, len(others)) > 2 and others[-1] - others[0] == len(others) - 1:
        return f"from {period - others[-1] - 1} less to {others[0] - 1} more than {multiple}"
    if len(others) < len(remainders):
        return f"anything but {_multiples(period, others)}"
    *some, final = map(str, remainders if slack < _LISTED else [*remainders[:_LISTED], "certain other amounts"])
    return f"{', '.join(some)}{' or ' * bool(some)}{final} more than {multiple}"
