"""A small causal model, with a cache and without, and a sweep of attention over caches."""

import numpy as np
from kit.graphs import module_of, random_array

from intarsia.dialects import dims, nn
from intarsia.dialects.types import F16, F32, I64, Tensor
from intarsia.importers.common.caches import attend, keep_cache

WORDS, WIDTH, CONTEXT = 11, 16, 12
COUNT, ROWS = dims.symbol("n", 1, 70), 300


def causal_model(count, **options):
    rng = np.random.default_rng(0)

    def layers(b, ids, positions):
        def table(*shape):
            return b.constant(rng.standard_normal(shape) / 3, F32)

        def heads(x, number):
            return b.transpose(b.reshape(b.matmul(x, table(WIDTH, 4 * number)), (1, count, number, 4)), (0, 2, 1, 3))

        x = b.add(b.gather(table(WORDS, WIDTH), ids), b.gather(table(CONTEXT, WIDTH), positions))
        for _ in range(2):
            mixed = attend(b, heads(x, 4), heads(x, 2), heads(x, 2), causal=True, scale=0.5, **options)
            x = b.add(x, b.reshape(mixed, (1, count, WIDTH)))
        return x

    return module_of(layers, ids=Tensor((1, count), I64), position_ids=Tensor((1, count), I64))


def decoder(dtype=F32, **options):
    """The same model with a cache, for any number of tokens that fits."""
    module = causal_model(dims.symbol("n", 1, CONTEXT), **options)
    keep_cache(module.body.block.first_op, CONTEXT, dtype)
    module.verify()
    return module


def cache_attentions(c):
    """Has sizes below, at and above the edges of the kernels' blocks."""

    def case(batch, groups, size, depth, width, dtype, filled, mask=None, **options):
        def cache(rng, shape):  # Whatever lies past the filled rows must not matter.
            unfilled = np.arange(ROWS)[:, None] >= np.reshape(filled, (-1, 1, 1, 1))
            return np.where(unfilled, np.nan, random_array(rng, shape, dtype))

        def holes(rng, shape):
            return np.where(rng.random(shape) < 0.3, -np.inf, rng.standard_normal(shape))

        query = c.input((batch, COUNT, groups * size, depth))
        keys, values = (c.input((batch, groups, ROWS, last), dtype, make=cache) for last in (depth, width))
        masks = [c.input(mask, make=holes)] if mask else []
        c.expect(
            nn.CacheAttention(query, keys, values, c.given(np.array(filled, I64)), *masks, scale=0.3, **options), 64
        )

    case(1, 3, 3, 64, 64, F16, 290, causal=True)
    case(2, 2, 1, 20, 7, F32, [65, 0], (2, 1, COUNT, ROWS), causal=True)
    case(1, 1, 7, 16, 80, F16, 31, (1, 7, 1, ROWS), softcap=2.0)
    case(3, 1, 2, 5, 17, F32, [400, 97, 3], (1, 1, COUNT, 1), causal=True, window=40)
    c.runs = [dict.fromkeys(dims.symbols(COUNT), count) for count in (1, 2, 9, 16, 25, 49, 70)]
