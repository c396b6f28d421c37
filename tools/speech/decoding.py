"""Decodes the tokens of the window that a session has encoded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.runtime.session import Session
from intarsia.runtime.tensors import Array
from intarsia.support.errors import RunError
from intarsia.support.speech_metadata import SpeechSettings

_LEAST_CONTEXT = 8


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    """Both times are in samples from the start of the window."""
    tokens: list[int]


@dataclass(frozen=True)
class Reading:
    tokens: list[int]
    is_complete: bool
    """Whether the model stopped before the context was full."""
    log_probability: float
    """The mean log probability of the tokens."""

    def spans(self, settings: SpeechSettings, length: int) -> tuple[list[Span], int]:
        """Splits the text at its timestamps. Returns the spans, and the number of samples that they cover.

        A span that has begun and not ended is cut by the window's edge, and is left to the next window.
        """
        spans, start, words, is_open = list[Span](), 0, list[int](), False
        for token in self.tokens:
            time = (token - settings.no_timestamps - 1) * settings.time_step
            if time < 0:
                words.append(token)
            elif words:
                spans.append(Span(start, time, words))
                start, words, is_open = time, [], False
            else:
                start, is_open = time, True
        reaches_the_end = self.is_complete and length < settings.sound.samples
        if spans and spans[-1].end and (is_open or not self.is_complete) and not (words and reaches_the_end):
            return spans, min(spans[-1].end, length)
        return [*spans, Span(start, length, words)] if words else spans, length


class Decoder:
    def __init__(self, session: Session, settings: SpeechSettings) -> None:
        self._session, self._settings = session, settings
        self._context = session.entries["decode"].inputs[0].shape[1]
        if self._context < _LEAST_CONTEXT:
            raise RunError(f"A context of {self._context} tokens holds no sentence. Compile without --context.")
        self._suppressed = np.array(settings.suppressed, np.intp)

    def likeliest_language(self) -> str | None:
        if not (languages := self._settings.languages):
            return None
        logits = self._opening()
        return max(languages, key=lambda name: logits[languages[name]])

    def silence(self) -> float:
        """Returns the probability that no one speaks."""
        logits = self._opening()
        return float(np.exp(logits[self._settings.no_timestamps - 1] - _log_sum(logits)))

    def read(self, language: str | None, task: str, timed: bool, temperature: float) -> Reading:
        settings, random = self._settings, np.random.default_rng(0)
        prompt = [settings.start]
        prompt += [settings.languages[language], settings.tasks[task]] if language and settings.languages else []
        prompt += [] if timed else [settings.no_timestamps]
        self._session.rewind(0)
        tokens, total = list[int](), 0.0
        while len(prompt) + len(tokens) < self._context:
            logits = self._append(tokens[-1:] or prompt)
            logits[self._suppressed] = logits[[] if tokens else settings.suppressed_first] = -np.inf
            if timed:
                _keep_timestamps_in_order(logits, tokens, settings)
            token = int(np.argmax(logits / temperature + random.gumbel(size=len(logits)) if temperature else logits))
            total += logits[token] - _log_sum(logits)
            if token == settings.stop:
                return Reading(tokens, True, total / (len(tokens) + 1))
            tokens.append(token)
        return Reading(tokens, False, total / len(tokens))

    def _opening(self) -> Array:
        self._session.rewind(0)
        return self._append([self._settings.start])

    def _append(self, tokens: list[int]) -> Array:
        logits: Array = self._session.run({"input_ids": np.array([tokens], np.int64)}, entry="decode")["logits"][0]
        return logits


def _keep_timestamps_in_order(logits: Array, tokens: list[int], settings: SpeechSettings) -> None:
    """Masks the logits so that text comes in spans between two timestamps, and times never go back."""
    first = settings.no_timestamps + 1
    logits[settings.no_timestamps] = -np.inf
    times = [token for token in tokens if token >= first]
    if not tokens:
        logits[:first] = -np.inf
        if settings.latest_first_time is not None:
            logits[first + settings.latest_first_time + 1 :] = -np.inf
    elif tokens[-1] < first:  # A span lasts at least one step.
        logits[first : times[-1] + 1] = -np.inf
    elif len(tokens) == 1 or tokens[-2] >= first:  # A span has just begun.
        logits[first:] = -np.inf
    else:  # A span has just ended.
        logits[: settings.stop] = logits[first : times[-1]] = -np.inf
    if _log_sum(logits[first:]) > logits[:first].max():
        logits[:first] = -np.inf


def _log_sum(logits: Array) -> float:
    largest = logits.max()
    return float(largest + np.log(np.exp(logits - largest).sum())) if largest > -np.inf else -np.inf
