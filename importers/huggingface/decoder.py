"""Exports a causal language model as a graph that appends tokens to its caches, and gives the last one's logits."""

from __future__ import annotations

import inspect
import logging
from typing import Any

import torch
import transformers
from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects.types import DType
from intarsia.importers.common.caches import keep_cache
from intarsia.importers.huggingface import tracing
from intarsia.importers.huggingface.checkpoint import Checkpoint, blaming
from intarsia.support.errors import ModelError, OptionError

DEFAULT_CONTEXT = 2048
_KNOWN_LAYERS = {"full_attention", "sliding_attention"}
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_TRIAL_TOKENS = 5
_TRIAL_TOLERANCE = 1e-3
"""The share of the logits' range by which the trial may differ from transformers."""


class _LastLogits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.options = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}

    def forward(self, input_ids: torch.Tensor, position_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.model(input_ids=input_ids, position_ids=position_ids, use_cache=False, **self.options)
        return {"logits": result.logits[:, -1]}


def export(source: Checkpoint, context: int | None, cache: DType) -> ModuleOp:
    config = source.config.get_text_config()
    context = context_of(config, context)
    if others := set(getattr(config, "layer_types", None) or ()) - _KNOWN_LAYERS:
        raise ModelError(f"{source.name} has {min(others)} layers. Only full and sliding attention can be cached.")
    if any(getattr(config, name, None) for name in _EXPERT_COUNTS):
        raise ModelError(f"{source.name} is a mixture of experts, which cannot be compiled. Choose a dense model.")
    module = _LastLogits(source.load(transformers.AutoModelForCausalLM))
    ids = torch.arange(1, _TRIAL_TOKENS + 1)[None] * (config.vocab_size - 1) // (_TRIAL_TOKENS + 1)
    examples = {"input_ids": ids, "position_ids": torch.arange(_TRIAL_TOKENS)[None]}
    windows = _check_caching(source, module, examples)
    if (window := _window_of(config)) and window < context and not any(windows):
        raise OptionError(f"{source.name} hides its sliding window in a mask. Give --context {window} or less.")
    module.model.set_attn_implementation(tracing.ATTENTION)
    axes = {name: {1: "tokens"} for name in examples}
    graphs = tracing.trace(module, examples, axes, {"tokens": range(1, context + 1)})
    for graph in graphs:
        keep_cache(graph, context, cache)
    return ModuleOp(list(graphs))


def context_of(config: Any, asked: int | None, default: int = DEFAULT_CONTEXT) -> int:
    """Returns the context length. `default` applies if the model does not state its number of positions."""
    trained = getattr(config, "max_position_embeddings", None) or getattr(config, "max_target_positions", None)
    if asked is None:
        return min(DEFAULT_CONTEXT, trained or default)
    if trained and asked > trained:
        if not getattr(config, "rope_parameters", None):
            raise OptionError(f"The model has embeddings for {trained} positions. Give --context {trained} or less.")
        logging.getLogger("intarsia").warning("The model was trained on %d positions, and gets %d.", trained, asked)
    return asked


def _window_of(config: Any) -> int | None:
    layers = getattr(config, "layer_types", None)
    return getattr(config, "sliding_window", None) if not layers or "sliding_attention" in layers else None


def _check_caching(source: Checkpoint, module: _LastLogits, examples: dict[str, torch.Tensor]) -> list[int | None]:
    """Refuses a model, such as a recurrent one, that mixes tokens anywhere but in the attention that we cache.

    The trial feeds the last token alone, with the keys and values that the others left, and compares the logits. It is
    too short to reach the end of a sliding window, so it returns the windows that the layers asked for.
    """
    remembered: list[tuple[torch.Tensor, torch.Tensor]] = []
    windows: list[int | None] = []

    def attend(layer: Any, query: Any, key: Any, value: Any, *rest: Any, **options: Any) -> Any:
        windows.append(options.get("sliding_window"))
        if query.shape[2] > 1:
            remembered.append((key, value))
        else:
            key, value = (torch.cat(pair, 2) for pair in zip(remembered.pop(0), (key, value)))
        return tracing.attend(layer, query, key, value, *rest, **options)

    transformers.AttentionInterface.register(trial := f"{tracing.ATTENTION}_trial", attend)
    with blaming(f"{source.name} does not run as a causal language model"), torch.no_grad():
        module.model.set_attn_implementation("eager")
        expected = module(**examples)["logits"]
        module.model.set_attn_implementation(trial)
        module(**{name: example[:, :-1] for name, example in examples.items()})
        found = module(**{name: example[:, -1:] for name, example in examples.items()})["logits"]
    if not (found - expected).abs().max() <= _TRIAL_TOLERANCE * (expected.max() - expected.min()):
        raise ModelError(
            f"{source.name} cannot continue from a cache of keys and values alone: it is recurrent, or its attention "
            "is not one that transformers' AttentionInterface describes. Export it yourself, to .pt2 or .onnx."
        )
    return windows
