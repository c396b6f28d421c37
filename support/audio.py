"""Reads sound files."""

import os
from pathlib import Path

import numpy as np
import numpy.typing as npt
import soundfile  # type: ignore[import-untyped]
import soxr  # type: ignore[import-untyped]

from intarsia.support.errors import RunError


def read_wav(path: str | os.PathLike[str], rate: int | None = None) -> npt.NDArray[np.float32]:
    """Returns the mean of the file's channels, between -1 and 1, resampled to `rate` if that is given.

    It reads WAV of any sample format, and also FLAC, Ogg and MP3.
    """
    try:
        with Path(path).open("rb") as stream:
            channels, own_rate = soundfile.read(stream, dtype="float32", always_2d=True)
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except soundfile.LibsndfileError as error:
        raise RunError(f"{path} cannot be read as sound: {error.error_string} Save it as a WAV file.") from None
    if not len(channels):
        raise RunError(f"{path} holds no sound. Record it again.")
    samples = channels.mean(axis=1)
    return np.asarray(samples if rate in (None, own_rate) else soxr.resample(samples, own_rate, rate), np.float32)
