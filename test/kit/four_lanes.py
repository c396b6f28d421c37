"""Small suites that reach the edges of the kernels for NEON and WebAssembly."""

import numpy as np
from kit import numerics
from kit.networks import Network

from intarsia.dialects import cpu, nn
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, I16, I32, U8, Quant, Tensor
from intarsia.lowering.cpu.convert_nn_to_cpu import lower
from intarsia.lowering.processors import target_of


def kernels(suite, *target):
    cases, module = numerics.build(suite)
    lower(module.body.block.first_op, target_of(*target))
    return [op for op in cases.block.walk() if isinstance(op, cpu.Vectorized)]


def integer_layers(c):
    """Depths, rows and columns that end inside a load, a tile and a joined store."""
    net = Network(c, 0, I8, spreads=(70,))
    for rows, depth, columns in [(1, 44, 37), (7, 29, 12), (11, 88, 22)]:
        x, (weight, bias) = net.input(rows, depth), net.weights((depth, columns), 1)
        c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, net.type()))
    x = net.conv(net.input(1, 9, 15, 3), 20, (3, 3))
    x = net.add(x, net.conv(net.depthwise(net.conv(x, 48), (3, 3)), 20, relu=False))
    c.expect(net.depthwise(x, (5, 4), 2, relu=False))
    unsigned = Network(c, 1, U8)
    c.expect(unsigned.conv(unsigned.depthwise(unsigned.input(1, 5, 6, 10), (3, 3), 1, 2), 9))
    # Two of these products overflow 16 bits.
    lowest = c.given(np.full((4, 32), -128, I8), Quant.of(1, 0))
    c.expect(c.matmul(lowest, c.constant(np.full((32, 8), -128), I8, Quant.of(1, 0))))


def rescales(c):
    """Small multipliers make many ties, on both sides of zero."""
    rng = np.random.default_rng(0)
    steps = np.concatenate([np.arange(-600, 600), rng.integers(-(2**15), 2**15, 800), [-(2**15), 2**15 - 1]])
    x = c.given(np.repeat(steps[:, None], 8, 1).astype(I16))
    multipliers = [2**30, 3 << 29, 2**31 - 1, 0, *rng.integers(2**30, 2**31, 4).tolist()]
    for rounding in ("single", "double"):
        for shifts in ([33, 34, 39, 35, 32, 40, 46, 62], [31, 32, 29, 31, 30, 36, 24, 50]):
            for dtype, zero in ((I8, -128), (U8, 77), (I32, 0)):
                to = Tensor((len(steps), 8), dtype, None if dtype == I32 else Quant.of(1, zero))
                y = c.emit(nn.Rescale(x, to, multipliers, shifts, rounding, 1))
                c.expect(c.clamp(y, 5, 190) if dtype == U8 and rounding == "double" else y)


def float_layers(c):
    net = Network(c, 3, F32)
    for rows, depth, columns in [(1, 45, 37), (7, 30, 12), (11, 303, 22)]:
        c.expect(c.matmul(net.input(rows, depth), *net.weights((depth, columns), 1)), 32)
    x = net.conv(net.input(1, 9, 15, 3), 20, (3, 3), 2)
    c.expect(net.add(x, net.conv(net.depthwise(net.conv(x, 44), (3, 3)), 20, relu=False)), 32)
