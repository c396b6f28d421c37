"""A small causal model, which attends to its own tokens and knows of no cache."""

import numpy as np
from kit.graphs import module_of

from intarsia.dialects import dims
from intarsia.dialects.types import F32, I64, Tensor
from intarsia.importers.common.caches import attend, keep_cache

WORDS, WIDTH, CONTEXT = 11, 16, 12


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
