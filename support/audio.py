"""Reads sound files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import soundfile  # type: ignore[import-untyped]
import soxr  # type: ignore[import-untyped]

from intarsia.support.errors import RunError

Sound: TypeAlias = npt.NDArray[np.float32]

_BLOCK_FRAMES = 1 << 18


def read_wav(path: str | os.PathLike[str], rate: int | None = None) -> Sound:
    """Returns the mean of the file's channels, between -1 and 1, resampled to `rate` if that is given.

    It reads WAV of any sample format, and also FLAC, Ogg and MP3.
    """
    return np.concatenate(list(read_blocks(path, rate)))


def read_blocks(path: str | os.PathLike[str], rate: int | None = None) -> Iterator[Sound]:
    """Yields the same samples as `read_wav` in pieces, so that a long recording is never in memory whole."""
    try:
        with Path(path).open("rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as file:
            resampler = rate not in (None, file.samplerate) and soxr.ResampleStream(file.samplerate, rate, 1)
            block = file.read(_BLOCK_FRAMES, "float32", always_2d=True)
            if not len(block):
                raise RunError(f"{path} holds no sound. Record it again.")
            while len(block):
                samples, block = block.mean(axis=1), file.read(_BLOCK_FRAMES, "float32", always_2d=True)
                yield resampler.resample_chunk(samples, last=not len(block)) if resampler else samples
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except soundfile.LibsndfileError as error:
        raise RunError(f"{path} cannot be read as sound: {error.error_string} Save it as a WAV file.") from None
