"""Turns a PyTorch module into a graph, with transformers' attention layers left whole."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import transformers

from intarsia.dialects import nn
from intarsia.importers import finished
from intarsia.importers.huggingface.checkpoint import blaming
from intarsia.importers.sizes import DimOptions, variants
from intarsia.importers.torch import _graph, _inputs, archive
from intarsia.support.errors import ModelError

ATTENTION = "intarsia"
"""With this as its attention implementation, a model builds no masks and calls `intarsia::attention`."""


@torch.library.custom_op("intarsia::attention", mutates_args=())
def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
    causal: bool,
    window: int,
    softcap: float,
) -> torch.Tensor:
    """Computes `nn.cache_attention` on a query [batch, heads, n, d]. Causal queries take the last `n` positions."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.transpose(2, 3) * scale
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = scores if mask is None else scores + mask
    if causal:
        positions = torch.arange(key.shape[2])
        distance = positions[-query.shape[2] :, None] - positions
        scores = scores.masked_fill((distance < 0) | (distance >= (window or len(positions))), -torch.inf)
    return (scores.softmax(-1) @ value).transpose(1, 2).contiguous()


@attention.register_fake
def _attention_result(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    return query.new_empty(query.shape[0], query.shape[2], query.shape[1], value.shape[3])


def attend(
    layer: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Calls `intarsia::attention`, with the signature that transformers' `AttentionInterface` asks for."""
    causal = getattr(layer, "is_causal", True) if is_causal is None else is_causal
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    if position_bias is not None:
        attention_mask = position_bias if attention_mask is None else attention_mask + position_bias
    return attention(query, key, value, attention_mask, scale, causal, sliding_window or 0, softcap or 0.0), None


transformers.AttentionInterface.register(ATTENTION, attend)


def trace(
    module: torch.nn.Module,
    examples: Mapping[str, torch.Tensor],
    axes: Mapping[str, Mapping[int, str]],
    *choices: DimOptions,
) -> list[nn.Graph]:
    """Exports `module` once, and gives a graph for each choice of sizes.

    `examples` are its inputs, by name. `axes` names each input's axes that vary, whose examples must be at least 2.
    """
    varying = torch.export.ShapesCollection()
    for name, own in axes.items():
        varying[examples[name]] = dict.fromkeys(own, torch.export.Dim.AUTO)
    with blaming("torch.export cannot trace the model"), torch.no_grad():
        exported = torch.export.export(module, (), dict(examples), dynamic_shapes=varying, strict=False)
        program = _with_shared_weights(exported)
    for name, own in axes.items():
        if fixed := [label for axis, label in own.items() if isinstance(program.body.tensors[name].sizes[axis], int)]:
            raise ModelError(f"The model's code works for only one number of {fixed[0]} once it is traced.")
    shapes = {
        name: [own.get(axis, size) for axis, size in enumerate(examples[name].shape)] for name, own in axes.items()
    }
    return [
        finished(_graph(program, _inputs(program, sizes), ())[0])
        for dims in choices or [{}]
        for sizes in variants(shapes, dims)
    ]


def _with_shared_weights(exported: torch.export.ExportedProgram) -> archive.SavedProgram:
    """Serializes the graph alone. Its parameters stay in the memory of torch, so that they are never copied."""
    parameters = {}
    for name, path in exported.graph_signature.inputs_to_parameters.items():
        if type(weight := exported.state_dict[path]) is torch.nn.Parameter:  # A quantized one is saved in its parts.
            parameters[name] = weight.detach().numpy()
            exported.state_dict[path] = torch.nn.Parameter(torch.empty(0))
    torch.export.save(exported, saved := io.BytesIO())
    program = archive.read(saved.getvalue())
    return replace(program, weights={**program.weights, **parameters})
