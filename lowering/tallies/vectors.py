"""Counts the steps of a vector kernel's ops other than its product.

As in the code generator, each op pulls vectors from its operands, starting from the kernel's result.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.kernel import computed
from intarsia.lowering.vector.schedules import sizes_of
from intarsia.passes.tally import Tally

_WAY_BYTES = 4096
"""Rows that are a multiple of this apart fall in one set of the nearest cache, and evict each other."""
_PRODUCTS = (nn.Conv, nn.MatMul, nn.PackedMatMul, nn.Attention, nn.CacheAttention)
_ELEMENTWISE: tuple[tuple[str, tuple[type[Op], ...]], ...] = (
    ("exponential", (nn.Exp, nn.Sigmoid, nn.Tanh)),
    ("logarithm", (nn.Log, nn.Pow)),
    ("trigonometry", (nn.Sin, nn.Cos, nn.Atan)),
    ("error_function", (nn.Erf, nn.Gelu)),
    ("division", (nn.Div, nn.Sqrt, nn.Rem)),
    ("rescale", (nn.Rescale,)),
    ("table", (nn.Table,)),
    ("conversion", (nn.Quantize, nn.Dequantize, nn.Round, nn.Floor, nn.WrapIndex)),
)


@dataclass(frozen=True)
class _Pull:
    """Says that a value is read in `rows` loops, each over `run` of its elements."""

    rows: float
    run: int
    is_scattered: bool = False
    """Whether the lanes of a vector are not neighbours in the value, so that each is read by itself."""


def count_vectors(kernel: cpu.Vectorized, tally: Tally, source: str) -> None:
    """Adds a kernel's loads, stores and ops to a tally. Those of a stage that only copies count for `source`."""
    walk, members, (result,) = _Walk(kernel, tally), computed(kernel), kernel.outputs
    source = members[-1].source if members else source
    for value, pull in walk.written(result):
        store = "store" if tensor(result).dtype.itemsize >= 4 else "narrow_store"
        tally.add(source, **{store: walk.vectors(pull)}, partial_store=walk.partials(pull))
        tally.add(source, row=pull.rows * isinstance(kernel, cpu.Map))
        walk.pull(value, pull, source)
    for op in reversed(members):
        if pull_of_op := walk.pulls.get(op.value):
            walk.visit(op, pull_of_op)


@dataclass
class _Walk:
    kernel: cpu.Vectorized
    tally: Tally
    pulls: dict[Value, _Pull] = field(default_factory=dict)

    def vectors(self, pull: _Pull) -> float:
        return pull.rows * dims.ceil_div(pull.run, self.kernel.lanes)

    def partials(self, pull: _Pull) -> float:
        return pull.rows * (pull.run % self.kernel.lanes > 0)

    def written(self, result: Value) -> list[tuple[Value, _Pull]]:
        """Returns the values that the kernel's loops store."""
        kernel, shape = self.kernel, sizes_of(result)
        if isinstance(kernel, cpu.Map) and isinstance(concat := result.owner, nn.Concat):
            return [(part, _in_runs(part, math.prod(sizes_of(part)[concat.axis :]))) for part in concat.parts]
        if isinstance(kernel, cpu.Sweep):
            run = self._swept().run
            is_one_each = kernel.direction == "along" and isinstance(kernel.anchor, nn.Reduce | nn.ArgReduce)
            return [(result, _in_runs(result, 1 if is_one_each else run))]
        if isinstance(kernel, cpu.Planar):
            return [(result, _in_runs(result, math.prod(shape[-2:]) if shape[-1] == 1 else shape[-1]))]
        return [(result, _in_runs(result, math.prod(shape[-kernel.merged if isinstance(kernel, cpu.Map) else -1 :])))]

    def pull(self, value: Value, pull: _Pull, source: str) -> None:
        """Notes that an op reads a value. The ops that read the same vectors share them."""
        if isinstance(value.owner, Op) and not isinstance(value.owner, nn.Constant):
            self.pulls[value] = max(self.pulls.get(value, pull), pull, key=lambda each: (each.is_scattered, each.rows))
        elif math.prod(sizes_of(value)) > 1 and pull.is_scattered:
            self.tally.add(source, lane=pull.rows * pull.run)
        elif math.prod(sizes_of(value)) > 1:
            self.tally.add(source, load=self.vectors(pull), partial_load=self.partials(pull) * (pull.run > 1))

    def visit(self, op: Op, pull: _Pull) -> None:
        if isinstance(op, _PRODUCTS):
            for value in op.operands:
                if isinstance(value.owner, Op) and not isinstance(value.owner, nn.Constant):
                    self.pull(value, _in_runs(value, sizes_of(value)[-1]), op.source)
        elif isinstance(self.kernel, cpu.Sweep) and op is self.kernel.anchor:
            self._sweep(self.kernel)
        elif isinstance(op, nn.Elementwise):
            self._elementwise(op, pull)
        else:
            self._move(op, pull)

    def _elementwise(self, op: Op, pull: _Pull) -> None:
        step = next((name for name, kinds in _ELEMENTWISE if isinstance(op, kinds)), "arithmetic")
        self.tally.add(op.source, **{step: self.vectors(pull)})
        for value in op.operands:
            self.pull(value, self._broadcast(value, op, pull), op.source)

    def _broadcast(self, value: Value, op: Op, pull: _Pull) -> _Pull:
        """Returns how an operand is read. If it is the same for all lanes, a vector takes one element of it."""
        shape = sizes_of(op.value)
        covered = next((count for count in range(1, len(shape)) if math.prod(shape[-count:]) >= pull.run), len(shape))
        own = sizes_of(value)[-covered:]
        if math.prod(own) == 1:
            return _Pull(pull.rows, 1)
        return (
            pull if own == shape[-covered:] or nn.constant_of(value) is not None else replace(pull, is_scattered=True)
        )

    def _move(self, op: Op, pull: _Pull) -> None:
        vectors, shape = self.vectors(pull), sizes_of(op.value)
        last = _last_axis(shape)
        # Lanes that run over the end of a row are neighbours in the operand only if the op keeps whole rows.
        moved = replace(pull, is_scattered=pull.is_scattered or (bool(shape) and pull.run > shape[last]))
        match op:
            case nn.Reshape():
                moved = pull
            case nn.Broadcast():
                moved = self._broadcast(op.x, op, pull)
            case nn.Transpose() if op.perm[last] != (read := _last_axis(sizes_of(op.x))):
                side = sizes_of(op.x)[read]
                if isinstance(self.kernel, cpu.Map) and 2 * min(side, shape[last]) > self.kernel.lanes:
                    inner_axes = sizes_of(op.x)[op.perm[last] + 1 :], shape[op.perm.index(read) + 1 :]
                    strides = map(math.prod, inner_axes)
                    is_aliased = any(stride * op.tensor.dtype.itemsize % _WAY_BYTES == 0 for stride in strides)
                    self.tally.add(op.source, shuffle=vectors, aliased_shuffle=vectors * is_aliased)
                    moved = _in_runs(op.x, side)
                else:
                    moved = replace(pull, is_scattered=True)
            case nn.Slice() if shape and op.steps[last] != 1:
                moved = replace(pull, is_scattered=True)
            case nn.Pad() | nn.Concat():
                # Each lane is tested by itself if the edge may fall anywhere in a vector.
                if (op.axis == last) if isinstance(op, nn.Concat) else (op.mode == "constant" and op.before[last] != 0):
                    moved = replace(pull, is_scattered=True)
                self.tally.add(op.source, bounds_test=pull.rows * pull.run if moved.is_scattered else vectors)
            case nn.Pool():
                self.tally.add(op.source, pool_tap=vectors * math.prod(op.kernel))
                moved = replace(pull, rows=pull.rows * math.prod(op.kernel))
            case nn.Resize():
                self.tally.add(op.source, index=pull.rows, interpolation=vectors * (op.mode != "nearest"))
                moved = replace(pull, rows=pull.rows * (1 if op.mode == "nearest" else 4))
            case nn.Gather():
                varies = op.axis <= last < op.axis + tensor(op.indices).rank or moved.is_scattered
                self.tally.add(op.source, index=vectors if varies else pull.rows)
                self.pull(op.indices, pull if varies else _Pull(pull.rows, 1), op.source)
                self.pull(op.x, replace(pull, is_scattered=varies), op.source)
                return
        for value in op.operands[:1]:
            self.pull(value, moved, op.source)
        for value in op.operands[1:]:
            self.pull(value, _in_runs(value, pull.run), op.source)

    def _swept(self) -> _Pull:
        kernel = self.kernel
        assert isinstance(kernel, cpu.Sweep)
        shape, x = sizes_of(kernel.anchor.x), kernel.anchor.x
        if kernel.direction == "along":
            return _in_runs(x, dims.upper(kernel.length))
        after = math.prod(shape[max(kernel.axes, default=-1) + 1 :])
        if 2 * after > kernel.lanes:
            return _in_runs(x, after)
        return replace(_in_runs(x, math.prod(shape) // dims.upper(kernel.length)), is_scattered=True)

    def _sweep(self, kernel: cpu.Sweep) -> None:
        op, pull = kernel.anchor, self._swept()
        vectors, lines = self.vectors(pull), pull.rows * (kernel.direction == "along")
        match op:
            case nn.Reduce():
                self.tally.add(op.source, reduction=vectors, line=lines)
            case nn.ArgReduce():
                self.tally.add(op.source, arg_reduction=vectors, line=2 * lines)
            case nn.Softmax():
                self.tally.add(op.source, softmax=vectors, line=2 * lines)
            case nn.LayerNorm():
                self.tally.add(op.source, normalization=vectors, line=2 * lines)
            case nn.TopK():
                # In a random order, element n enters the heap with a chance of k / n, and is sifted through its levels.
                k = max(dims.upper(op.k), 1)
                entries = k * (1 + math.log(max(pull.run / k, 1)))
                self.tally.add(op.source, selection=vectors, ranked=lines * entries * k.bit_length() / 4)
        self.pull(op.x, pull, op.source)


def _in_runs(value: Value, run: int) -> _Pull:
    run = max(run, 1)
    return _Pull(math.prod(sizes_of(value)) / run, run)


def _last_axis(shape: list[int]) -> int:
    """Returns the axis along which elements are neighbours, which is the last that has more than one."""
    return max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape) - 1)
