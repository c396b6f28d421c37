"""Folds explicit padding into the window of the op that reads it."""

from __future__ import annotations

from dataclasses import dataclass
from operator import add
from typing import Any

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.passes.base import Pass
from intarsia.passes.rewriting import has_channel_parameters, producer, rewrite, with_operands


@dataclass(frozen=True)
class FoldPad(Pass):
    """Makes a pad part of the convolution or pool after it, where that op's own padding means the same."""

    name = "fold-pad"

    def run(self, root: Operation) -> None:
        rewrite(root, (into_conv, into_widened_conv, into_average, into_maximum))


def into_conv(op: nn.Conv, b: nn.Builder) -> Value | None:
    pad = _spatial_pad(op, op.x)
    return b.emit(op.updated(**_merged(op, pad))) if pad and pad.fill == pad.tensor.zero else None


def into_widened_conv(op: nn.Conv, b: nn.Builder) -> Value | None:
    """Folds a pad through the rescale that widens a convolution's 16-bit input, which maps the zero point to 0."""
    widening = producer(op.x, nn.Rescale)
    if widening is None or not widening.widens or has_channel_parameters(widening):
        return None
    if (pad := _spatial_pad(op, widening.x)) is None or pad.fill != pad.tensor.zero:
        return None
    return b.emit(op.updated(**_merged(op, pad) | {"x": b.emit(with_operands(widening, [pad.x]))}))


def into_average(op: nn.Pool, b: nn.Builder) -> Value | None:
    """Folds a pad of zeros into an average pool. The zeros count in the average, so the pool's padding must too."""
    if op.combine != "average" or (pad := _spatial_pad(op, op.x)) is None or op.tensor.dtype.kind != "f":
        return None
    if pad.fill != 0 or (any(op.before + op.after) and not op.count_padding):
        return None
    return b.emit(op.updated(**_merged(op, pad), count_padding=True))


def into_maximum(op: nn.Pool, b: nn.Builder) -> Value | None:
    """Folds a pad into a max pool if the fill can never win.

    That holds if no element is below the fill, as after a ReLU, and every window holds at least one element.
    """
    if op.combine != "max" or (pad := _spatial_pad(op, op.x)) is None:
        return None
    clamp = producer(pad.x, nn.Clamp)
    least = min(clamp.bounds) if clamp else nn.extremes(op.tensor.dtype)[0]
    merged = _merged(op, pad)
    reaches_in = all(max(sides) < size for size, *sides in zip(op.kernel, merged["before"], merged["after"]))
    return b.emit(op.updated(**merged)) if pad.fill <= least and reaches_in and set(op.dilations) == {1} else None


def _spatial_pad(op: nn.Conv | nn.Pool, x: Value) -> nn.Pad | None:
    pad = producer(x, nn.Pad)
    if pad is None or pad.mode != "constant" or not all(isinstance(n, int) for n in pad.before + pad.after):
        return None
    return pad if all(op.split(amounts)[::2] == (0, 0) for amounts in (pad.before, pad.after)) else None


def _merged(op: nn.Conv | nn.Pool, pad: nn.Pad) -> dict[str, Any]:
    return {
        "x": pad.x,
        "before": tuple(map(add, op.before, op.split(pad.before)[1])),
        "after": tuple(map(add, op.after, op.split(pad.after)[1])),
    }
