"""The kernels of `nn.cache_attention`, at sizes below, at and above the edges of their blocks."""

import numpy as np
import pytest
from kit.graphs import random_array
from kit.numerics import check

from intarsia.dialects import dims, nn
from intarsia.dialects.types import F16, F32, I64

COUNT, ROWS = dims.symbol("n", 1, 70), 300


def attentions(c):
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


@pytest.mark.parametrize(("backend", "kernel"), [("cpu", "cpu.cache_attention"), ("portable", "host.kernel")])
def test_numerics(backend, kernel):
    report = check(attentions, backends=[backend]).report()
    kinds = [each["kind"] for region in report["regions"] + report["host_regions"] for each in region["kernels"]]
    assert kinds == [kernel] * 4
