"""Continues text with a language model, and feeds it only the tokens that its cache does not hold yet."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from intarsia.runtime.session import Session
from intarsia.runtime.tensors import Array
from intarsia.support import text_metadata
from intarsia.support.errors import Error, RunError
from intarsia.tools.generation.sampling import Sampling

_TOKENS_AT_ONCE = 512
"""A long prompt is fed in pieces, so that activations stay in the processor's caches and Ctrl-C works."""
_LEAD_TOKENS = 4
"""Whether a token's text begins with a space can depend on the tokens before it."""
_BROKEN_CHARACTER = "\ufffd"


class ContextFullError(RunError):
    """The text does not fit the model's cache. The session holds what it held before the token that did not fit."""


@dataclass
class Speed:
    tokens: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        rate = f" at {self.tokens / self.seconds:.1f} a second" if self.tokens else ""
        return f"{self.tokens} token{'s' * (self.tokens != 1)}{rate}"


class Generator:
    def __init__(self, session: Session, seed: int | None = None) -> None:
        description, self.settings = text_metadata.decode(session.metadata)
        try:
            self.tokenizer = Tokenizer.from_str(description)
        except Exception as error:  # The library raises nothing more specific.
            raise Error(f"The artifact's tokenizer cannot be read: {error}. Upgrade `tokenizers`.") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        if (encoder := session.entries.get("encode")) and [each.name for each in encoder.inputs] != ["input_ids"]:
            raise Error("The model's encoder reads no text. If it hears speech, use `intarsia transcribe`.")
        self._has_encoder = encoder is not None
        if [each.name for each in session.inputs] != ["input_ids"] or session.outputs[0].name != "logits":
            raise Error("The artifact does not take `input_ids` and give `logits`. Compile a Hugging Face folder.")
        self.context = session.inputs[0].shape[-1]
        self.reading, self.writing = Speed(), Speed()
        """The speeds of reading the last prompt, and of writing its continuation."""
        self._session, self._rng = session, np.random.default_rng(seed)
        self._cached: list[int] = []

    def encode(self, text: str, is_templated: bool = False) -> list[int]:
        """Tokenizes text. Special tokens are added only to plain text, since a chat template spells out its own."""
        if text != text.encode(errors="replace").decode():
            raise Error("The text is not UTF-8. Set the terminal to UTF-8.")
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=not is_templated).ids
        if not tokens and (start := self.settings.special_tokens.get("bos_token")):
            return list(self.tokenizer.encode(start, add_special_tokens=False).ids)
        return tokens

    def text(
        self, prompt: Sequence[int], sampling: Sampling, limit: int | None = None, stops: Sequence[str] = ()
    ) -> Iterator[str]:
        """Yields the continuation in pieces, each as soon as its characters are whole."""
        tokens = itertools.islice(self.tokens(prompt, sampling), limit)
        return until(self._pieces(() if self._has_encoder else prompt[-_LEAD_TOKENS:], tokens), stops)

    def tokens(self, prompt: Sequence[int], sampling: Sampling) -> Iterator[int]:
        """Yields tokens until the model gives a stop token."""
        self.reading, self.writing = Speed(), Speed()
        if not prompt:
            raise Error("The prompt is empty, and the model has no token to begin with. Give it some text.")
        if len(prompt) > self.context:
            raise ContextFullError(f"The prompt takes {len(prompt)} tokens, and the context holds {self.context}.")
        if self._has_encoder:
            logits = self._begin_answer(prompt)
        else:
            logits = self._feed(prompt[self._keep_shared_start(prompt) :], self.reading)
        while (token := sampling.choose(logits, self._cached, self._rng)) not in self.settings.stop_tokens:
            yield token
            if len(self._cached) == self.context:
                raise ContextFullError(f"The context is full: it holds {self.context} tokens.")
            logits = self._feed([token], self.writing)

    def _pieces(self, lead: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """Decodes each token in the context of those before it, and holds back a token that ends inside a character."""
        before, waiting = list(lead), list[int]()

        def added() -> str:
            return str(self.tokenizer.decode(before + waiting)[len(self.tokenizer.decode(before)) :])

        for token in tokens:
            waiting.append(token)
            if not (text := added()).endswith(_BROKEN_CHARACTER) and text:
                before, waiting = waiting, []
                yield text
        yield added()

    def _begin_answer(self, prompt: Sequence[int]) -> Array:
        """The encoder reads the whole prompt, and the decoder starts from tokens of its own."""
        began = time.perf_counter()
        self._session.run({"input_ids": np.array([prompt], np.int64)}, entry="encode")
        self.reading = Speed(len(prompt), time.perf_counter() - began)
        self._cached.clear()
        return self._feed(self.settings.start_tokens, self.writing)

    def _keep_shared_start(self, prompt: Sequence[int]) -> int:
        """Rewinds to where the prompt departs from the cache. Its last token is always fed, for the logits."""
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(self._cached, prompt[:-1]))
        kept = 0 if self._session.position is None else sum(1 for _ in shared)
        if kept:
            self._session.rewind(kept)
        else:
            self._session.reset()
        del self._cached[kept:]
        return kept

    def _feed(self, tokens: Sequence[int], speed: Speed) -> Array:
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            piece, began = tokens[start : start + _TOKENS_AT_ONCE], time.perf_counter()
            logits = self._session.run({"input_ids": np.array([piece], np.int64)})["logits"]
            self._cached += piece
            speed.tokens += len(piece)
            speed.seconds += time.perf_counter() - began
        return logits


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Passes text on up to the first of `stops`. It holds back only what may still turn out to begin one."""
    held = ""
    try:
        for piece in pieces:
            held += piece
            if places := [held.index(stop) for stop in stops if stop in held]:
                held = held[: min(places)]
                break
            free = next((i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops)), len(held))
            yield held[:free]
            held = held[free:]
    except ContextFullError:
        yield held
        raise
    yield held
