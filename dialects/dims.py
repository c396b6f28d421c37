"""Dimensions: numbers, or polynomials in bounded symbols.

Arithmetic keeps one canonical form, so equal sizes compare equal, and gives a plain `int` wherever it can.
The loop generator writes its indices in the same terms, with a symbol for each loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, overload

Function: TypeAlias = Literal["floordiv", "mod", "min", "max"]


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Call:
    function: Function
    left: Dim
    right: Dim


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Expr:
    """A sum of products that is not a constant. `<` is left undefined: ask `at_most`."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _polynomial((*self.terms, *terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        return _polynomial((tuple(sorted(m + n, key=repr)), a * b) for m, a in self.terms for n, b in terms(other))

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
        return render(self, lambda symbol: symbol.name)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms:
            span = (coefficient, coefficient)
            for atom in monomial:
                products = [a * b for a in span for b in _atom_bounds(atom)]
                span = (min(products), max(products))
            low, high = low + span[0], high + span[1]
        return low, high


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str, low: int, high: int) -> Dim:
    return low if low == high else of(Symbol(name, low, high))


def of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), int(dim)),)


def lower(dim: Dim) -> int:
    return dim.bounds[0] if isinstance(dim, Expr) else dim


def upper(dim: Dim) -> int:
    return dim.bounds[1] if isinstance(dim, Expr) else dim


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is sure to hold, whatever the symbols are."""
    return upper(a - b) <= 0 or _is_bounded_by(a, "min", b) or _is_bounded_by(b, "max", a)


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else of(Call("min", *sorted((a, b), key=repr)))


def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else of(Call("max", *sorted((a, b), key=repr)))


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


def symbols(dim: Dim) -> set[Symbol]:
    found: set[Symbol] = set()
    for monomial, _ in terms(dim):
        for atom in monomial:
            found |= {atom} if isinstance(atom, Symbol) else symbols(atom.left) | symbols(atom.right)
    return found


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    def value(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(atom, of(atom))
        return FUNCTIONS[atom.function](substitute(atom.left, values), substitute(atom.right, values))

    return sum(coefficient * product(map(value, monomial)) for monomial, coefficient in terms(dim))


def render(
    dim: Dim,
    name: Callable[[Symbol], str],
    call: Callable[[Call, str, str], str] = lambda call, left, right: f"{call.function}({left}, {right})",
) -> str:
    """Infix text, in which `name` spells each symbol and `call` each function."""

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


def _polynomial(addends: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in addends:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    constant = sums.pop((), 0)
    varying = sorted((term for term in sums.items() if term[1]), key=lambda term: repr(term[0]))
    if not varying:
        return constant
    return Expr((*varying, ((), constant)) if constant else tuple(varying))


def _split(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """A quotient and a rest with `a == quotient * b + rest`, by taking out the terms that `b` divides."""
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


def _divmod(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if isinstance(a, int) and isinstance(b, int):
        return divmod(a, b)
    quotient, rest = _split(a, b)
    if rest == 0 or (at_most(0, rest) and at_most(rest, b - 1)):
        return quotient, rest
    if isinstance(b, Expr) or b < 0:
        return of(Call("floordiv", a, b)), of(Call("mod", a, b))
    if (whole := lower(rest) // b) == upper(rest) // b:
        return quotient + whole, rest - whole * b
    for factor in sorted({math.gcd(b, coefficient) for _, coefficient in terms(rest)} - {1, b}, reverse=True):
        coarse, fine = _split(rest, factor)
        if lower(fine) >= 0 and upper(fine) < factor:
            whole_part, remainder = _divmod(coarse, b // factor)
            return quotient + whole_part, remainder * factor + fine
    return quotient + of(Call("floordiv", rest, b)), of(Call("mod", rest, b))


def _is_bounded_by(dim: Dim, function: Function, bound: Dim) -> bool:
    match terms(dim):
        case (((Call() as call,), 1),):
            return call.function == function and bound in (call.left, call.right)
    return False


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
