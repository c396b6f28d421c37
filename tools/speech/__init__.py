"""Turns a recording of any length into text, a window at a time."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from intarsia.runtime.session import Session
from intarsia.support import speech_metadata, text_metadata
from intarsia.support.audio import Sound
from intarsia.support.errors import OptionError, RunError
from intarsia.support.suggest import suggestion
from intarsia.tools.speech.decoding import Decoder, Reading, Span

_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_MOST_COMPRESSION = 2.4
"""Text that zlib shrinks by more than this is repeating itself. This and the next two are OpenAI's thresholds."""
_DOUBTFUL_LOG_PROBABILITY = -1.0
_LIKELY_SILENCE = 0.6
_INAUDIBLE = 1e-4


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    """Both times are in seconds from the start of the recording."""
    text: str
    tokens: list[int]


class Transcriber:
    """Transcribes recordings. With no `language`, it uses the one that the model detects in the first speech."""

    def __init__(self, session: Session, language: str | None = None, translate: bool = False) -> None:
        self.settings = settings = speech_metadata.decode(session.metadata)
        if not settings.languages and (translate or language not in (None, "en")):
            raise OptionError("The model knows only English. Leave out --language and --translate.")
        if settings.languages and language not in (None, *settings.languages):
            raise OptionError(
                f"The model has no language '{language}'. {suggestion(str(language), settings.languages)}"
            )
        self._tokenizer = Tokenizer.from_str(text_metadata.decode(session.metadata)[0])
        self._session, self._decoder = session, Decoder(session, settings)
        self._task = "translate" if translate else "transcribe"
        self.language = language

    def segments(self, blocks: Iterable[Sound], timestamps: bool = False) -> Iterator[Segment]:
        """Yields the transcript. Every window but the last uses timestamps, so that the next starts between
        sentences."""
        window, rate = self.settings.sound.samples, self.settings.sound.rate
        unread, sound, offset = iter(blocks), np.zeros(0, np.float32), 0
        while True:
            while len(sound) <= window and (block := next(unread, None)) is not None:
                sound = np.concatenate([sound, block])
            if not len(sound):
                return
            spans, heard = self._hear(sound[:window], timestamps or len(sound) > window)
            for span in spans:
                start, end = (offset + min(time, len(sound)) for time in (span.start, span.end))
                yield Segment(start / rate, end / rate, self._tokenizer.decode(span.tokens), span.tokens)
            sound, offset = sound[heard:], offset + heard

    def _hear(self, sound: Sound, timed: bool) -> tuple[list[Span], int]:
        """Returns the spans of a window, and the number of samples that they cover."""
        if not np.isfinite(loudest := np.abs(sound).max()):
            raise RunError("The sound has samples that are not numbers. Save it again.")
        if loudest < _INAUDIBLE:
            return [], len(sound)
        self._session.run({"input_features": self.settings.sound.features(sound)}, entry="encode")
        language = self.language or self._decoder.likeliest_language()
        reading = self._read(language, timed)
        if not (timed or reading.is_complete):  # The context is full, and only timestamps can say where to go on.
            reading = self._read(language, True)
        if reading.log_probability < _DOUBTFUL_LOG_PROBABILITY and self._decoder.silence() > _LIKELY_SILENCE:
            return [], len(sound)
        self.language = language
        return reading.spans(self.settings, len(sound))

    def _read(self, language: str | None, timed: bool) -> Reading:
        """Decodes greedily. If the text keeps repeating, it samples at rising temperatures instead."""
        for temperature in _TEMPERATURES:
            reading = self._decoder.read(language, self._task, timed, temperature)
            text = self._tokenizer.decode([token for token in reading.tokens if token < self.settings.stop]).encode()
            if len(text) <= _MOST_COMPRESSION * len(zlib.compress(text)):
                break
        return reading
