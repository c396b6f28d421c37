"""Spectra. A complex tensor is a pair of real ones, and a Fourier transform is a matrix product."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32
from intarsia.importers.refusals import Unsupported
from intarsia.importers.tflite.node import Complex, Node, Rules

MAX_LENGTH = 8192


def _transform(b: nn.Builder, x: Value, axis: int, length: int, bins: int) -> Complex:
    """Along an axis, which is cut or padded with zeros to `length`."""
    if not 0 < length <= MAX_LENGTH:
        raise Unsupported(f"its length is {length}, and the limit is {MAX_LENGTH}")
    used = dims.upper(dims.minimum(tensor(x).shape[axis], length))
    rows = b.move_axis(b.slice(x, axis, 0, used), axis, -1)
    angles = -2 * np.pi / length * (np.outer(np.arange(used), np.arange(bins)) % length)
    return Complex(*(b.move_axis(b.matmul(rows, b.constant(f(angles), F32)), -1, axis) for f in (np.cos, np.sin)))


def _rfft2d(n: Node) -> Complex:
    b, (height, width) = n.b, n.ints(1)
    rows = _transform(b, n[0], -1, width, width // 2 + 1)
    if height == tensor(n[0]).shape[-2] == 1:
        return rows
    real, imaginary = (_transform(b, part, -2, height, height) for part in (rows.real, rows.imaginary))
    return Complex(b.sub(real.real, imaginary.imaginary), b.add(real.imaginary, imaginary.real))


def _complex(n: Node) -> Complex:
    (x,) = n.items
    require(isinstance(x, Complex), "its operand is not complex")
    assert isinstance(x, Complex)
    return x


def _magnitude(n: Node) -> Value:
    b, x = n.b, _complex(n)
    return b.apply(nn.Sqrt, b.add(b.mul(x.real, x.real), b.mul(x.imaginary, x.imaginary)))


RULES: Rules = {
    "RFFT2D": _rfft2d,
    "REAL": lambda n: _complex(n).real,
    "IMAG": lambda n: _complex(n).imaginary,
    "COMPLEX_ABS": _magnitude,
}
