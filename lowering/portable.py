"""Lowers `nn` to portable kernels, which take every op."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation

from intarsia.dialects import host, nn, stages
from intarsia.dialects.base import Function, Op
from intarsia.dialects.dataflow import users
from intarsia.dialects.kernel import Kernel
from intarsia.passes.backend import PORTABLE
from intarsia.passes.base import Pass
from intarsia.passes.fuse import groups


@dataclass(frozen=True)
class ConvertNnToPortable(Pass):
    """Puts each group of ops in a `host.kernel`. A reshape stays outside, as a view that needs no code."""

    name = "convert-nn-to-portable"

    def run(self, root: Operation) -> None:
        for function in functions_of(root, PORTABLE):
            lower_block(function.block)


def functions_of(root: Operation, backend: str) -> list[Function]:
    """Returns a backend's regions, and also any plain graph, so that a lowering can be tested by itself."""
    functions = (op for op in root.walk() if isinstance(op, Function))
    return [each for each in functions if not isinstance(each, host.Region) or each.backend == backend]


def lower_block(block: Block) -> None:
    for group in groups(block):
        if isinstance(group[0], nn.If | nn.Loop):
            for region in group[0].regions:
                lower_block(region.block)
        elif isinstance(group[0], nn.NnOp) and not isinstance(group[0], nn.Fail) and not is_view(group):
            portable_kernel(group)


def is_view(group: list[Op]) -> bool:
    return len(group) == 1 and isinstance(group[0], nn.Reshape)


def portable_kernel(group: list[Op]) -> host.Kernel:
    kernel = host.Kernel.around(group)
    fit_to_loops(kernel)
    return kernel


def fit_to_loops(kernel: Kernel) -> None:
    """Sets the `scratch` and `in_place` of a kernel that the loop generator will write."""

    def chance_of_being_needed_later(position: int) -> tuple[int, bool]:
        value = kernel.inputs[position]
        return len(users(value)), isinstance(value.owner, Block)

    kernel.scratch = stages.scratch_bytes(kernel.block)
    kernel.in_place = min(stages.overwritable(kernel.block), key=chance_of_being_needed_later, default=None)
