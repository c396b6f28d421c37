"""Interpolates a tensor: on a regular grid to resize it, or at computed coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, new_block, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import F32, F64, I32, I64, DType
from intarsia.importers.common import arithmetic, indexing, loops
from intarsia.importers.common.arithmetic import affine, fold_over
from intarsia.importers.guarding import fit
from intarsia.importers.rules import Attributes, Emitter, in_single_precision, shape_of

_TABULATED = 1 << 20
_TAPS_AT_ONCE = 4
_TIE = 1e-6
"""A coordinate this near to a half is a tie, as in ONNX Runtime: a scale such as 0.3 is not exact in float32."""

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Border: TypeAlias = Literal["zeros", "border", "reflection"]
Tap: TypeAlias = tuple[Value, Value]
"""A filter tap's whole coordinates, as floats that may be out of range, and their weights."""


@dataclass(frozen=True)
class Resampling(Attributes):
    """How to resample. The fields have the names and defaults of ONNX's Resize."""

    mode: Mode = "nearest"
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ] = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation_value: float = 0.0


@dataclass(frozen=True)
class Stretch:
    """How one axis is resized."""

    axis: int
    size: Dim
    scale: float | Value | None = None
    """The scale factor. It defaults to the ratio of the sizes."""
    crop: tuple[Operand, Operand] = (0.0, 1.0)
    multiplies: bool = False
    """Whether coordinates are multiplied by the scale's inverse, as in PyTorch, rather than divided by the scale."""


def scaled(b: Emitter, size: Dim, scale: float, precision: type[np.floating[Any]] = np.float32) -> Dim:
    """Returns `floor(size * scale)`, with the product rounded to `precision`.

    If no integer formula gives the same results, the size is computed at run time.
    """
    ratio = Fraction(scale).limit_denominator(1024)
    sizes = np.arange(dims.lower(size), min(dims.upper(size), dims.lower(size) + _TABULATED) + 1)
    results = (sizes.astype(precision) * precision(scale)).astype(I64)
    if isinstance(size, int):
        return int(results.item())
    if (results == sizes * ratio.numerator // ratio.denominator).all():
        return size * ratio.numerator // ratio.denominator
    count = b.cast(b.mul(b.cast(b.constant(size), np.dtype(precision)), scale), I64)
    return b.size_from(count, int(precision(dims.upper(size)) * precision(scale)))


def resize(b: Builder, x: Value, stretches: Sequence[Stretch], how: Resampling) -> Value:
    crops = how.coordinate_transformation_mode == "tf_crop_and_resize"
    stretches = [s for s in stretches if s.size != shape_of(x)[s.axis] or s.scale not in (None, 1) or crops]
    places = {stretch.axis: _places(b, shape_of(x)[stretch.axis], stretch, how) for stretch in stretches}
    if not crops and (whole := _as_one_op(x, places, how)) is not None:
        return b.emit(whole)
    dtype, source = tensor(x).dtype, shape_of(x)
    x = x if how.mode == "nearest" or dtype == F64 else b.cast(x, F32)
    for stretch in stretches:
        x = _resample(b, x, stretch, places[stretch.axis], how)
    x = b.cast(x, dtype)
    for axis in places if crops else ():
        inside = arithmetic.between(b, places[axis], 0, source[axis] - 1)
        x = b.select(indexing.along(b, inside, axis, tensor(x).rank), x, how.extrapolation_value)
    return x


def _float(b: Builder, number: Operand) -> Value:
    return b.cast(number if isinstance(number, Value) else b.constant(number), F32)


def _places(b: Builder, source: Dim, stretch: Stretch, how: Resampling) -> Value:
    """Finds where each result index lies in the source.

    The arithmetic is the source framework's, in float32, except where the choice between two nearest elements
    depends on it: there a ratio of sizes is worked out in doubles, which give every exact half.
    """
    size = stretch.size
    require(dims.upper(source) > 0 or size == 0, "there is nothing to resize")
    is_tabulated = isinstance(size, int) and size <= _TABULATED
    index = b.constant(np.arange(dims.upper(size)), F32) if is_tabulated else b.cast(b.iota(size), F32)
    scale = b.div(_float(b, size), source) if stretch.scale is None else _float(b, stretch.scale)

    def unscaled(position: Value) -> Value:
        if stretch.multiplies:
            return b.mul(
                position, b.div(_float(b, source), size) if stretch.scale is None else 1 / cast(float, stretch.scale)
            )
        if stretch.scale is None and how.mode == "nearest" and how.nearest_mode.startswith("round"):
            return b.div(b.mul(b.cast(position, F64), source), size)
        return b.div(position, scale)

    match how.coordinate_transformation_mode:
        case "asymmetric":
            place = unscaled(index)
        case "align_corners":
            place = b.div(b.mul(index, source - 1), dims.maximum(size - 1, 1))
        case "tf_half_pixel_for_nn":
            place = unscaled(b.add(index, 0.5))
        case "tf_crop_and_resize":
            start, end = (_float(b, edge) for edge in stretch.crop)
            run = b.mul(b.mul(b.add(index, 0.5) if size == 1 else index, b.sub(end, start)), source - 1)
            place = b.add(b.div(run, dims.maximum(size - 1, 1)), b.mul(start, source - 1))
        case kind:
            place = b.sub(unscaled(b.add(index, 0.5)), 0.5)
            if kind == "half_pixel_symmetric" and stretch.scale is not None:
                place = b.add(place, b.mul(b.sub(source, b.div(size, scale)), 0.5))
            if kind == "pytorch_half_pixel" and dims.lower(size) <= 1:
                place = b.select(b.less(1, _float(b, size)), place, 0)
    return place


def _nearest(b: Builder, place: Value, how: Resampling) -> Value:
    if how.nearest_mode.startswith("round"):
        place = b.add(b.cast(place, F64), (0.5 + _TIE) * (1 if how.nearest_mode == "round_prefer_ceil" else -1))
    return b.apply(nn.Floor, place) if how.nearest_mode in ("floor", "round_prefer_ceil") else arithmetic.ceil(b, place)


def _as_one_op(x: Value, places: dict[int, Value], how: Resampling) -> nn.Resize | None:
    """Returns an `nn.resize` that samples these coordinates, if there is one, since backends have kernels for it."""
    of = tensor(x)
    linear = how.mode == "linear" and of.dtype == F32 and not how.antialias
    if of.rank != 4 or not of.is_static or of.size == 0 or not (linear or how.mode == "nearest"):
        return None
    axes = (2, 3) if set(places) <= {2, 3} else (1, 2)
    wanted = []
    scratch = Builder(new_block())
    for axis in axes:
        place = places.get(axis) or scratch.constant(np.arange(of.static_shape[axis]), F32)
        if (fixed := nn.constant_of(place if linear else _nearest(scratch, place, how))) is None or not fixed.size:
            return None
        wanted.append(fixed.clip(0, of.static_shape[axis] - 1))
    for coordinates in ("asymmetric", "half_pixel", "align_corners") if places and set(places) <= set(axes) else ():
        layout: nn.Layout = "nchw" if axes == (2, 3) else "nhwc"
        op = nn.Resize(x, layout, tuple(map(len, wanted)), "bilinear" if linear else "nearest", coordinates)
        reads = [low + (high - low) * weight for low, high, weight in map(op.samples, (0, 1))]
        if all(np.allclose(read, place, rtol=3e-7, atol=1e-6) for read, place in zip(reads, wanted)):
            return op
        op.drop_all_references()
    return None


def _resample(b: Builder, x: Value, stretch: Stretch, place: Value, how: Resampling) -> Value:
    axis, source = stretch.axis, shape_of(x)[stretch.axis]

    def read(at: Value) -> Value:
        return b.gather(x, _clamped(b, at, source), axis)

    if how.mode == "nearest":
        return read(_nearest(b, place, how))
    shrink = 1.0
    if how.antialias:
        if not isinstance(source, int) or not isinstance(stretch.size, int) or isinstance(stretch.scale, Value):
            return _smoothed_in_a_loop(b, x, stretch, place, how)
        shrink = min(stretch.scale or max(stretch.size, 1) / source, 1)
    taps = _taps(b, place, how.mode, how.cubic_coeff_a, shrink)
    if how.exclude_outside:
        taps = [(at, b.select(arithmetic.between(b, at, 0, source - 1), weight, 0)) for at, weight in taps]
    if how.exclude_outside or how.antialias:
        total = fold_over(b, nn.Add, *(weight for _, weight in taps))
        taps = [(at, b.div(weight, total)) for at, weight in taps]
    dtype, rank = tensor(x).dtype, tensor(x).rank
    # Each term is added as soon as it is made, so that a long filter fuses into a few kernels.
    return reduce(b.add, (b.mul(read(at), indexing.along(b, b.cast(w, dtype), axis, rank)) for at, w in taps))


def _smoothed_in_a_loop(b: Builder, x: Value, stretch: Stretch, place: Value, how: Resampling) -> Value:
    """Applies an antialiasing filter a few taps per iteration, since its width is known only at run time."""
    axis, source, rank = stretch.axis, shape_of(x)[stretch.axis], tensor(x).rank
    scale = b.div(_float(b, dims.maximum(stretch.size, 1)), source) if stretch.scale is None else stretch.scale
    shrink = b.clamp(b.apply(nn.Max, _float(b, scale), b.div(1, _float(b, source))), high=1)
    reach = arithmetic.ceil(b, b.div(1 if how.mode == "linear" else 2, shrink))
    first = b.add(b.apply(nn.Floor, place), b.sub(1, reach))

    def spread(b: Builder, weight: Value) -> Value:
        return indexing.along(b, b.cast(weight, tensor(x).dtype), axis, rank)

    def add_taps(b: Builder, index: Value, sums: Values) -> loops.IterationResult:
        for offset in range(_TAPS_AT_ONCE):
            sums = add_tap(b, b.add(first, affine(b, b.cast(index, F32), _TAPS_AT_ONCE, offset)), sums)
        return loops.IterationResult(sums)

    def add_tap(b: Builder, at: Value, sums: Values) -> Values:
        weight = _filter(b, b.mul(b.apply(nn.Abs, b.sub(at, place)), shrink), how.mode, how.cubic_coeff_a)
        weight = b.select(arithmetic.between(b, at, 0, source - 1), weight, 0) if how.exclude_outside else weight
        term = b.mul(b.gather(x, _clamped(b, at, source), axis), spread(b, weight))
        return b.add(sums[0], term), b.add(sums[1], weight)

    zeros = b.full(replaced(shape_of(x), axis, stretch.size), 0, tensor(x).dtype), b.full([stretch.size], 0, F32)
    _, (total, weights), _ = loops.loop(
        b, b.cast(arithmetic.ceil(b, b.mul(reach, 2 / _TAPS_AT_ONCE)), I64), zeros, add_taps
    )
    return b.div(total, spread(b, weights))


def _index_type(size: Dim) -> DType:
    """Chooses int32 indices where they suffice, because vector kernels do no arithmetic on int64."""
    return I32 if dims.upper(size) < 2**31 else I64


def _clamped(b: Builder, at: Value, size: Dim, dtype: DType | None = None) -> Value:
    dtype = _index_type(size) if dtype is None else dtype
    if (fixed := nn.constant_of(at)) is not None and isinstance(size, int):
        return b.constant(fixed.clip(0, size - 1), dtype)
    return arithmetic.clip(b, b.cast(at, dtype), 0, size - 1)


def _taps(b: Builder, place: Value, mode: Mode, a: float = -0.75, shrink: float = 1) -> list[Tap]:
    """Returns the filter's taps around `place`. To antialias, the filter is widened by `1 / shrink`."""
    below, reach = b.apply(nn.Floor, place), math.ceil((1 if mode == "linear" else 2) / shrink)
    fraction, taps = b.sub(place, below), []
    for offset in range(1 - reach, reach + 1):
        d = affine(b, b.sub(offset, fraction) if offset > 0 else affine(b, fraction, None, -offset), shrink)
        taps.append((affine(b, below, None, offset), _filter(b, d, mode, a)))
    return taps


def _filter(b: Builder, distance: Value, mode: Mode, a: float) -> Value:
    if mode == "linear":
        return b.clamp(b.sub(1, distance), 0)
    near = b.add(b.mul(affine(b, distance, a + 2, -a - 3), arithmetic.square(b, distance)), 1)
    far = b.mul(b.mul(b.sub(distance, 1), a), arithmetic.square(b, b.clamp(b.sub(2, distance), 0)))
    return b.select(b.less(distance, 1), near, far)


def corners(
    b: Builder, images: Value, batch: Value, places: Sequence[Value], mode: Mode, border: Border, aligned: bool = True
) -> list[Value]:
    """Returns the weighted terms whose sum is `images[batch, *places]`, for images [batch, space..., channels]."""
    dtype = _index_type(dims.product(shape_of(images)[:-1]))
    batch, choices = b.cast(batch, dtype), []
    for place, size in zip(places, shape_of(images)[1:-1], strict=True):
        if mode == "nearest":
            taps = [(b.apply(nn.Round, place), b.constant(1, tensor(place).dtype))]
        else:
            taps = _taps(b, place, mode)
        if border == "zeros":
            taps = [(at, b.select(arithmetic.between(b, at, 0, size - 1), weight, 0)) for at, weight in taps]
        elif border == "reflection":
            taps = [(_reflected(b, at, size, aligned), weight) for at, weight in taps]
        choices.append([(_clamped(b, at, size, dtype), weight) for at, weight in taps])
    return [
        b.mul(
            indexing.take(b, images, [batch, *(at for at, _ in corner)]),
            b.unsqueeze(b.cast(fold_over(b, nn.Mul, *(weight for _, weight in corner)), tensor(images).dtype), -1),
        )
        for corner in itertools.product(*choices)
    ]


def _reflected(b: Builder, place: Value, size: Dim, aligned: bool) -> Value:
    """Reflects a coordinate into range: about the outer elements' centres if `aligned`, or else about their edges."""
    margin, span = (0.0, dims.maximum(size - 1, 1)) if aligned else (0.5, size)
    phase = b.apply(nn.Rem, b.apply(nn.Abs, affine(b, place, None, margin)), 2 * span)
    return affine(b, b.sub(span, b.apply(nn.Abs, b.sub(phase, span))), None, -margin)


@in_single_precision
def grid_sample(b: Builder, x: Value, grid: Value, mode: Mode, border: Border, aligned: bool) -> Value:
    """Samples `x` at `grid` [batch, positions..., axes], whose coordinates run from -1 to 1, last axis first."""
    space: Shape = shape_of(x)[2:]
    grid = fit(b, grid, (shape_of(x)[0], *shape_of(grid)[1:]))
    require(shape_of(grid)[:: tensor(x).rank - 1] == (shape_of(x)[0], len(space)), f"{tensor(grid)} misses {tensor(x)}")
    places = []
    for axis, size in enumerate(space):
        unit = b.add(indexing.pick(b, grid, -1, -1 - axis), 1)
        place = b.mul(b.mul(unit, 0.5), size - 1) if aligned else b.mul(b.sub(b.mul(unit, size), 1), 0.5)
        places.append(_reflected(b, place, size, aligned) if border == "reflection" and mode == "nearest" else place)
    batch = indexing.positions(b, shape_of(grid)[:-1], 0)
    terms = corners(b, b.move_axis(x, 1, -1), batch, places, mode, border, aligned)
    return b.move_axis(fold_over(b, nn.Add, *terms), -1, 1)
