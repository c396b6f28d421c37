"""Lays weights out, at compile time, in the order that the inner loops read them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.dialects import cpu
from intarsia.dialects.types import I8, I16, I32, I64, U32, Array


@dataclass(frozen=True)
class Excess:
    """The extra steps that `excess_NAME` runs. Column vector `v` has those from `spans[v]` to `spans[v + 1]`."""

    spans: Array
    places: Array
    weights: Array


def padded(array: Array, axis: int, multiple: int) -> Array:
    missing = -array.shape[axis] % multiple
    return np.pad(array, [(0, missing * (i == axis % array.ndim)) for i in range(array.ndim)]) if missing else array


def as_steps(runs: Array, per_step: int, lanes: int) -> Array:
    """Rearranges [batches, runs, length, columns] as [batches, steps, vectors, lanes, per_step], padded with 0."""
    runs = padded(padded(runs, 2, per_step), 3, lanes)
    batches, count, length, columns = runs.shape
    steps = runs.reshape(batches, count * length // per_step, per_step, columns // lanes, lanes)
    return np.moveaxis(steps, 2, -1)


def as_panels(steps: Array, vectors: int) -> Array:
    """Packs each batch as consecutive panels, and each panel as its steps. Integers take 8 bits if they all fit."""
    dtype = steps.dtype if steps.dtype.kind != "i" else I8 if cpu.fits_int8(steps) else I16
    packed = np.empty((len(steps), steps[0].size), dtype)
    vector_size = steps[0, :, 0].size
    for start in range(0, steps.shape[2], vectors):
        panel = steps[:, :, start : start + vectors]
        packed[:, start * vector_size :][:, : panel[0].size] = panel.reshape(len(steps), -1)
    return packed


def in_halves(steps: Array) -> Array:
    """Orders each vector as the first half of every lane's weights, and then the second half."""
    return steps.reshape(*steps.shape[:-1], 2, -1).swapaxes(-3, -2).reshape(steps.shape)


def crossed_terms(steps: Array) -> Array:
    """Returns, as [batches, columns], the products of weights with weights that `i16_crossed` adds to each sum."""
    return np.asarray((steps[..., :2].astype(I32) * steps[..., 2:]).sum((1, 4), I64).reshape(len(steps), -1))


def as_bfloats(weights: Array) -> Array:
    """Rounds finite floats to bfloat16, with ties to even."""
    bits = np.ascontiguousarray(weights).view(U32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, cpu.BF16)


def split_excess(steps: Array, places: Array, multiply: cpu.Multiply) -> tuple[Array, Excess | None]:
    """Splits weights into the part that the multiply instruction can hold, and an excess for extra steps to add.

    `places` says where each step reads its activations.
    """
    parts = [cpu.fitting_part(steps, multiply)]
    while (steps := steps - parts[-1]).any():
        parts.append(cpu.fitting_part(steps, multiply))
    if len(parts) == 1:
        return parts[0], None
    by_vector = np.concatenate(parts[1:], 1).swapaxes(1, 2)
    needed = by_vector.any((3, 4))
    spans = np.concatenate([[0], needed.sum(2).cumsum()])
    found = np.broadcast_to(np.tile(places, len(parts) - 1), needed.shape)[needed]
    excess = in_halves(by_vector[needed]) if cpu.MULTIPLY_STEPS[multiply].in_halves else by_vector[needed]
    return parts[0], Excess(spans.astype(I32), found.astype(I32), excess.astype(I8))
