"""Translates a planned host program into the steps of an artifact's plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from xdsl.ir import Block

from intarsia.codegen import artifact as a
from intarsia.codegen.weights import WeightPool
from intarsia.dialects import dataflow, dims, host, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import Tensor
from intarsia.support.errors import ModelError
from intarsia.support.format import DEFAULT_ENTRY, KEPT, BufferPlace, SizeOperator, aligned

_PLACES = {
    "arena": BufferPlace.ARENA,
    "input": BufferPlace.INPUT,
    "output": BufferPlace.OUTPUT,
    "state": BufferPlace.STATE,
}
_OPERATORS = {"floordiv": SizeOperator.FLOOR_DIVIDE, "min": SizeOperator.MIN, "max": SizeOperator.MAX}


def translate(
    program: host.Program,
    entries: Mapping[str, a.Entry],
    weights: WeightPool,
    messages: Sequence[str] = (),
    ops: Mapping[str, Sequence[str]] | None = None,
    costs: Mapping[str, a.PredictedCost] | None = None,
) -> a.Plan:
    """Builds the plan of a program. `entries`, `ops` and `costs` are keyed by the symbols of its regions."""
    if program.arena is None:
        raise ModelError(f"@{program.symbol} has no memory plan. Run the plan phase first.")
    regions = host.regions(program.parent_op())
    called = list(host.called(program, regions))
    described = {
        region.symbol: a.Region(
            region.symbol,
            region.backend,
            entries[region.symbol],
            (ops or {}).get(region.symbol, ()),
            None if region.fallback is None else entries[region.fallback],
            (costs or {}).get(region.symbol, a.PredictedCost()),
        )
        for region in called
    }
    kernels = (op for region in called if region.is_native for op in region.block.ops if isinstance(op, Kernel))
    guards = (a.Guard(_size(shortfall), message) for shortfall, message in program.guards)
    return a.Plan(
        inputs=list(map(_tensor, program.inputs, program.block.args)),
        outputs=list(map(_tensor, program.outputs, nn.yielded(program.block))),
        steps=[*guards, *_Translator(described, weights).steps(program.block)],
        arena_bytes=program.arena,
        scratch_bytes=aligned(max((kernel.scratch for kernel in kernels), default=0)),
        device_bytes=dict(program.spaces),
        symbols=[a.Symbol(symbol.name, symbol.low, symbol.high) for symbol in symbols_of(program)],
        messages=messages,
        name=program.symbol,
        entry=program.entry or DEFAULT_ENTRY,
        preserved_bytes=host.PRESERVED_BYTES.get(program) or 0,
    )


def states_of(program: nn.Graph) -> list[a.Tensor]:
    return list(map(_tensor, program.named_states, program.block.args[len(program.inputs) :]))


def symbols_of(program: nn.Graph) -> list[dims.Symbol]:
    """Lists the symbolic sizes of a program and its regions, in the order of `inta_frame.dims`."""
    found = {symbol for value in program.block.args for dim in tensor(value).shape for symbol in dims.symbols(dim)}
    for function in (program, *host.called(program, host.regions(program.parent_op()))):
        found |= dataflow.symbols(function)
    return sorted(found, key=repr)


@dataclass
class _Translator:
    regions: Mapping[str, a.Region]
    weights: WeightPool
    submits: dict[host.Submit, a.Submit] = field(default_factory=dict)

    def steps(self, block: Block) -> Iterator[a.Step]:
        for op in ops(block):
            yield from self._steps_of(op)

    def _steps_of(self, op: Op) -> Iterator[a.Step]:
        match op:
            case host.CallDelegate():
                inputs, outputs = self._buffers(op.inputs), self._buffers(op.results)
                yield a.NativeCall(self.regions[op.callee], inputs, outputs, host.SPARED.get(op) or ())
            case host.Submit():
                self.submits[op] = self._submit(op)
                yield self.submits[op]
            case host.Wait():
                yield a.Wait(self.submits[op.submit])
            case host.Copy():
                yield a.Copy(self._buffer(op.x), self._buffer(op.value))
            case nn.Fail():
                yield a.Fail(op.message)
            case nn.If():
                otherwise, end = a.Label(), a.Label()
                yield a.JumpUnless(self._buffer(op.condition), otherwise)
                yield from (*self.steps(op.then.block), a.Jump(end), otherwise, *self.steps(op.otherwise.block), end)
            case nn.Loop():
                head, end = a.Label(), a.Label()
                yield from (head, a.JumpUnless(self._buffer(op.condition), end))
                yield from (*self.steps(op.body.block), a.Jump(head), end)

    def _submit(self, op: host.Submit) -> a.Submit:
        def transfer(home: Value, on_device: Value, is_resident: bool) -> a.Transfer:
            at = host.location_of(on_device)
            return a.Transfer(self._buffer(home), KEPT if at.place == "state" else at.offset, is_resident)

        uploads = [transfer(each.x, each.value, each.resident) for each in op.uploads]
        downloads = [transfer(each.value, each.x, each.resident) for each in op.downloads]
        return a.Submit(self.regions[op.callee], uploads, downloads)

    def _buffers(self, values: Iterable[Value]) -> list[a.Buffer]:
        return list(map(self._buffer, values))

    def _buffer(self, value: Value) -> a.Buffer:
        location, size = host.location_of(value), _bytes(tensor(value))
        if location.constant is not None:
            return a.Buffer(BufferPlace.WEIGHTS, size, self.weights.add(location.constant))
        return a.Buffer(_PLACES[location.place], size, location.offset, location.index)


def _tensor(name: str, value: Value) -> a.Tensor:
    of = tensor(value)
    scale, zero = (of.quant.scale, of.quant.zero) if of.quant and of.quant.axis is None else (0.0, 0)
    return a.Tensor(name, of.dtype, list(map(_size, of.shape)), scale, zero)


def _bytes(of: Tensor) -> a.Size:
    return _size(of.size * of.dtype.itemsize)


def _size(dim: dims.Dim) -> a.Size:
    def term(monomial: dims.Monomial, coefficient: int) -> a.Size:
        factors = [*map(_atom, monomial), *[coefficient] * (coefficient != 1 or not monomial)]
        return _chain(SizeOperator.MULTIPLY, factors)

    return _chain(SizeOperator.ADD, [term(*addend) for addend in dims.terms(dim)])


def _atom(atom: dims.Atom) -> a.Size:
    if isinstance(atom, dims.Symbol):
        return atom.name
    left, right = _size(atom.left), _size(atom.right)
    if atom.function == "mod":
        whole = _chain(SizeOperator.MULTIPLY, [a.Formula(SizeOperator.FLOOR_DIVIDE, left, right), right, -1])
        return a.Formula(SizeOperator.ADD, left, whole)
    return a.Formula(_OPERATORS[atom.function], left, right)


def _chain(operator: SizeOperator, sizes: Sequence[a.Size]) -> a.Size:
    return reduce(lambda left, right: a.Formula(operator, left, right), sizes)
