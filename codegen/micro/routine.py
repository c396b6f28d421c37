"""Writes an inner loop in Thumb assembly, and packs the data that it reads."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import xxhash

from intarsia.codegen.kernel_source import KernelSource
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu import MicroLayer
from intarsia.dialects.types import F32, I32, U8, Array

HEADER = {name: 4 * word for word, name in enumerate(("x_step", "out_step", "width", "zero", "loops", "low", "high"))}
"""The offset of each word of the header. `width` and `loops` are counts, in whatever unit suits the routine."""
HEADER_BYTES = 32

_SAVED_VECTORS = re.compile(r"\b(q[4-7]|s(1[6-9]|[23]\d))\b(?<!\.s16)(?<!\.s32)")


@dataclass(frozen=True)
class Job:
    """The work of one routine. The steps are the strides between pixels, in bytes."""

    layer: MicroLayer
    x_step: int
    out_step: int
    tile_pixels: int = 1

    @property
    def x_bytes(self) -> int:
        return tensor(self.layer.x).dtype.itemsize


class Routine:
    """A `micro_routine` of include/routine.h. On entry r0 is `x`, r1 `data`, r2 `out` and r3 `pixels`."""

    def __init__(self, kind: str, job: Job) -> None:
        self.kind, self.job = kind, job
        self.header = {"x_step": job.x_step, "out_step": job.out_step, "zero": job.layer.zero}
        self.stream: list[Array] = []
        """The data that the loop reads after the header. Each array has a row for each group of channels."""
        self._lines: list[str] = []
        self._labels = 0

    def __call__(self, *lines: str) -> None:
        self._lines += lines

    def each(self, template: str, *columns: Iterable[object]) -> None:
        """Writes the template once for each row of the columns."""
        self(*(template.format(*row) for row in zip(*columns)))

    def label(self) -> int:
        """Places a label here, and returns its number."""
        self._labels += 1
        self(f"{self._labels}:")
        return self._labels

    @contextmanager
    def loop(self, *closing: str) -> Iterator[None]:
        """Wraps a loop body. `closing` ends with a branch, which gets the loop's start as its target."""
        start = self.label()
        yield
        self(*closing[:-1], f"{closing[-1]} {start}b")

    @contextmanager
    def pixel_loop(self) -> Iterator[None]:
        """Keeps the pixel's `x` in r8, the header in r9 and `out` in r10. Sets r1 to the stream and r3 to `out`."""
        self("mov r8, r0", "mov r9, r1", "mov r10, r2", "mov r11, r3")
        with self.loop("ldrd r0, r2, [r9]", "add r8, r0", "add r10, r2", "subs r11, #1", "bne"):
            self(f"add r1, r9, #{HEADER_BYTES}", "mov r3, r10")
            yield

    def bounds(self) -> list[str]:
        """Names the bounds that the result is clamped to, besides those of its type."""
        layer = self.job.layer
        return [name for name, bound in (("low", layer.low), ("high", layer.high)) if not math.isinf(bound)]

    def call(self, source: KernelSource, x: str, out: str, pixels: str, extra: str = "NULL") -> None:
        name = f"micro_{self.kind}_{xxhash.xxh32_hexdigest(''.join(self._lines).encode())}"
        source.include("micro/include/routine.h")
        source.shared[name] = self._definition(name)
        source.line(f"{name}({x}, {source.constant(self._data())}, {out}, {pixels}, {extra});")

    def _definition(self, name: str) -> str:
        saves = any(map(_SAVED_VECTORS.search, self._lines))
        entry = ["push {r4-r11, lr}", *["vpush {d8-d15}"] * saves]
        lines = [*entry, *self._lines, *["vpop {d8-d15}"] * saves, "pop {r4-r11, pc}"]
        text = "".join(f'    "{"" if line.endswith(":") else "  "}{line}\\n"\n' for line in lines)
        text = text.replace("EXTRA", f"#{36 + 64 * saves}")
        return f"MICRO_ROUTINE({name}) {{\n  __asm__(\n{text}  );\n}}\n"

    def _data(self) -> Array:
        layer, header = self.job.layer, np.zeros(HEADER_BYTES // 4, I32)
        for name, value in self.header.items():
            header[HEADER[name] // 4] = value
        for name in self.bounds():
            with np.errstate(over="ignore"):
                header.view(F32 if layer.stored == F32 else I32)[HEADER[name] // 4] = getattr(layer, name)
        rows = [np.ascontiguousarray(array).reshape(len(array), -1).view(U8) for array in self.stream]
        return np.concatenate([header.view(U8), np.concatenate(rows, 1).ravel()])


def grouped(array: Array, size: int) -> Array:
    """Splits the channels, which are the first axis, into groups. The last group is filled up with zeros."""
    filled = np.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return filled.reshape(-1, size, *array.shape[1:])


def listed(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"
