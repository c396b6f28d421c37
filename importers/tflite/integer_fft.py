"""Real Fourier transforms of 16- and 32-bit integers, which match TFLite Micro's KISS FFT bit for bit.

Each stage divides by its radix, so that nothing overflows, and so both directions divide by the length.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import I16, I32, I64, Array, DType
from intarsia.importers.common import fourier, movement
from intarsia.importers.refusals import Unsupported

Pair: TypeAlias = tuple[Value, Value]
"""A real and an imaginary part, each in a type that holds a product of two samples."""


@dataclass(frozen=True)
class IntegerFft:
    b: nn.Builder
    dtype: DType
    length: int
    inverse: bool

    def apply(self, x: Value) -> Value:
        """Takes [rows, length], and gives [rows, length + 2] with the parts of each bin together, or the reverse."""
        if self.length < 4 or self.length.bit_count() != 1:
            raise Unsupported(f"its length is {self.length}, and a transform of integers needs a power of two")
        b, rows = self.b, tensor(x).shape[0]
        pairs = fourier.parts_of(b, b.reshape(b.cast(x, self._wide), (rows, -1, 2)))
        y = self._complex(self._packed(pairs)) if self.inverse else self._unpacked(self._complex(pairs))
        return b.reshape(b.cast(fourier.from_parts(b, *y), self.dtype), (rows, -1))

    @property
    def _wide(self) -> DType:
        return I32 if self.dtype == I16 else I64

    def _wrapped(self, x: Value) -> Value:
        return self.b.cast(self.b.cast(x, self.dtype), self._wide)

    def _rounded(self, product: Value) -> Value:
        bits = 8 * self.dtype.itemsize - 1
        return self._wrapped(self.b.apply(nn.ShiftRight, self.b.add(product, 1 << bits - 1), bits))

    def _divided(self, z: Pair, radix: int) -> Pair:
        real, imaginary = (self._rounded(self.b.mul(part, np.iinfo(self.dtype).max // radix)) for part in z)
        return real, imaginary

    def _turned(self, z: Pair, turns: Array) -> Pair:
        b, angles = self.b, (2 if self.inverse else -2) * np.pi * turns
        cos, sin = (
            b.constant(np.floor(0.5 + np.iinfo(self.dtype).max * f(angles)), self._wide) for f in (np.cos, np.sin)
        )
        real, imaginary = b.sub(b.mul(z[0], cos), b.mul(z[1], sin)), b.add(b.mul(z[0], sin), b.mul(z[1], cos))
        return self._rounded(real), self._rounded(imaginary)

    def _butterfly(self, x: Pair, y: Pair) -> tuple[Pair, Pair]:
        b = self.b
        return (b.add(x[0], y[0]), b.add(x[1], y[1])), (b.sub(x[0], y[0]), b.sub(x[1], y[1]))

    def _conjugate(self, z: Pair) -> Pair:
        return z[0], self.b.apply(nn.Neg, z[1])

    def _taken(self, z: Pair, indices: Array, axis: int = 1) -> Pair:
        real, imaginary = (self.b.gather(part, self.b.constant(indices, I32), axis) for part in z)
        return real, imaginary

    def _joined(self, pairs: list[Pair], axis: int) -> Pair:
        real, imaginary = (self._wrapped(self.b.concat(parts, axis)) for parts in zip(*pairs))
        return real, imaginary

    def _complex(self, z: Pair) -> Pair:
        """Transforms [rows, length / 2] by stages of radix 4, after one of radix 2 if the length needs it."""
        b, rows, count = self.b, tensor(z[0]).shape[0], self.length // 2
        radices = [2] * (count.bit_length() % 2 == 0) + [4] * ((count.bit_length() - 1) // 2)
        z, span = self._taken(z, np.arange(count).reshape(radices).transpose().ravel()), 1
        for radix in radices:
            blocks = self._divided(
                (b.reshape(z[0], (rows, -1, radix, span)), b.reshape(z[1], (rows, -1, radix, span))), radix
            )
            first, *rest = zip(*(movement.chunks(b, part, radix, 2) for part in blocks))
            turned = [self._turned(leg, q * np.arange(span) / (radix * span)) for q, leg in enumerate(rest, 1)]
            if radix == 2:
                legs = list(self._butterfly(first, turned[0]))
            else:
                (even, even_gap), (odd, odd_gap) = self._butterfly(first, turned[1]), self._butterfly(*turned[::2])
                quarters = self._butterfly(even_gap, self._conjugate(odd_gap[::-1]))[:: -1 if self.inverse else 1]
                legs = [leg for pair in zip(self._butterfly(even, odd), quarters) for leg in pair]
            z, span = self._joined(legs, 2), span * radix
        return b.reshape(z[0], (rows, count)), b.reshape(z[1], (rows, count))

    def _mixed(self, z: Pair) -> tuple[Pair, Pair]:
        """Combines bins 1 to length / 4 with their mirror images. Gives what those bins and their images become."""
        b, bins = self.b, np.arange(1, self.length // 4 + 1)
        own, mirrored = self._taken(z, bins), self._conjugate(self._taken(z, self.length // 2 - bins))
        total, gap = self._butterfly(self._divided(own, 2), self._divided((mirrored[0], self._wrapped(mirrored[1])), 2))
        total, gap = ((self._wrapped(real), self._wrapped(imaginary)) for real, imaginary in (total, gap))
        low, high = self._butterfly(total, self._turned(gap, bins / self.length + 0.25))
        high = self._conjugate(high)
        if not self.inverse:
            low, high = (
                (b.apply(nn.ShiftRight, real, 1), b.apply(nn.ShiftRight, imag, 1)) for real, imag in (low, high)
            )
        return self._taken(low, bins[:-1] - 1), self._taken(high, bins[::-1] - 1)

    def _unpacked(self, z: Pair) -> Pair:
        """Gives the spectrum of real samples, from that of the same samples taken as pairs."""
        b, (even, odd) = self.b, self._divided(self._taken(z, np.array([0])), 2)
        zero = b.full(tensor(even).shape, 0, self._wide)
        return self._joined([(b.add(even, odd), zero), *self._mixed(z), (b.sub(even, odd), zero)], 1)

    def _packed(self, z: Pair) -> Pair:
        b, (first, last) = self.b, (self._taken(z, np.array([index]))[0] for index in (0, self.length // 2))
        ends = self._divided((self._wrapped(b.add(first, last)), self._wrapped(b.sub(first, last))), 2)
        return self._joined([ends, *self._mixed(z)], 1)
