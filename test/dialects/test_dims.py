"""Arithmetic on dimensions, against Python's on every value of the symbols."""

import itertools
import operator
import random

from intarsia.dialects import dims

M, N = dims.Symbol("m", 0, 5), dims.Symbol("n", 1, 6)
m, n = dims.of(M), dims.of(N)
POINTS = [{M: a, N: b} for a, b in itertools.product(range(6), range(1, 7))]
OPERATIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
OPERATIONS += [(dims.minimum, min), (dims.maximum, max)]


def expression(rng, depth):
    """A dimension, and its value at each point."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([M, N, M, N, rng.randint(-4, 8)])
        return (leaf, [leaf] * len(POINTS)) if isinstance(leaf, int) else (dims.of(leaf), [p[leaf] for p in POINTS])
    (left, lefts), (right, rights) = expression(rng, depth - 1), expression(rng, depth - 1)
    divides_by_zero = dims.lower(right) <= 0 <= dims.upper(right)
    symbolic, plain = rng.choice(OPERATIONS[:3] + OPERATIONS[5:] if divides_by_zero else OPERATIONS)
    return symbolic(left, right), list(map(plain, lefts, rights))


def test_values_bounds_and_order_are_right():
    rng = random.Random(0)
    for _ in range(400):
        (dim, values), (other, others) = expression(rng, 3), expression(rng, 1)
        assert [dims.substitute(dim, point) for point in POINTS] == values, dim
        assert dims.lower(dim) <= min(values) <= max(values) <= dims.upper(dim), dim
        assert not dims.at_most(dim, other) or all(map(operator.le, values, others)), (dim, other)


def test_equal_sizes_compare_equal():
    assert (m + n) * (m - n) == m * m - n * n
    assert (384 * n * m) // (12 * n) == 32 * m
    assert (8 * n + 3) // 4 == 2 * n
    assert (4 * n + m % 4) % 4 == m % 4
    assert dims.minimum(m, n) == dims.minimum(n, m)


def test_what_is_constant_is_an_int():
    for dim in (n - n, n * 0, n // 7, dims.minimum(n, 0), dims.symbol("fixed", 0, 0)):
        assert type(dim) is int
        assert dim == 0


def test_order_is_claimed_only_when_sure():
    assert dims.at_most(n, 2 * n)
    assert dims.at_most(dims.minimum(m, n), n)
    assert not dims.at_most(m, n)
    assert not dims.at_most(n, m)


def test_text():
    assert str(2 * n * m - n + 1) == "2 * m * n - n + 1"
    assert str(dims.ceil_div(n, 2)) == "floordiv(n + 1, 2)"


def test_divisions_and_limits_in_a_row_become_one():
    size = dims.symbol("size", 1, 1000)
    assert size // 5 // 2 == size // 10
    assert ((size - 3) // 2 + 1 - 3) // 2 + 1 == (size - 3) // 4
    assert dims.maximum(dims.maximum(size - 3, 0) - 4, 0) == dims.maximum(size - 7, 0)
    assert (size + dims.remainder(-size, 8)) % 8 == 0


def test_a_nested_formula_is_shown_as_its_range():
    size = dims.symbol("size", 1, 1000)
    assert str(dims.maximum(size // 3, 10) * 2) == "20..666"
