"""Represents a dimension as a number, or as a polynomial in bounded symbols.

Arithmetic keeps one canonical form, so equal sizes compare equal, and gives a plain `int` wherever it can. The loop
generator writes its indices in the same terms, with a symbol for each loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias, overload

Function: TypeAlias = Literal["floordiv", "mod", "min", "max"]

_BOUND_STEPS = 5
"""Bounding one sum expands at most this many calls, since each may double the work."""


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Application:
    function: Function
    left: Dim
    right: Dim

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """The text by which terms are sorted and hashed. It is cached, since both are frequent."""
        return f"Call(function={self.function!r}, left={self.left!r}, right={self.right!r})"


Atom: TypeAlias = Symbol | Application
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Expr:
    """A sum of products that is not a constant. `<` is left undefined: ask `at_most`."""

    terms: tuple[tuple[Monomial, int], ...]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Expr and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return self if type(other) is int and not other else _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return _multiply(self, other)
        factor = int(other)
        return self if factor == 1 else factor and _scale(self, factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divmod(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divmod(other, self)[1]

    def __str__(self) -> str:
        """Formats the formula for people. One that is too involved to read at a glance is shown as its range."""
        calls = [atom for atom in atoms(self) if isinstance(atom, Application)]
        if len(calls) > 1:
            return f"{lower(self)}..{upper(self)}"
        return render(self, lambda symbol: symbol.name)

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return _bound(self, -1, _BOUND_STEPS), _bound(self, 1, _BOUND_STEPS)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str, low: int, high: int) -> Dim:
    return low if low == high else of(Symbol(name, low, high))


@lru_cache(1 << 14)
def of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), int(dim)),)


def lower(dim: Dim) -> int:
    return dim.bounds[0] if isinstance(dim, Expr) else dim


def upper(dim: Dim) -> int:
    return dim.bounds[1] if isinstance(dim, Expr) else dim


def at_most(a: Dim, b: Dim) -> bool:
    """Checks whether `a <= b` provably holds for every value of the symbols."""
    return _bound(a - b, 1, _BOUND_STEPS) <= 0 or _is_bounded_by(a, "min", b) or _is_bounded_by(b, "max", a)


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _extreme("max", a, b)


def remainder(a: Dim, b: Dim) -> Dim:
    """Returns `a % b` in terms of the quotient, so that `n + remainder(-n, 8)` simplifies to a multiple of 8."""
    return a - b * (a // b) if isinstance(b, int) else a % b


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


FUNCTIONS: Mapping[Function, Callable[[Dim, Dim], Dim]] = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "min": minimum,
    "max": maximum,
}


def atoms(dim: Dim) -> Iterator[Atom]:
    """Yields every symbol and call in a formula, at any depth, as often as it occurs."""
    for monomial, _ in terms(dim):
        for atom in monomial:
            yield atom
            if isinstance(atom, Application):
                yield from atoms(atom.left)
                yield from atoms(atom.right)


@lru_cache(1 << 14)
def symbols(dim: Dim) -> frozenset[Symbol]:
    return frozenset(atom for atom in atoms(dim) if isinstance(atom, Symbol))


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    def value(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(atom, of(atom))
        return FUNCTIONS[atom.function](substitute(atom.left, values), substitute(atom.right, values))

    return sum(coefficient * product(map(value, monomial)) for monomial, coefficient in terms(dim))


def render(
    dim: Dim,
    name: Callable[[Symbol], str],
    call: Callable[[Application, str, str], str] = lambda call, left, right: f"{call.function}({left}, {right})",
) -> str:
    """Returns infix text, in which `name` spells each symbol and `call` each function."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name(atom)
        return call(atom, render(atom.left, name, call), render(atom.right, name, call))

    text = ""
    for monomial, coefficient in terms(dim):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + [*map(factor, monomial)]
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + " * ".join(factors)
    return text


@lru_cache(1 << 14)
def _order(monomial: Monomial) -> str:
    return repr(monomial)


@lru_cache(1 << 15)
def _add(x: Expr, y: Dim) -> Dim:
    return _polynomial((*x.terms, *terms(y)))


@lru_cache(1 << 15)
def _scale(x: Expr, factor: int) -> Expr:
    return Expr(tuple([(monomial, coefficient * factor) for monomial, coefficient in x.terms]))


@lru_cache(1 << 14)
def _multiply(x: Expr, y: Expr) -> Dim:
    return _polynomial(
        (tuple(sorted(m + n, key=repr)) if m and n else m + n, a * b) for m, a in x.terms for n, b in y.terms
    )


def _polynomial(addends: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in addends:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    constant = sums.pop((), 0)
    varying = sorted((term for term in sums.items() if term[1]), key=lambda term: _order(term[0]))
    if not varying:
        return constant
    return Expr((*varying, ((), constant)) if constant else tuple(varying))


def _split(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Returns a quotient and a rest with `a == quotient * b + rest`, by taking out the terms that `b` divides."""
    divisor, scale = max(terms(b), key=lambda term: len(term[0]))
    multiples = []
    for monomial, coefficient in terms(a):
        if (not monomial or coefficient % scale == 0) and all(monomial.count(x) >= divisor.count(x) for x in divisor):
            others = list(monomial)
            for atom in divisor:
                others.remove(atom)
            multiples.append((tuple(others), coefficient // scale))
    quotient = _polynomial(multiples)
    return quotient, a - quotient * b


@lru_cache(1 << 14)
def _divmod(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if isinstance(a, int) and isinstance(b, int):
        return divmod(a, b)
    quotient, rest = _split(a, b)
    if rest == 0 or (at_most(0, rest) and at_most(rest, b - 1)):
        return quotient, rest
    if isinstance(b, Expr) or b < 0:
        return of(Application("floordiv", a, b)), of(Application("mod", a, b))
    if (whole := lower(rest) // b) == upper(rest) // b:
        return quotient + whole, rest - whole * b
    for factor in sorted({math.gcd(b, coefficient) for _, coefficient in terms(rest)} - {1, b}, reverse=True):
        coarse, fine = _split(rest, factor)
        if lower(fine) >= 0 and upper(fine) < factor:
            whole_part, remainder = _divmod(coarse, b // factor)
            return quotient + whole_part, remainder * factor + fine
    return quotient + _quotient(rest, b), of(Application("mod", rest, b))


def _quotient(a: Dim, b: int) -> Dim:
    """Returns `a // b` once no term divides out. Nested divisions merge into one, even through `min` and `max`."""
    if all(coefficient < 0 for monomial, coefficient in terms(a) if monomial):
        return -((b - 1 - a) // b)
    match _lone_call(a):
        case Application("floordiv", inner, int(divisor)), 1, offset if divisor > 0:
            return (inner + offset * divisor) // (divisor * b)
        case Application("min" | "max" as function, inner, int(limit)), scale, offset if scale > 0:
            return FUNCTIONS[function]((scale * inner + offset) // b, (scale * limit + offset) // b)
    return of(Application("floordiv", a, b))


def _extreme(function: Function, a: Dim, b: Dim) -> Dim:
    """Returns `min` or `max` when neither side always wins. Two nested limits merge into the tighter one."""
    a, b = sorted((a, b), key=lambda dim: (isinstance(dim, int), repr(dim)))
    match _lone_call(a), b:
        case (Application(kind, inner, int(limit)), scale, offset), int() if kind in ("min", "max"):
            if (kind == function) == (scale > 0):
                return FUNCTIONS[function](scale * inner + offset, FUNCTIONS[function](scale * limit + offset, b))
    return of(Application(function, *sorted((a, b), key=repr)))


def _lone_call(dim: Dim) -> tuple[Application, int, int] | None:
    """Takes `scale * call + offset` apart. A number in a `min` or `max` comes second."""
    match terms(dim):
        case (((Application() as call,), scale), *others) if not any(monomial for monomial, _ in others):
            if call.function in ("min", "max") and isinstance(call.left, int):
                call = Application(call.function, call.right, call.left)
            return call, scale, sum(offset for _, offset in others)
    return None


def _is_bounded_by(dim: Dim, function: Function, bound: Dim) -> bool:
    match terms(dim):
        case (((Application() as call,), 1),):
            return call.function == function and bound in (call.left, call.right)
    return False


@lru_cache(1 << 16)
def _bound(dim: Dim, sign: int, steps: int) -> int:
    """Returns an upper bound if `sign` is 1, and a lower bound if it is -1.

    Bounding each term alone is loose where terms share a symbol, as in `n - min(n, 3)` or `n - 8 * (n // 8)`. So the
    largest such call is expanded: a `min` or `max` into its two cases, and a quotient into a fraction.
    """
    if not isinstance(dim, Expr):
        return dim
    tighter, looser = (min, max) if sign > 0 else (max, min)
    plain = sum(looser(_term_bounds(*term)) for term in dim.terms)
    if not steps or (found := _shared_call(dim)) is None:
        return plain
    call, scale = found
    others = dim - scale * of(call)
    if isinstance(divisor := call.right, int) and call.function == "floordiv":
        dividend = call.left if scale * sign > 0 else call.left - (divisor - 1)
        scaled = _bound(divisor * others + scale * dividend, sign, steps - 1)
        return tighter(plain, scaled // divisor if sign > 0 else ceil_div(scaled, divisor))
    cases = [_bound(others + scale * side, sign, steps - 1) for side in (call.left, call.right)]
    return tighter(plain, max(cases) if (call.function == "max") == (scale > 0) else min(cases))


def _shared_call(dim: Expr) -> tuple[Application, int] | None:
    """Returns the largest call that `_bound` can expand and that shares a symbol with another term, with its factor."""
    calls = [
        (call, scale)
        for monomial, scale in dim.terms
        if len(monomial) == 1 and isinstance(call := monomial[0], Application) and call.function != "mod"
        if call.function != "floordiv" or (isinstance(call.right, int) and call.right > 0)
    ]
    for call, scale in sorted(calls, key=lambda pair: -len(repr(pair[0]))):
        if symbols(of(call)) & symbols(Expr(tuple(term for term in dim.terms if term[0] != (call,)))):
            return call, scale
    return None


def _term_bounds(monomial: Monomial, coefficient: int) -> tuple[int, int]:
    span = (coefficient, coefficient)
    for atom in monomial:
        products = [a * b for a in span for b in _atom_bounds(atom)]
        span = (min(products), max(products))
    return span


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    a, b, c, d = lower(atom.left), upper(atom.left), lower(atom.right), upper(atom.right)
    match atom.function:
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "mod":
            return min(c + 1, 0), max(d - 1, 0)
    divisors = [divisor for divisor in (c, -1, 1, d) if divisor and c <= divisor <= d]
    quotients = [dividend // divisor for dividend in (a, b) for divisor in divisors]
    return min(quotients), max(quotients)
