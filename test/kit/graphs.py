"""Small `nn` graphs for tests, and inputs for them."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import new_block


def module_of(build, **inputs):
    """A module whose graph is `build(builder, *arguments)`. `inputs` are tensor types; outputs are y0, y1, ..."""
    block = new_block(inputs.values())
    builder = nn.Builder(block)
    results = build(builder, *block.args)
    results = tuple(results) if isinstance(results, list | tuple) else (results,)
    builder.insert(nn.Yield(results))
    outputs = tuple(f"y{index}" for index in range(len(results)))
    module = ModuleOp([nn.Graph("main", Region(block), tuple(inputs), outputs)])
    module.verify()
    return module


def random_array(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
