"""Generates the C of each `cpu` kernel. Python writes the outer loops and epilogues, and include/ has inner loops.

These terms recur in every kernel:

- A *tile* is the block of accumulators (`sums`) that stays in registers: a few rows by a few vectors of columns.
- A *panel* is the packed weights for one tile's columns, over the whole depth of the product.
- A *block* is the rows of activations that stay in cache while every panel passes over them.
- A *step* is one multiply-add along the depth. It takes several elements if the instruction is a dot product.
- The *epilogue* is the elementwise ops after a layer, which run on the accumulators before they are stored.
- A *chain* runs several layers, its *stages*, a row at a time. A *ring* buffers the rows between two stages.
"""

from collections.abc import Callable, Mapping
from typing import Any

from intarsia.codegen import loops
from intarsia.codegen.cpu import (
    attention,
    cache_attention,
    chain,
    matmul,
    packed,
    part,
    planar,
    small_depthwise,
    sparse,
    winograd,
    winograd_1d,
)
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.micro import direct, layers, pool, words
from intarsia.codegen.vector import maps, sweep
from intarsia.dialects import cpu
from intarsia.dialects.cpu.cache import AttendCache
from intarsia.dialects.kernel import Kernel

GENERATORS: Mapping[type[Kernel], Callable[[Any, KernelSource], None]] = {
    AttendCache: cache_attention.generate,
    cpu.Attention: attention.generate,
    cpu.Chain: chain.generate,
    cpu.Loops: loops.generate,
    cpu.Map: maps.generate,
    cpu.MatMul: matmul.generate,
    cpu.Micro: direct.generate,
    cpu.MicroMap: words.generate,
    cpu.MicroPool: pool.generate,
    cpu.MicroProduct: layers.generate,
    cpu.PackedMatMul: packed.generate,
    cpu.Part: lambda kernel, source: part.generate(GENERATORS, kernel, source),
    cpu.Planar: planar.generate,
    cpu.SmallDepthwise: small_depthwise.generate,
    cpu.Sparse: sparse.generate,
    cpu.Sweep: sweep.generate,
    cpu.Winograd: winograd.generate,
    cpu.Winograd1d: winograd_1d.generate,
}
