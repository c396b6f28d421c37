"""Collects what turns text into a model's tokens and back, as the metadata that `intarsia generate` reads."""

from __future__ import annotations

import json
import logging
from typing import Any

import transformers

from intarsia.importers.huggingface.checkpoint import Checkpoint
from intarsia.support import text_metadata


def metadata(source: Checkpoint) -> dict[str, str]:
    if (tokenizer := _tokenizer(source)) is None:
        logging.getLogger("intarsia").warning("%s has no tokenizer, so the artifact takes only token ids.", source.name)
        return {}
    generation = generation_config(source)
    stops = [generation.eos_token_id] if isinstance(generation.eos_token_id, int) else generation.eos_token_id or []
    settings = text_metadata.TextSettings(
        stop_tokens=sorted({*stops, tokenizer.eos_token_id} - {None}),
        start_tokens=_start_tokens(generation) if source.config.is_encoder_decoder else [],
        special_tokens={name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)},
        chat_template=tokenizer.get_chat_template() if tokenizer.chat_template else None,
        sampling=_sampling(generation),
    )
    return text_metadata.encode(tokenizer.backend_tokenizer.to_str(), settings)


def generation_config(source: Checkpoint) -> Any:
    try:
        return transformers.GenerationConfig.from_pretrained(source.name)
    except (OSError, json.JSONDecodeError):
        return transformers.GenerationConfig.from_model_config(source.config)


def _tokenizer(source: Checkpoint) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, trust_remote_code=False)
    except (OSError, ValueError, TypeError, ImportError):
        return None
    # Without its files, transformers builds a tokenizer that knows nothing but its special tokens.
    is_usable = hasattr(tokenizer, "backend_tokenizer") and len(tokenizer) > len(tokenizer.added_tokens_decoder)
    return tokenizer if is_usable else None


def _start_tokens(generation: Any) -> list[int]:
    first = generation.bos_token_id if generation.decoder_start_token_id is None else generation.decoder_start_token_id
    return [token for token in (first, generation.forced_bos_token_id) if token is not None]


def _sampling(generation: Any) -> dict[str, float]:
    """Returns the sampling settings that the model's makers recommend."""
    names = ["repetition_penalty", *(["temperature", "top_k", "top_p", "min_p"] if generation.do_sample else [])]
    given = {name: value for name in names if (value := getattr(generation, name, None)) is not None}
    return ({"temperature": 1.0} if generation.do_sample else {}) | given
