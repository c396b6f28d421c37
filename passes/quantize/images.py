"""Reads an image file as a model's input: upright, scaled and cropped about its centre, in RGB or grey."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.types import Array, Tensor
from intarsia.support.errors import OptionError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
SCALINGS = {
    "0..1": "0/255",
    "-1..1": "127.5/127.5",
    "0..255": "0/1",
    "imagenet": "123.675,116.28,103.53/58.395,57.12,57.375",
}
SCALING_HELP = f"{', '.join(SCALINGS)}, or MEAN/STD in pixel values, each one number or R,G,B"
_MODES = {1: "L", 3: "RGB"}


def read(path: Path, of: Tensor, scaling: str | None) -> Array:
    """Reads an image as one row of the batch."""
    from PIL import Image, ImageOps

    shape = [dims.upper(dim) for dim in of.shape[1:]]
    if of.rank != 4 or (shape[0] in _MODES) == (shape[-1] in _MODES):
        raise OptionError(f"{path} is an image, but the model takes {of}. Give .npy files of its real inputs.")
    axis = 0 if shape[0] in _MODES else 2
    channels = shape.pop(axis)
    mean, deviation = _parse(scaling, channels)
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise OptionError(f"{path} has more than 8 bits for a pixel. Give .npy files of the real inputs.")
            upright = ImageOps.exif_transpose(image).convert(_MODES[channels])
    except (OSError, Image.DecompressionBombError) as error:
        raise OptionError(f"Cannot read the image {path}: {error}. Replace or remove that file.") from None
    pixels = np.atleast_3d(np.asarray(ImageOps.fit(upright, (shape[1], shape[0]), Image.Resampling.BILINEAR)))
    scaled: Array = np.moveaxis((pixels - mean) / deviation, 2, axis)
    return scaled if of.dtype.kind == "f" else np.rint(scaled).astype(np.int64)


def _parse(scaling: str | None, channels: int) -> tuple[Array, Array]:
    if scaling is None:
        raise OptionError(
            f"Images need the scaling that the model was trained on. Set --image-scaling: {SCALING_HELP}."
        )
    try:
        parts = [np.array(part.split(","), float) for part in SCALINGS.get(scaling, scaling).split("/")]
        mean, deviation = (np.broadcast_to(part, channels) for part in parts)
        if np.isfinite([mean, deviation]).all() and deviation.all():
            return mean, deviation
    except ValueError:
        pass
    raise OptionError(f"--image-scaling {scaling} does not fit images of {channels} channels. Give {SCALING_HELP}.")
