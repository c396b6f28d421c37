"""Control flow"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor, tensors_of
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import BOOL, I64, Ints
from intarsia.importers.common import counters, loops, movement
from intarsia.importers.common.room import check_room, room_for
from intarsia.importers.guarding import Assumption, fit
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.refusals import InvalidNode, NodeError, Unsupported
from intarsia.importers.rules import Rules, shape_of

RULES = Rules()

MAX_UNROLLED = 4096


def _tensors(items: Sequence[Item]) -> Values:
    values = tuple(item for item in items if isinstance(item, Value))
    if len(values) < len(items):
        raise Unsupported("it passes on a sequence or an optional under a condition that only the run knows")
    return values


@RULES("If")
def if_(b: Node, condition: Value, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto) -> Sequence[Item]:
    if (fixed := nn.constant_of(condition)) is not None:
        return b.run(then_branch if fixed.item() else else_branch, ())
    built = [_branch(b, graph) for graph in (then_branch, else_branch)]
    valid = [branch for branch in built if not isinstance(branch, InvalidNode)]
    if isinstance(built[0], InvalidNode) and not valid:
        raise built[0]
    (first, ones), (second, others) = (
        _failing(b, branch, valid[0][1]) if isinstance(branch, InvalidNode) else branch for branch in built
    )
    require(len(ones) == len(others), "its branches give different numbers of outputs")
    is_ragged = any(tensor(one).rank != tensor(other).rank for one, other in zip(ones, others))
    if is_ragged and (holds := _assumed(b, condition)) is not None:
        for inner in (first, second):
            inner.block.drop_all_references()
        return b.run(then_branch if holds else else_branch, ())
    varying = [(index, axis) for index, pair in enumerate(zip(ones, others)) for axis in _varying_axes(first, *pair)]
    regions = [
        loops.close(inner, _evened(inner, own, other, varying))
        for inner, own, other in ((first, ones, others), (second, others, ones))
    ]
    results = list(b.insert(nn.If(condition, *regions)))
    for (index, axis), size in zip(varying, results[len(ones) :]):
        results[index] = b.truncate(results[index], size, axis)
    return results[: len(ones)]


def _assumed(b: Node, condition: Value) -> bool | None:
    """Decides a condition on sizes as it is at the largest ones, and has the runs refused where it is not so.

    PyTorch exports `squeeze(axis)` as a test of whether that axis is 1, and its branches differ in rank.
    """
    if (flags := nn.known(b.cast(condition, I64))) is None:
        return None
    flag = flags.item()
    holds = dims.substitute(flag, {symbol: symbol.high for symbol in dims.symbols(flag)}) == 1
    b.insert(Assumption(1 - flag if holds else flag, "its other branch gives a result of another rank"))
    return holds


def _branch(b: Node, graph: onnx.GraphProto) -> tuple[Node, Values] | InvalidNode:
    try:
        with loops.nested(b) as inner:
            return inner, _tensors(inner.run(graph, ()))
    except InvalidNode as fault:
        return fault


def _failing(b: Node, fault: InvalidNode, like: Values) -> tuple[Node, Values]:
    """Builds a branch that fails at run time.

    A model may have a branch for each input shape, so one that does not suit the compiled shapes is an error only if a
    run takes it.
    """
    message = f"The inputs chose a branch of '{b.source}' that needs other shapes than those compiled. {fault}"
    with loops.nested(b) as inner:
        return inner, inner.insert(nn.Fail(message, tensors_of(like)))


def _varying_axes(branch: Node, one: Value, other: Value) -> list[int]:
    """Lists the axes on which the branches' results differ, or whose size `branch` computes itself."""
    if tensor(one).rank != tensor(other).rank:
        raise Unsupported(f"one branch gives {tensor(one)} and the other {tensor(other)}, and only the run knows which")
    own = {op.symbol for op in branch.block.walk() if isinstance(op, nn.Truncate)}
    sizes = zip(shape_of(one), shape_of(other))
    return [axis for axis, (size, rival) in enumerate(sizes) if size != rival or dims.symbols(size) & own]


def _evened(b: Node, own: Values, other: Values, varying: Sequence[tuple[int, int]]) -> list[Value]:
    """Returns a branch's results, padded to a size that holds either branch's, followed by their true sizes."""
    results = list(own)
    for index, axis in varying:
        size = shape_of(own[index])[axis]
        room = max(dims.upper(size), dims.upper(shape_of(other[index])[axis]))
        results[index] = movement.pad_axis(b, results[index], axis, 0, room - size)
    return results + [b.constant(shape_of(own[index])[axis], I64) for index, axis in varying]


@RULES("Loop")
def loop(
    b: Node, limit: Value | None = None, proceed: Value | None = None, *carried: Item, body: onnx.GraphProto
) -> Sequence[Item]:
    def iterate(b: Node, index: Value, carried: Sequence[Item]) -> tuple[Value, list[Item], list[Item]]:
        again, *results = b.run(body, [index, b.constant(True, BOOL), *carried])
        return _tensors([again])[0], results[: len(carried)], results[len(carried) :]

    try:
        return _rolled(b, limit, proceed, _tensors(carried), iterate, len(body.output) > 1 + len(carried))
    except (Unsupported, NodeError) as obstacle:  # shapes or sequences that change can still be unrolled
        if (unrolled := _unrolled(b, limit, proceed, carried, iterate)) is None:
            raise obstacle from None
        return unrolled


Iteration = Callable[[Node, Value, Sequence[Item]], tuple[Value, list[Item], list[Item]]]


def _rolled(
    b: Node, limit: Value | None, proceed: Value | None, carried: Values, iterate: Iteration, has_rows: bool
) -> Values:
    fixed = None if limit is None else nn.known(limit)
    endless = np.iinfo(I64).max
    trips = endless if fixed is None else dims.maximum(fixed.item(), 0)
    counted, most, has_sizes = _survey(b, carried, iterate)
    sure = [fixed is not None and (proceed is None or nn.constant_of(proceed) == 1)]
    trips = trips if most is None else dims.minimum(trips, most)
    is_bounded = dims.upper(trips) < 2**31 - 1  # exporters write the largest integer for a `while`
    bound = b.constant(endless, I64) if limit is None else b.reshape(limit, ())
    if may_overflow := has_rows and not is_bounded:
        trips = room_for(b) + 1  # the extra iteration shows that the room ran out
        bound = b.clamp(bound, high=trips)

    def body(b: Node, index: Value, carried: Values) -> loops.IterationResult:
        if has_sizes and is_bounded:  # Sizes that the body computes from its counters become formulas.
            turn = b.size_from(index, max(dims.upper(trips) - 1, 0))
            index = b.constant(turn, I64)
            carried = tuple(
                b.full(shape_of(x), counter.at(turn), tensor(x).dtype) if counter and counter.is_exact_for(trips) else x
                for x, counter in zip(carried, counted)
            )
        again, following, rows = iterate(b, index, carried)
        own = {op.symbol for op in b.block.walk() if isinstance(op, nn.Truncate)}
        if any(dims.symbols(tensor(row).size) & own for row in _tensors(rows)):
            raise Unsupported("the rows that it collects differ in size")
        sure.append(nn.constant_of(again) == 1)
        return loops.IterationResult(_tensors(following), _tensors(rows), again)

    count, carried, stacks = loops.loop(b, bound, carried, body, trips, proceed)
    if may_overflow:
        check_room(b, count)
    if stacks and not (is_bounded and all(sure)):
        first = b.truncate(stacks[0], count)
        stacks = (first, *(b.slice(stack, 0, 0, shape_of(first)[0]) for stack in stacks[1:]))
    return carried + stacks


def _survey(b: Node, carried: Values, iterate: Iteration) -> tuple[list[counters.Counter | None], Dim | None, bool]:
    """Builds a body only to find its counters, the bound that they set, and whether it computes sizes from data."""
    if b.is_trial:
        return [None] * len(carried), None, False
    with loops.nested(replace(b, is_trial=True), [b.constant(0, I64), *carried]) as trial:
        index, *arguments = trial.block.args
        again, following, _ = iterate(trial, index, arguments)
        known = counters.counters(carried, arguments, _tensors(following)) | {index: counters.Counter(0, 1)}
    most = counters.most_iterations(again, known)
    has_sizes = any(isinstance(op, nn.Truncate) for op in trial.block.walk())
    trial.block.drop_all_references()
    return [known.get(argument) for argument in arguments], most, has_sizes


def _unrolled(
    b: Node, limit: Value | None, proceed: Value | None, carried: Sequence[Item], iterate: Iteration
) -> list[Item] | None:
    """Unrolls a loop, or returns None unless every condition is a constant."""
    trips = np.array(MAX_UNROLLED + 1) if limit is None else nn.constant_of(limit)
    rows: list[Values] = []
    while trips is not None and len(rows) < MAX_UNROLLED:
        if (again := np.array(True) if proceed is None else nn.constant_of(proceed)) is None:
            break
        if len(rows) >= trips.item() or not again.item():
            return [*carried, *(movement.stack(b, column) for column in zip(*rows))]
        proceed, carried, row = iterate(b, b.constant(len(rows), I64), carried)
        rows.append(_tensors(row))
    return None


@RULES("Scan")
def scan(
    b: Node,
    *operands: Value | None,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    directions: Ints = (),
) -> Values:
    def run(b: Node, operands: Values) -> Values:
        states, inputs = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
        axes = scan_input_axes or (0,) * len(inputs)
        inputs = _flipped(
            b,
            [b.move_axis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)],
            scan_input_directions or directions,
        )
        inputs = tuple(fit(b, x, (shape_of(inputs[0])[0], *shape_of(x)[1:])) for x in inputs)
        require(len({shape_of(x)[0] for x in inputs}) == 1, "its inputs differ in length")

        def step(b: Node, index: Value, states: Values) -> loops.IterationResult:
            results = _tensors(b.run(body, [*states, *(b.gather(x, index) for x in inputs)]))
            return loops.IterationResult(results[: len(states)], results[len(states) :])

        states, stacks = loops.scan(b, shape_of(inputs[0])[0], states, step)
        outputs = zip(_flipped(b, stacks, scan_output_directions), scan_output_axes or (0,) * len(stacks), strict=True)
        return (*states, *(b.move_axis(stack, 0, axis) for stack, axis in outputs))

    if b.opset > 8:
        return run(b, _tensors(operands))
    if operands[0] is not None:
        raise Unsupported("it has sequence lengths")
    batched = _tensors(operands[1:])  # in opset 8, everything has a batch axis

    def each(b: Node, index: Value, _: Values) -> loops.IterationResult:
        return loops.IterationResult((), run(b, tuple(b.gather(x, index) for x in batched)))

    return loops.scan(b, shape_of(batched[0])[0], (), each)[1]


def _flipped(b: Node, sequences: Sequence[Value], backward: Ints) -> Values:
    flags = backward or (0,) * len(sequences)
    return tuple(movement.flip(b, x, 0) if flag else x for x, flag in zip(sequences, flags, strict=True))
