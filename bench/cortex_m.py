"""Counts the instructions of one inference on an emulated Cortex-M, and measures the firmware's code and RAM.

    python bench/cortex_m.py [NETWORK | MODEL.tflite ...] [--types int8,int16,float32] [--compilers gcc,clang]

It prints a table of docs/speed.md. The networks have the layers of MLPerf Tiny's four, with random weights. Each
answer is first checked against the evaluator. It needs Debian's qemu-system-arm, gcc-arm-none-eabi and
libnewlib-arm-none-eabi.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "test"))

import numpy as np
from counting import counted
from kit.graphs import random_array
from kit.micro_layers import sums
from kit.numerics import Cases
from kit.targets import Firmware, emulator_for
from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, Quant, Tensor

CORES = ("cortex-m4", "cortex-m55")
HARNESS = ("boot", "run")


class Layers(Cases):
    """Builds layers in the element type of their input. Scales keep most results within the type's range."""

    def finished(self, y: Value, x: Value, relu: bool) -> Value:
        of, channels = tensor(x), tensor(y).static_shape[-1]
        gain = (channels / tensor(y.owner.weight).size) ** 0.5
        if of.dtype == F32:
            return self.clamp(y, 0) if relu else y
        to = Tensor((), of.dtype, Quant.of(0.1, -128 * (relu and of.dtype.itemsize == 1)))
        y = integer.rescale(self, y, to, gain / 60 * np.linspace(0.8, 1.2, channels))
        return integer.clamp(self, y, 0) if relu else y

    def conv(
        self, x: Value, channels: int, kernel: tuple[int, int], stride: int = 1, groups: int = 1, relu: bool = True
    ) -> Value:
        *space, depth = tensor(x).static_shape[1:]
        padding = [max((-(-size // stride) - 1) * stride + span - size, 0) for size, span in zip(space, kernel)]
        window = {"before": [each // 2 for each in padding], "after": [each - each // 2 for each in padding]}
        y = sums(self, x, (channels, *kernel, depth // groups), strides=(stride, stride), groups=groups, **window)
        return self.finished(y, x, relu)

    def separable(self, x: Value, channels: int, stride: int = 1) -> Value:
        depth = tensor(x).static_shape[-1]
        return self.conv(self.conv(x, depth, (3, 3), stride, groups=depth), channels, (1, 1))

    def dense(self, x: Value, channels: int, relu: bool = True) -> Value:
        return self.finished(sums(self, x, (tensor(x).static_shape[-1], channels)), x, relu)

    def residual(self, x: Value, y: Value) -> Value:
        if tensor(x).dtype == F32:
            return self.clamp(self.add(x, y), 0)
        return integer.clamp(self, integer.add(self, x, y, Tensor((), tensor(x).dtype, Quant.of(0.15))), 0)

    def classify(self, x: Value, classes: int) -> Value:
        _, *space, channels = tensor(x).static_shape
        return self.dense(self.reshape(self.emit(nn.Pool(x, "average", "nhwc", space)), (1, channels)), classes, False)


def autoencoder(b: Layers, x: Value) -> Value:
    for channels in (128, 128, 128, 128, 8, 128, 128, 128, 128):
        x = b.dense(x, channels)
    return b.dense(x, 640, relu=False)


def ds_cnn(b: Layers, x: Value) -> Value:
    x = b.conv(x, 64, (10, 4), 2)
    for _ in range(4):
        x = b.separable(x, 64)
    return b.classify(x, 12)


def resnet8(b: Layers, x: Value) -> Value:
    x = b.conv(x, 16, (3, 3))
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        y = b.conv(b.conv(x, channels, (3, 3), stride), channels, (3, 3), relu=False)
        x = b.residual(x if stride == 1 else b.conv(x, channels, (1, 1), stride, relu=False), y)
    return b.classify(x, 10)


def mobilenet_v1(b: Layers, x: Value) -> Value:
    x = b.conv(x, 8, (3, 3), 2)
    for channels, stride in zip((16, 32, 32, 64, 64, *[128] * 6, 256, 256), (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)):
        x = b.separable(x, channels, stride)
    return b.classify(x, 2)


NETWORKS: Mapping[str, tuple[Callable[[Layers, Value], Value], tuple[int, ...]]] = {
    "autoencoder": (autoencoder, (1, 640)),
    "ds_cnn": (ds_cnn, (1, 49, 10, 1)),
    "resnet8": (resnet8, (1, 32, 32, 3)),
    "mobilenet_v1": (mobilenet_v1, (1, 96, 96, 3)),
}


def model_of(name: str, dtype: str) -> ModuleOp:
    if name not in NETWORKS:
        return intarsia.compile(name, emit="import").module
    (build, shape), b = NETWORKS[name], Layers()
    b.expect(build(b, b.input(shape, dtype, None if dtype == "float32" else Quant.of(0.1))))
    return b.module()


def rows(name: str, dtype: str, cores: list[str], compilers: list[str], folder: Path, **options: object) -> None:
    module = model_of(name, dtype)
    graph, rng = module.body.block.first_op, np.random.default_rng(0)
    given = [random_array(rng, of.static_shape, of.dtype) for of in map(tensor, graph.block.args)]
    expected = list(evaluate(graph, dict(zip(graph.inputs, given))).values())
    for core in cores:
        firmware = Firmware(module, given, expected, folder, target="thumb", cpu=core, **options)
        arena = firmware.sources.report()["memory"]["arena_bytes"]
        for compiler in compilers:
            for actual, wanted in zip(firmware.on_cortex_m(core, compiler), expected):
                np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max() * (wanted.dtype == F32))
            count = counted(folder, *emulator_for(core), skip=HARNESS)
            figures = " | ".join(f"{each:,}" for each in (count, firmware.code, arena, firmware.ram - arena))
            print(f"| {Path(name).stem} | {given[0].dtype} | {core} | {compiler} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(NETWORKS))
    for flag, default in (("--types", "int8"), ("--cores", ",".join(CORES)), ("--compilers", "gcc")):
        parser.add_argument(flag, default=default, type=lambda text: text.split(","))
    parser.add_argument("--max-ram")
    parser.add_argument("--input-band", type=int)
    given = parser.parse_args()
    options = {"max_ram": given.max_ram, "input_band": given.input_band}
    print("| model | type | core | compiler | instructions | code | arena | other RAM |")
    print("|---|---|---|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        for name, dtype in itertools.product(given.models, given.types):
            rows(name, dtype, given.cores, given.compilers, Path(folder), **options)


if __name__ == "__main__":
    main()
