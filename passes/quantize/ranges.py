"""Records the values that a tensor takes during calibration, and chooses the range to quantize it to."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from intarsia.dialects.types import F32, F64, I64, Array, Quant
from intarsia.passes.quantize.settings import Settings

Range: TypeAlias = tuple[float, float]

BINS = 8192
STEPS = 255
COUNTED_AT_FIRST, COUNTED_LATER = 1 << 18, 1 << 13
"""How many values of an array are counted: more at first, since the samples may be few."""
SMALLEST, LARGEST = 2.0**-60, 2.0**60
"""Outside these magnitudes, a scale or a product of two scales would leave the range of float32."""


@dataclass
class Histogram:
    """Counts values in bins from `-reach` to `reach`, a power of two.

    Doubling `reach` merges pairs of bins, so one pass over the data is enough. In a large array, every value above half
    the largest is counted, since those decide the range, and the rest are sampled.
    """

    low: float = 0.0
    high: float = 0.0
    is_finite: bool = True
    reach: float = 0.0
    zeros: int = 0
    """Zeros are counted apart, since 0 is stored exactly at any scale."""
    counts: Array = field(default_factory=lambda: np.zeros(BINS, I64))

    def add(self, array: Array, counted: int = COUNTED_AT_FIRST) -> None:
        """Samples about `counted` of the array's values. If `counted` is 0, only the extremes are recorded."""
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        self.is_finite &= low > -LARGEST and high < LARGEST
        if not self.is_finite:
            return
        self._widen(low, high)
        if not counted:
            return
        values = array.ravel("K")
        if (stride := values.size // counted) < 2:
            self._count(values)
            return
        # A stride that is coprime with the size visits every channel, row and column equally.
        stride = next(step for step in itertools.count(stride) if math.gcd(step, values.size) == 1)
        drawn, edge = values[stride // 2 :: stride].copy(), max(-low, high) / 2
        self._count(drawn[np.abs(drawn) <= edge], stride)
        if high > edge:
            self._count(values[values > edge])
        if low < -edge:
            self._count(values[values < -edge])

    def merge(self, other: Histogram) -> None:
        self.is_finite &= other.is_finite
        if self.is_finite:
            self._widen(other.low, other.high)
            other._widen(self.low, self.high)
            self.counts += other.counts
            self.zeros += other.zeros

    def _widen(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        reach = 2.0 ** math.frexp(max(-self.low, self.high, SMALLEST))[1]
        while 0 < self.reach < reach:
            self.counts, self.reach = np.pad(self.counts.reshape(-1, 2).sum(1), BINS // 4), 2 * self.reach
        self.reach = reach

    def _count(self, values: Array, weight: int = 1) -> None:
        bins = np.floor(values * F32.type(BINS / 2 / self.reach)).astype(np.intp) + BINS // 2
        zeros = weight * int(np.count_nonzero(values == 0))
        self.counts += weight * np.bincount(bins, minlength=BINS)
        self.counts[BINS // 2] -= zeros
        self.zeros += zeros

    @property
    def obstacle(self) -> str | None:
        """The reason why the value has no range, as a clause about its op, or None if it has one."""
        if not self.is_finite:
            return "it met NaN, infinity or a huge mask in calibration"
        return "it met nothing but zeros in calibration" if self.high - self.low < SMALLEST else None

    def range(self, settings: Settings) -> Range:
        if settings.ranges == "min-max":
            return self.low, self.high
        low, high = self._percentile(settings.percentile) if settings.ranges == "percentile" else self._least_error()
        return (low, high) if high - low >= SMALLEST else (self.low, self.high)

    def _percentile(self, percentile: float) -> Range:
        """Returns the range that leaves out up to `100 - percentile` percent of the values at each end."""
        left_out = (self.counts.sum() + self.zeros) * (1 - percentile / 100)
        below, above = (np.searchsorted(c.cumsum(), left_out, "right") for c in (self.counts, self.counts[::-1]))
        width = 2 * self.reach / BINS
        low, high = below * width - self.reach, self.reach - above * width
        return float(np.clip(low, self.low, 0)), float(np.clip(high, 0, self.high))

    def _least_error(self) -> Range:
        """Returns the range with the least squared error: what each end clips, plus step² / 12 for each value."""
        centres = ((np.arange(BINS) + 0.5) * 2 / BINS - 1) * self.reach
        fractions = np.geomspace(1, 1 / 64, 120)
        lows, highs = self.low * fractions, self.high * fractions
        counts = self.counts.astype(F64)
        under, over = _clipping(centres, counts, lows), _clipping(centres, counts[::-1], -highs)
        errors = under[:, None] + over + counts.sum() * ((highs - lows[:, None]) / STEPS) ** 2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[low]), float(highs[high])


def _clipping(centres: Array, counts: Array, lows: Array) -> Array:
    """Sums the squared distances by which values lie below each of `lows`."""
    moments = np.pad((counts * centres ** np.arange(3)[:, None]).cumsum(1), ((0, 0), (1, 0)))
    count, total, squares = moments[:, np.searchsorted(centres, lows)]
    return np.asarray(count * lows**2 - 2 * lows * total + squares)


def activation_quant(low: float, high: float) -> Quant:
    """Returns the int8 quantization of a range that includes 0, so that 0 is exact."""
    scale = (high - low) / STEPS
    return Quant.of(scale, round(-128 - low / scale))


def weight_quant(weights: Array, axis: int, bias: Array | None, x_scale: float) -> Quant:
    """Returns symmetric per-channel scales. A near-zero channel's scale is raised until its bias fits the
    accumulator."""
    scales = np.abs(weights).max(tuple(other for other in range(weights.ndim) if other != axis), initial=0) / 127
    if bias is not None:
        scales = np.maximum(scales, np.abs(bias) / x_scale / 2**24)
    return Quant.of(np.where(scales > SMALLEST, scales, max(scales.max(), SMALLEST)), 0, axis)
