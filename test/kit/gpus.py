"""Holds what both GPU backends' tests share. A software GPU builds a product's kernel slowly, so cases are few."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kit import sweeps
from kit.graphs import module_of
from kit.needs import needs_library, needs_module
from kit.onnx_models import model_of

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F16, F32, I8, I32, I64, U8, Quant, Tensor
from intarsia.importers.common.caches import attend, keep_cache
from intarsia.runtime.drivers.webgpu import default_options

NEEDS_WEBGPU = [needs_module("wgpu"), needs_library("vulkan_lvp", "mesa-vulkan-drivers")]
on_both = pytest.mark.parametrize(
    "backend",
    [
        pytest.param("gpu", marks=needs_library("OpenCL", "ocl-icd-libopencl1")),
        pytest.param("webgpu", marks=NEEDS_WEBGPU),
    ],
)

SKIPPING = model_of("(float[n,3] x) => (y) { skip = Sin(x) a = Cos(skip) b = Tanh(a) y = Max(b, skip, x) }")
"""With its tanh elsewhere, a device has two regions. The second reads the first's input, and one of its results."""


def needs_webgpu(test):
    for mark in NEEDS_WEBGPU:
        test = mark(test)
    return test


def shim(name, folder, *flags):
    """Builds a library of test/gpu that stands between a driver and the real one, and gives its path."""
    source, library = Path(__file__).parents[1] / "gpu" / name, str(folder / "shim.so")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-Wl,--no-as-needed", *flags, "-o", library], check=True)
    return library


def losing_webgpu(folder):
    """Builds a WebGPU library whose function `lose` takes the latest device away."""
    real = Path(default_options()["webgpu.library"])
    flags = f'-DREAL="{real}"', f"-L{real.parent}", f"-l:{real.name}", f"-Wl,-rpath,{real.parent}"
    return shim("losing.c", folder, *flags)


def in_new_process(script, folder, **environment):
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)


def quantized_layers(c):
    """Channels that fill words and that do not, with zero points on either side."""

    def layer(x, shape, quant, **window):
        weight, dtype = c.weights(shape, tensor(x).dtype, quant), tensor(x).dtype
        sums = c.emit(nn.Conv(x, weight, c.constant(np.arange(shape[0]) * 97 - 900, I32), "nhwc", **window))
        result = Tensor((), dtype, Quant.of(0.2 * np.prod(shape[1:]) ** 0.5, 3 if dtype == I8 else 131))
        return c.expect(integer.rescale_conv(c, sums, x, weight, result))

    padded = {"before": (1, 1), "after": (1, 1)}
    x = layer(
        c.input((1, 5, 7, 8), I8, Quant.of(0.1, -7)),
        (12, 3, 3, 8),
        Quant.of(np.linspace(0.01, 0.02, 12), 0, 0),
        **padded,
    )
    c.expect(nn.Pool(layer(x, (12, 3, 3, 1), Quant.of(0.02), groups=12, **padded), "average", "nhwc", (2, 2)))
    layer(c.input((1, 4, 5, 3), U8, Quant.of(0.1, 99)), (7, 1, 1, 3), Quant.of(0.02, 120))


def varying_layers(c):
    n = dims.symbol("n", 1, 70)
    c.runs = [dict.fromkeys(dims.symbols(n), size) for size in (1, 70, 9)]
    x = c.emit(nn.LayerNorm(c.input((n, 40)), 1e-5))
    c.expect(c.emit(nn.Gelu(c.matmul(x, c.weights((40, 22)), c.weights((22,))))), 4 * sweeps.SUMS)
    c.expect(nn.Scatter(c.input((70, 6), F16), c.iota(n), c.input((n, 6), F16), appends=True), steps=0)
    c.expect(nn.Softmax(c.input((3, n)), 1), sweeps.SUMS)
    c.expect(nn.Pool(c.input((1, 2, n, 5), F16), "max", "nchw", (1, 2)), steps=0)
    c.expect(c.gather(c.input((5, 3), I8), c.input((n,), I64, make=lambda rng, shape: rng.integers(-5, 5, shape))))


def exact_arithmetic(c):
    """These are the functions that WGSL has to do without 8-bit or 64-bit types, or a correct division."""
    sweeps._arithmetic(c, [np.dtype(name) for name in ("int8", "int64", "uint64")])
    sources = [
        c.given(sweeps.awkward(np.dtype(name))) for name in ("bool", "uint8", "int16", "uint32", "int64", "float32")
    ]
    for dtype in (I8, I64, np.dtype("uint64"), F16, F32):
        c.expect(c.concat([c.cast(x, dtype) for x in sources], 0), steps=0)
    sweeps.conversions(c)
    c.expect(integer.softmax(c, c.input((3, 33), I8, Quant.of(0.1, 3)), Tensor((), I8, Quant.of(1 / 256, -128))))


def functions(c):
    rng = np.random.default_rng(0)
    x = c.given(
        np.concatenate([np.linspace(-7, 7, 401), rng.choice([-1, 1], 400) * 2 ** rng.uniform(-30, 120, 400)]).astype(
            F32
        )
    )
    for op in (nn.Sin, nn.Cos, nn.Atan, nn.Tanh, nn.Erf, nn.Sigmoid):
        c.expect(op(x), steps=16, floor=1)
    c.expect(nn.Rem(x, c.input((801,))), steps=0)
    c.expect(nn.Pow(c.input((99,)), c.given(rng.integers(-3, 6, 99).astype(F32))), steps=64, floor=0)


_CONTEXT, _DEPTH = 80, 8
IDS = np.random.default_rng(1).integers(0, 11, (1, _CONTEXT))
CACHE_BYTES = 2 * 2 * _CONTEXT * _DEPTH * F16.itemsize


def _attention(count):
    rng = np.random.default_rng(0)

    def build(b, ids, positions):
        def heads(number):
            rows = b.add(
                *(b.gather(b.constant(rng.random((_CONTEXT, number, _DEPTH)), F32), at) for at in (ids, positions))
            )
            return b.transpose(rows, (0, 2, 1, 3))

        return attend(b, heads(6), heads(2), heads(2), causal=True, scale=0.5)

    return module_of(build, ids=Tensor((1, count), I64), position_ids=Tensor((1, count), I64))


def attender(most=_CONTEXT):
    """Gives a model that attends to a cache of its embeddings, and has no product for a GPU to build."""
    module = _attention(dims.symbol("n", 1, most))
    keep_cache(module.body.block.first_op, _CONTEXT, F16)
    return module


@cache
def attending():
    """Gives its result for all of `IDS`, worked out with no cache."""
    return evaluate(_attention(_CONTEXT).body.block.first_op, {"ids": IDS, "position_ids": np.arange(_CONTEXT)[None]})[
        "y0"
    ]
