"""Counts the steps of lowered native kernels, from which a measured system predicts their times."""

from __future__ import annotations

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Function, Value, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.lowering.tallies.loops import count_loops
from intarsia.lowering.tallies.products import count_product
from intarsia.lowering.tallies.vectors import count_vectors
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.plan.sharing import view_of
from intarsia.passes.tally import Tally


def tallies(region: Function, machine: Machine) -> list[Tally]:
    """Counts each kernel of a region, in the order of their launches."""
    return [_tally(kernel, machine) for kernel in cpu.launched(region.block)]


def _tally(kernel: Kernel, machine: Machine) -> Tally:
    tally = Tally(tensor_bytes=_tensor_bytes(kernel), may_be_view=bool(view_of(kernel)))
    tally.add(kernel.source, kernel=1)
    if not isinstance(kernel, cpu.Vectorized):
        count_loops(kernel, tally)
        return tally
    tally.is_parallel = kernel.parallel
    for stage in kernel.stages if isinstance(kernel, cpu.Chain) else [kernel]:
        count_product(stage, machine, tally)
        count_vectors(stage, tally, kernel.source)
    return tally


def _tensor_bytes(kernel: Kernel) -> int:
    """Returns the bytes that a kernel reads and writes, of which a gather or a scatter may touch only a few."""
    results = (value.owner.updates if isinstance(value.owner, nn.Scatter) else value for value in kernel.outputs)
    return sum(map(_bytes_read, kernel.block.args)) + sum(tensor(value).max_bytes for value in results)


def _bytes_read(value: Value) -> int:
    def by(user: object) -> int:
        match user:
            case nn.Gather() | nn.Slice():
                return user.tensor.max_bytes
            case nn.Reshape():
                return _bytes_read(user.value)
            case nn.Scatter() if value is user.x:
                return 0
            case nn.CacheAttention() if value in (user.keys, user.values):  # These count as weights.
                return 0
        return tensor(value).max_bytes

    return min(sum(by(use.operation) for use in value.uses), tensor(value).max_bytes)
