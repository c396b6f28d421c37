"""Turns image and sound files into a model's inputs."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intarsia.runtime.tensors import Array, TensorInfo
from intarsia.support.errors import RunError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


@dataclass(frozen=True)
class Media:
    """Says how to prepare image and sound files. The artifact's metadata may supply these fields by name."""

    image_scaling: str | None = None
    sample_rate: int | None = None

    def completed(self, metadata: Mapping[str, str]) -> Media:
        rate = metadata.get("sample_rate", "")
        stored_rate = int(rate) if rate.isdecimal() and int(rate) else None
        return Media(self.image_scaling or metadata.get("image_scaling"), self.sample_rate or stored_rate)

    def image(self, path: Path, tensor: TensorInfo) -> Array:
        """Reads an image, turns it upright, and scales and crops it about its centre to the input's largest shape."""
        from intarsia.dialects.types import F32, Tensor
        from intarsia.passes.quantize import images

        as_bytes = tensor.dtype.itemsize == 1 and self.image_scaling is None
        batch = Tensor((1,) * (4 - len(tensor.shape)) + tensor.shape, F32)
        pixels = images.read(path, batch, "0..255" if as_bytes else self.image_scaling)
        if as_bytes:  # A model of bytes takes the pixels as they are, less 128 if it is signed.
            pixels = pixels - 128 * (tensor.dtype.kind == "i")
        shaped = pixels[None] if len(tensor.shape) == 4 else pixels.reshape(tensor.shape)
        return shaped.astype(tensor.dtype) if as_bytes else _stored(shaped, tensor)

    def sound(self, path: Path, tensor: TensorInfo) -> list[Array]:
        """Returns the sound in frames as long as the input can be. Silence fills a frame that is too short."""
        from intarsia.support.audio import read_wav

        axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        axes = [axis for axis in axes if tensor.min_shape[axis] > 1] or axes[-1:]
        if len(axes) != 1 or not (tensor.dtype.kind == "f" or tensor.scale or tensor.dtype == np.int16):
            raise RunError(
                f"{path} is a sound, but '{tensor.name}' is {tensor.dtype}{list(tensor.shape)}, which is no waveform. "
                "Compute its features, and give them as a .npy file."
            )
        if self.sample_rate is None:
            logging.getLogger("intarsia").warning(
                f"{path} is taken at its own rate. Give the model's with --sample-rate."
            )
        samples, (axis,) = read_wav(path, self.sample_rate), axes
        if tensor.dtype == np.int16 and not tensor.scale:
            samples = samples * 32768
        frames = np.split(samples, range(tensor.shape[axis], len(samples), tensor.shape[axis]))
        length = max(len(frames[0]), tensor.min_shape[axis])
        shape = [length if each == axis else 1 for each in range(len(tensor.shape))]
        return [_stored(np.pad(frame, (0, length - len(frame))), tensor).reshape(shape) for frame in frames]


def _stored(values: Array, tensor: TensorInfo) -> Array:
    """Converts real values to the tensor's type, through its scale and zero point if it has them."""
    if tensor.dtype.kind == "f":
        return values.astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    steps = np.rint(values / (tensor.scale or 1)) + tensor.zero_point
    return np.asarray(np.clip(steps, limits.min, limits.max), tensor.dtype)
