"""Implements `--weights` and `--context`, the steps of compiling that language models need."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia import importers
from intarsia.dialects import nn
from intarsia.dialects.types import F16, F32
from intarsia.importers import huggingface, metadata
from intarsia.passes.pack_weights import PackWeights
from intarsia.support.errors import OptionError
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options


def imported(model: Any, options: Options) -> ModuleOp:
    """Imports a model file, or exports a Hugging Face folder or name. With `--weights`, caches are float16."""
    if options.context is not None and not (type(options.context) is int and 0 < options.context < 2**31):
        raise OptionError(f"The context cannot be {options.context!r}. Give a number of tokens, such as 2048.")
    cache = F16 if options.weights else F32
    if not huggingface.names_model(model):
        return importers.load(model, options.shapes, options.dims, options.seed, options.context, cache)
    if options.shapes or options.dims:
        raise OptionError("A Hugging Face model takes any number of tokens. Leave out --shape and --dim.")
    found = huggingface.load(model, options.context, cache)
    metadata.attach(found.module, found.metadata)
    return found.module


def pack(module: ModuleOp, configuration: Configuration) -> bool:
    """Packs the weights that can be packed by now, and returns whether there were any.

    Without `--weights`, tied weights are still stored once, unless that would keep them from calibration or a device.
    """
    options = configuration.options
    if options.weights and options.quantize:
        raise OptionError("--weights and --quantize are two ways to shrink a model. Leave one of them out.")
    if not options.weights and (options.quantize or any(each.is_device for each in configuration.placement.offered)):
        return False
    before = _count_packed(module)
    PackWeights(options.weights).run(module)
    return _count_packed(module) > before


def _count_packed(module: ModuleOp) -> int:
    return sum(isinstance(op, nn.Packed) for op in module.walk())
