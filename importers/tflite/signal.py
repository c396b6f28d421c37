"""Spectra of floats. A complex tensor is a pair of real ones."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, Array
from intarsia.importers.common import fourier
from intarsia.importers.tflite.node import Complex, Node, Rules


def _rfft2d(n: Node) -> Complex:
    b, (height, width) = n.b, n.ints(1)
    y = fourier.transform(b, b.unsqueeze(n[0], -1), -2, width, onesided=True)
    is_one_row = height == tensor(n[0]).shape[-2] == 1
    return Complex(*fourier.parts_of(b, y if is_one_row else fourier.transform(b, y, -3, height)))


def _complex(n: Node) -> Complex:
    (x,) = n.items
    require(isinstance(x, Complex), "its operand is not complex")
    assert isinstance(x, Complex)
    return x


def _magnitude(n: Node) -> Value:
    b, x = n.b, _complex(n)
    return b.apply(nn.Sqrt, b.add(b.mul(x.real, x.real), b.mul(x.imaginary, x.imaginary)))


def _spectrogram(n: Node) -> Value:
    """Takes [samples, channels]. Each frame has a periodic Hann window, and is padded to a power of two."""
    b, options = n.b, n.operator.named_options
    size = options["window_size"]
    window = b.constant(np.sin(np.pi * np.arange(size) / size) ** 2, F32)
    frames = b.mul(fourier.frames(b, b.transpose(n[0], (1, 0)), 1, size, options["stride"]), window)
    power = fourier.power(
        b, fourier.transform(b, b.unsqueeze(frames, -1), 2, 1 << (size - 1).bit_length(), onesided=True)
    )
    return power if options["magnitude_squared"] else b.apply(nn.Sqrt, power)


def _mel_filters(bins: int, rate: int, low: float, high: float, channels: int) -> Array:
    """Builds [bins, channels] of triangles, whose corners are evenly spaced in mels."""
    hertz, index = rate / 2 / (bins - 1), np.arange(bins)
    corners = np.linspace(np.log1p(low / 700), np.log1p(high / 700), channels + 2)
    distances = np.abs(np.log1p(index * hertz / 700)[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    is_used = (index >= int(1.5 + low / hertz)) & (index <= int(high / hertz))
    return np.asarray((1 - distances).clip(0) * is_used[:, None])


def _mfcc(n: Node) -> Value:
    b, options = n.b, n.operator.named_options
    channels, band = (
        options["filterbank_channel_count"],
        (int(options[f"{end}_frequency_limit"]) for end in ("lower", "upper")),
    )
    filters = _mel_filters(tensor(n[0]).static_shape[-1], n.ints(1)[0], next(band), next(band), channels)
    energies = b.matmul(b.apply(nn.Sqrt, n[0]), b.constant(filters, F32))
    angles = np.outer(np.arange(channels) + 0.5, np.arange(options["dct_coefficient_count"])) * np.pi / channels
    return b.matmul(b.apply(nn.Log, b.clamp(energies, 1e-12)), b.constant(np.sqrt(2 / channels) * np.cos(angles), F32))


RULES: Rules = {
    "RFFT2D": _rfft2d,
    "REAL": lambda n: _complex(n).real,
    "IMAG": lambda n: _complex(n).imaginary,
    "COMPLEX_ABS": _magnitude,
    "AudioSpectrogram": _spectrogram,
    "Mfcc": _mfcc,
}
