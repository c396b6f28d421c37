"""Linear algebra, in terms of one matrix product."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeAlias

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.nn import Builder
from intarsia.importers.common import indexing, loops
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.rules import in_single_precision, shape_of

Labelled: TypeAlias = tuple[Value, list[str]]


def product(b: Builder, x: Value, weight: Value) -> Value:
    """Multiplies matrices and keeps the element type, where `nn.matmul` would widen 8-bit integers."""
    return b.cast(b.matmul(x, weight), tensor(x).dtype)


def gemm(b: Builder, x: Value, weight: Value, addend: Value | None, alpha: float = 1, beta: float = 1) -> Value:
    """Computes `alpha * x @ weight + beta * addend`."""
    addend = None if addend is None or beta == 0 else affine(b, addend, beta)
    width = shape_of(weight)[-1:]
    if alpha == 1 and addend is not None and shape_of(addend) in (width, (1, *width)) and tensor(x).rank > 1:
        return b.matmul(x, weight, b.reshape(addend, width))
    return affine(b, product(b, x, weight), alpha, addend)


def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    """Contracts from left to right, each pair by one batched matrix product."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), f"'{equation}' does not have {len(operands)} operands")
    labels = [_labels(term, tensor(x).rank - len(term.replace("...", ""))) for term, x in zip(terms, operands)]
    require(all(len(own) == tensor(x).rank for own, x in zip(labels, operands)), f"'{equation}' misses their ranks")
    used = [label for own in labels for label in own]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    wanted = _labels(right, len({label for label in used if not label.isalpha()}))
    require(set(wanted) <= set(used), f"'{equation}' has a result label that no operand has")

    result, *rest = (_diagonal(b, x, own) for x, own in zip(operands, labels))
    while rest:
        other, *rest = rest
        result = _contract(b, result, other, {*wanted, *(label for _, own in rest for label in own)})
    x, own = _sum_out(b, result, set(wanted))
    return b.transpose(x, map(own.index, wanted))


def _labels(term: str, elided: int) -> list[str]:
    """Lists a term's labels. An ellipsis's axes are numbered from the last, which is how they broadcast."""
    require(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term), f"'{term}' is not a list of labels")
    head, dots, tail = term.partition("...")
    return [*head, *(map(str, range(-elided, 0)) if dots else ()), *tail]


def _diagonal(b: Builder, x: Value, labels: list[str]) -> Labelled:
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    sizes = [shape_of(x)[labels.index(label)] for label in distinct]
    require([sizes[distinct.index(label)] for label in labels] == list(shape_of(x)), "a diagonal needs equal sizes")
    return indexing.take(b, x, [indexing.positions(b, sizes, distinct.index(label)) for label in labels]), distinct


def _sum_out(b: Builder, operand: Labelled, needed: set[str]) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return b.reduce(x, "sum", axes, keep=False), [label for label in labels if label in needed]


def _contract(b: Builder, first: Labelled, second: Labelled, needed: set[str]) -> Labelled:
    (x, own), (y, other) = _sum_out(b, first, needed | set(second[1])), _sum_out(b, second, needed | set(first[1]))
    shared = [label for label in own if label in other]
    batch, summed = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = [label for label in own if label not in other], [label for label in other if label not in own]
    sizes = dict(zip(own, shape_of(x)))
    sizes |= {label: size for label, size in zip(other, shape_of(y)) if sizes.get(label, 1) == 1}

    def matrices(x: Value, labels: list[str], down: Sequence[str], across: Sequence[str]) -> Value:
        x = b.broadcast(x, [1 if label in batch else sizes[label] for label in labels])
        x = b.transpose(x, map(labels.index, (*batch, *down, *across)))
        extents = (dims.product(sizes[label] for label in group) for group in (down, across))
        return b.reshape(x, (*shape_of(x)[: len(batch)], *extents))

    labels = batch + rows + columns
    result = product(b, matrices(x, own, rows, summed), matrices(y, other, summed, columns))
    return b.reshape(result, [sizes[label] for label in labels]), labels


@in_single_precision
def determinant(b: Builder, x: Value) -> Value:
    """Computes a determinant by Gaussian elimination with partial pivoting."""
    *batch, size, width = shape = shape_of(x)
    require(size == width, f"{tensor(x)} is not square")
    rows = indexing.positions(b, shape, -2)

    def eliminate(b: Builder, k: Value, carried: Values) -> loops.IterationResult:
        matrix, total = carried
        at = b.unsqueeze(k, 0)
        sizes = b.select(b.less(rows, k), -1, b.apply(nn.Abs, b.gather(matrix, at, -1)))
        best = b.emit(nn.ArgReduce(sizes, "max", len(batch)))
        row = indexing.gather_elements(b, matrix, b.broadcast(best, (*batch, 1, size)), -2)
        matrix = b.select(b.equal(rows, best), b.gather(matrix, at, -2), matrix)
        pivot = b.gather(row, at, -1)
        factors = b.select(b.equal(pivot, 0), 0, b.div(b.gather(matrix, at, -1), pivot))
        signed = b.select(b.equal(best, k), pivot, b.apply(nn.Neg, pivot))
        return loops.IterationResult([b.sub(matrix, b.mul(factors, row)), b.mul(total, signed)])

    (_, total), _ = loops.scan(b, size, [x, b.full((*batch, 1, 1), 1, tensor(x).dtype)], eliminate)
    return b.reshape(total, batch)
