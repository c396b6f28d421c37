"""Defines a speech model's metadata: its audio features and its tokens. docs/speech.md lists the keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from intarsia.support.errors import Error

SETTINGS = "intarsia.speech"

_Count = Annotated[int, msgspec.Meta(gt=0)]
_LEAST_POWER = 1e-10
_DECADES = 8
"""A spectrogram keeps this range below its loudest band."""


class Band(msgspec.Struct, frozen=True, array_like=True):
    """A mel filter, which weighs the Fourier bins from `first` on."""

    first: int
    weights: list[float]


class LogMel(msgspec.Struct, frozen=True):
    """Turns a window of sound into the spectrogram that the encoder takes."""

    rate: _Count
    samples: _Count
    """The length of a window. A shorter sound is filled up with silence."""
    frame: _Count
    hop: _Count
    bands: list[Band]

    def features(self, sound: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns the spectrogram as [1, bands, frames]. Only the frames that the sound reaches are computed."""
        padded = np.pad(np.pad(sound, (0, self.samples - len(sound))), self.frame // 2, "reflect")
        power = np.zeros((len(self.bands), self.samples // self.hop), np.float32)
        reached = min((len(sound) + self.frame) // self.hop + 1, power.shape[1])
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.frame)[:: self.hop][:reached]
        spectra = np.fft.rfft(frames * np.hanning(self.frame + 1)[:-1].astype(np.float32))
        bins = np.ascontiguousarray((spectra.real**2 + spectra.imag**2).T)
        for row, band in zip(power, self.bands):
            row[:reached] = sum(weight * line for weight, line in zip(band.weights, bins[band.first :]))
        levels = np.log10(np.maximum(power, _LEAST_POWER))
        scaled: NDArray[np.float32] = np.maximum(levels, levels.max() - _DECADES) / 4 + 1
        return scaled[None]


class SpeechSettings(msgspec.Struct, frozen=True):
    sound: LogMel
    start: int
    stop: int
    no_timestamps: int
    """The token that asks for plain text. Those after it are times, and the one before it says that no one speaks."""
    time_step: _Count
    """The samples from one time token to the next."""
    latest_first_time: int | None = None
    """The latest time, in steps, at which the first segment of a window may start."""
    languages: dict[str, int] = {}
    tasks: dict[str, int] = {}
    suppressed: list[int] = []
    suppressed_first: list[int] = []


def encode(settings: SpeechSettings) -> dict[str, str]:
    return {SETTINGS: msgspec.json.encode(settings).decode()}


def decode(metadata: Mapping[str, str]) -> SpeechSettings:
    if SETTINGS not in metadata:
        raise Error("The artifact is no speech model. Compile one, as in: intarsia compile openai/whisper-tiny")
    try:
        return msgspec.json.decode(metadata[SETTINGS], type=SpeechSettings)
    except msgspec.DecodeError as error:
        raise Error(f"The artifact's metadata '{SETTINGS}' cannot be read: {error}.") from None
