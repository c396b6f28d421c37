"""Exports a model with an encoder and a decoder as two entries.

`encode` leaves in the session's state the keys and values that the decoder attends to, and empties the decoder's own
caches. `decode` then appends tokens and gives the last one's logits, as a causal language model does.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensors_of
from intarsia.dialects.types import DType
from intarsia.importers.common import cross_attention
from intarsia.importers.huggingface import decoder, speech, tracing
from intarsia.importers.huggingface.checkpoint import Checkpoint, blaming
from intarsia.support.errors import ModelError, OptionError

DEFAULT_CONTEXT = 512
_TRIAL_TOKENS = 6
_TRIAL_TOLERANCE = 1e-3
"""The share of the logits' range by which the trial may differ from transformers."""

Pair = tuple[torch.Tensor, torch.Tensor]
"""A layer's keys and values."""


class _OwnCache(transformers.Cache):
    """Tells the decoder its tokens' position, and gives each layer `length` rows, which a relative bias needs."""

    def __init__(self, position: Any, length: int, earlier: Mapping[int, Pair]) -> None:
        super().__init__(layers=[])
        self.position, self.length, self.earlier = position, length, earlier
        self.added: dict[int, Pair] = {}

    def get_seq_length(self, *_: Any, **__: Any) -> Any:
        return self.position

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Any:
        self.added[layer] = keys, values
        if layer in self.earlier:
            return tuple(torch.cat(parts, 2) for parts in zip(self.earlier[layer], (keys, values)))
        return tuple(
            torch.cat([x, x.new_zeros(*x.shape[:2], self.length - x.shape[2], x.shape[3])], 2) for x in (keys, values)
        )


class _SourceCache(transformers.Cache):
    """Records the keys and values that each layer projects from the encoder's output, or supplies `given` ones."""

    def __init__(self, given: Mapping[str, torch.Tensor]) -> None:
        super().__init__(layers=[])
        self.tensors = dict(given)

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Pair:
        return self.tensors.setdefault(f"keys{layer}", keys), self.tensors.setdefault(f"values{layer}", values)


class _Half(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def logits(self, ids: torch.Tensor, encoded: torch.Tensor, own: _OwnCache, source: _SourceCache) -> torch.Tensor:
        """Gives the last token's logits. The head sees no other token."""
        keyword = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, given: (given[0][:, -1:],)):
            result = self.model(
                decoder_input_ids=ids,
                encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded),
                use_cache=True,
                **{keyword: transformers.EncoderDecoderCache(own, source)},
            )
        return result.logits[:, -1]


class _Encode(_Half):
    def forward(self, input_ids: Any = None, input_features: Any = None) -> dict[str, torch.Tensor]:
        """Runs the encoder, and then the decoder only for its projections of that output. The rest is dead code."""
        encoded = self.model.get_encoder()(input_features if input_ids is None else input_ids).last_hidden_state
        source = _SourceCache({})
        self.logits(torch.zeros(1, 1, dtype=torch.int64), encoded, _OwnCache(0, 1, {}), source)
        return {"encoded": encoded, **source.tensors}


class _Decode(_Half):
    def __init__(self, model: Any, context: int) -> None:
        super().__init__(model)
        self.context = context

    def forward(self, input_ids: Any, position_ids: Any, source: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        own = _OwnCache(position_ids[0, 0], self.context, {})
        return {"logits": self.logits(input_ids, source["encoded"], own, _SourceCache(source))}


def export(source: Checkpoint, context: int | None, cache: DType) -> ModuleOp:
    """Exports both entries. `context` bounds the decoder's tokens, and the encoder's too if it reads text."""
    context = decoder.context_of(source.config, context, DEFAULT_CONTEXT)
    if context < _TRIAL_TOKENS:
        raise OptionError(f"A context of {context} tokens is too short. Give --context {_TRIAL_TOKENS} or more.")
    ids = torch.arange(1, _TRIAL_TOKENS + 1)[None] * (source.config.vocab_size - 1) // (_TRIAL_TOKENS + 1)
    if speech.is_heard_by(source):
        model, extractor = source.load(transformers.AutoModelForSpeechSeq2Seq), speech.feature_extractor(source)
        with blaming(f"{source.name} takes no spectrogram"):
            inputs, axes = {"input_features": speech.features(extractor, speech.trial_sound(extractor))}, {}
    else:
        model = source.load(transformers.AutoModelForSeq2SeqLM)
        inputs, axes = {"input_ids": ids[:, 1:].clone()}, {"input_ids": {1: "tokens"}}
    _check_caching(source, model, inputs, ids)
    tokens = {"tokens": range(1, context + 1)}
    (encode,) = tracing.trace(_Encode(model), inputs, axes, tokens if axes else {})

    largest = (tuple(map(dims.upper, of.shape)) for of in tensors_of(nn.yielded(encode.block)))
    examples: dict[str, Any] = {"input_ids": ids[:, :2].clone(), "position_ids": torch.arange(2)[None]}
    axes = {name: {1: "tokens"} for name in examples}
    examples["source"] = dict(zip(encode.outputs, map(torch.zeros, largest)))
    (decode,) = tracing.trace(_Decode(model, context), examples, axes, tokens)
    cross_attention.connect(encode, decode, context, cache)
    decode.symbol = decode.entry = "decode"
    encode.symbol = encode.entry = "encode"
    return ModuleOp([decode, encode])


def _check_caching(source: Checkpoint, model: Any, inputs: Mapping[str, torch.Tensor], ids: torch.Tensor) -> None:
    """Refuses a model that cannot continue from our caches.

    The trial decodes in two pieces, and compares the logits. It leaves the model using our attention.
    """
    with blaming(f"{source.name} does not run as an encoder and a decoder"), torch.no_grad():
        _set_attention(model, "eager")
        expected = model(**inputs, decoder_input_ids=ids, use_cache=False).logits[:, -1]
        _set_attention(model, tracing.ATTENTION)
        half = _Encode(model)
        outputs, split = half(**inputs), _TRIAL_TOKENS // 2
        first = _OwnCache(torch.tensor(0), split, {})
        half.logits(ids[:, :split], outputs["encoded"], first, _SourceCache(outputs))
        second = _OwnCache(torch.tensor(split), _TRIAL_TOKENS, first.added)
        found = half.logits(ids[:, split:], outputs["encoded"] * torch.nan, second, _SourceCache(outputs))
    if not (found - expected).abs().max() <= _TRIAL_TOLERANCE * (expected.max() - expected.min()):
        raise ModelError(
            f"{source.name} cannot continue from caches of keys and values alone: its attention is not one that "
            "transformers' AttentionInterface describes. Export it yourself, to .pt2 or .onnx."
        )


def _set_attention(model: Any, name: str) -> None:
    """Sets the attention on every part, since the encoder and the decoder may each have a copy of the config."""
    for part in (model, model.get_encoder(), model.get_decoder()):
        part.set_attn_implementation(name)
