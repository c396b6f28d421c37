"""Recognizes layer norm, RMS norm and softmax."""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.matching import Bindings, matches, may_reround, number
from intarsia.passes.rewriting import Rule, producer

_INVERSE = (nn.Div, 1.0, (nn.Sqrt, "safe"))
_INVERSE_POWER = (nn.Pow, "safe", -0.5)
_NORMALIZED = ((nn.Div, "x", (nn.Sqrt, "safe")), (nn.Mul, "x", _INVERSE), (nn.Mul, "x", _INVERSE_POWER))


def rms_norm(op: nn.Div | nn.Mul, b: nn.Builder) -> Value | None:
    for found in (found for pattern in _NORMALIZED for found in matches(op.value, pattern)):
        x, spread = found["x"], _spread(found["safe"])
        if spread and spread[0] is x and tensor(x) == op.tensor:
            return b.emit(nn.LayerNorm(x, spread[1], centred=False))
    return None


def layer_norm(op: nn.LayerNorm, b: nn.Builder) -> Value | None:
    """Recognizes the RMS norm of `x - mean(x)` as a layer norm."""
    difference = None if op.centred else producer(op.x, nn.Sub)
    if difference and _averaged(difference.y) is difference.x:
        return b.emit(op.updated(x=difference.x, centred=True))
    return None


def keras_layer_norm(op: nn.Add, b: nn.Builder) -> Value | None:
    """Recognizes `x * k + (bias - mean * k)`, where `k` is the gain divided by the standard deviation."""
    for found in matches(op.value, (nn.Add, (nn.Mul, "x", "k"), (nn.Sub, "bias", (nn.Mul, "mean", "k")))):
        for pattern in (_INVERSE, (nn.Mul, _INVERSE, "gain")):
            for whole in matches(found["k"], pattern, found):
                if (normalized := _keras_normalized(whole, b)) is not None:
                    return b.add(b.mul(normalized, whole["gain"]) if "gain" in whole else normalized, whole["bias"])
    return None


def _keras_normalized(found: Bindings, b: nn.Builder) -> Value | None:
    x, spread = found["x"], _spread(found["safe"])
    if spread is None or _averaged(found["mean"]) is not x or tensor(found["safe"]) != tensor(found["mean"]):
        return None
    return b.emit(nn.LayerNorm(x, spread[1])) if any(matches(spread[0], (nn.Sub, "x", "mean"), found)) else None


def softmax(op: nn.Div, b: nn.Builder) -> Value | None:
    """Recognizes a softmax only if it subtracts the maximum first. Other forms overflow, and the op would hide that."""
    for found in matches(op.y, (nn.Reduce, (nn.Exp, (nn.Sub, "x", "peak")))):
        total, peak = producer(op.y, nn.Reduce), producer(found["peak"], nn.Reduce)
        if total and peak and (total.combine, peak.combine) == ("sum", "max") and may_reround(op.x):
            fits = total.x is op.x and peak.x is found["x"] and total.axes == peak.axes and len(peak.axes) == 1
            return b.emit(nn.Softmax(peak.x, *peak.axes)) if fits else None
    return None


def _spread(safe: Value) -> tuple[Value, float] | None:
    """Returns the `x` and `epsilon` of `mean(x * x) + epsilon`."""
    total = producer(safe, nn.Add)
    mean, epsilon = (total.x, number(total.y)) if total else (safe, 0.0)
    square = _averaged(mean)
    product = producer(square, nn.Mul) if square else None
    return (product.x, epsilon) if product and product.x is product.y and epsilon is not None else None


def _averaged(mean: Value) -> Value | None:
    """Returns the value that `mean` averages along the last axis."""
    op = producer(mean, nn.Reduce)
    return op.x if op and op.combine == "mean" and op.axes == (op.tensor.rank - 1,) and may_reround(mean) else None


RULES: tuple[Rule, ...] = (rms_norm, layer_norm, keras_layer_norm, softmax)
