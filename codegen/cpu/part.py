"""Generates `cpu.part`: the kernel that it holds, writing into its own channels of a concatenation's result."""

from __future__ import annotations

from dataclasses import replace

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.native import Generators
from intarsia.dialects import cpu, dims
from intarsia.dialects.base import Value


def generate(generators: Generators, part: cpu.Part, source: KernelSource) -> None:
    source.kernel = kernel = part.kernel
    generators[type(kernel)](kernel, source)
    outside: dict[Value | int, Value] = {**dict(zip(part.block.args, part.inputs)), kernel.value: part.value}
    source.kernel = part
    source.operands = [replace(each, target=outside.get(each.target, each.target)) for each in source.operands]
    if part.earlier is not None:
        _keep_other_channels(part, source)


def _keep_other_channels(part: cpu.Part, source: KernelSource) -> None:
    """Copies the channels that earlier parts wrote, if the memory plan did not let this part work in place."""
    *pixels, channels = part.tensor.shape
    to, earlier, size = source.result(0), source.pointer(part.block.args[-1]), part.tensor.dtype.itemsize
    stop = part.start + part.kernel.tensor.shape[-1]
    with source.block(f"if (first == 0 && {to} != {earlier})"), source.loop(0, dims.product(pixels)) as pixel:
        for start, count in ((0, part.start), (stop, channels - stop)):
            offset = source.index(pixel * channels + start)
            source.line(f"copy_bytes({to} + ({offset}), {earlier} + ({offset}), {source.index(size * count)}, 0);")
