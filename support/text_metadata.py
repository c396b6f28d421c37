"""Defines the metadata for a tokenizer and a language model's settings. docs/language.md lists the keys."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from intarsia.support.errors import Error

TOKENIZER = "intarsia.tokenizer"
"""The text of a tokenizer.json, which the `tokenizers` library reads in every language that it has."""
SETTINGS = "intarsia.text"


class TextSettings(msgspec.Struct, frozen=True):
    stop_tokens: list[int] = []
    start_tokens: list[int] = []
    """The tokens that the decoder begins with, in a model that has an encoder."""
    special_tokens: dict[str, str] = {}
    """The special tokens, under the names that chat templates use, such as `bos_token`."""
    chat_template: str | None = None
    sampling: dict[str, float] = {}
    """The defaults of the sampling options."""


def encode(tokenizer: str, settings: TextSettings) -> dict[str, str]:
    return {TOKENIZER: tokenizer, SETTINGS: msgspec.json.encode(settings).decode()}


def decode(metadata: Mapping[str, str]) -> tuple[str, TextSettings]:
    if TOKENIZER not in metadata:
        raise Error("The artifact carries no tokenizer. Compile it from a Hugging Face folder that has one.")
    try:
        return metadata[TOKENIZER], msgspec.json.decode(metadata.get(SETTINGS, "{}"), type=TextSettings)
    except msgspec.DecodeError as error:
        raise Error(f"The artifact's metadata '{SETTINGS}' cannot be read: {error}.") from None
