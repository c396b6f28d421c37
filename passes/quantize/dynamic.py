"""Rewrites products of 8-bit weights with activations whose scale is chosen in each run."""

from __future__ import annotations

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32
from intarsia.passes.matching import matches
from intarsia.passes.quantize.stored import stored_of
from intarsia.passes.rewriting import producer

_WITH_ZERO = (nn.Mul, (nn.Sub, (nn.Cast, "steps"), "zero"), "scale")
_WITHOUT_ZERO = (nn.Mul, (nn.Cast, "steps"), "scale")


def dynamic_product(op: nn.MatMul, b: nn.Builder) -> Value | None:
    """Multiplies the stored values, and applies each row's zero point and scale to the sums instead."""
    x, weight = op.x, stored_of(op.weight)
    while (reshape := producer(x, nn.Reshape)) and tensor(reshape.x).shape[-1:] == tensor(x).shape[-1:]:
        x = reshape.x
    found = next(matches(x, _WITH_ZERO), None) or next(matches(x, _WITHOUT_ZERO), None)
    if found is None or weight is None or (values := nn.constant_of(weight)) is None:
        return None
    steps, of, (*rows, depth) = found["steps"], tensor(weight), tensor(op.x).shape
    parameters = [found[name] for name in ("scale", "zero") if name in found]
    if not all(each.dtype.kind in "iu" and each.dtype.itemsize == 1 for each in (tensor(steps), of)):
        return None
    if any(tensor(value).shape[-1] != 1 for value in parameters) or tensor(steps).shape != tensor(x).shape:
        return None
    if of.rank != 2 or integer.quant_of(of).axis == 0 or tensor(steps).quant or dims.upper(depth) * 255**2 >= 2**31:
        return None
    scale, *zero = (b.reshape(b.broadcast(value, (*tensor(x).shape[:-1], 1)), (*rows, 1)) for value in parameters)
    sums = b.cast(b.matmul(b.reshape(steps, (*rows, depth)), weight), F32)
    if zero:
        sums = b.sub(sums, b.mul(zero[0], b.constant((values - of.zeros).sum(0), F32)))
    y = b.mul(b.mul(sums, scale), b.constant(of.scales))
    return y if op.bias is None else b.add(y, op.bias)
