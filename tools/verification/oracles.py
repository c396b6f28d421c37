"""Runs a model in the framework that it comes from, if that is installed. Only `verify` does so."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.dialects.types import Array
from intarsia.importers import formats


@dataclass(frozen=True)
class Oracle:
    name: str
    package: str
    run: Callable[[Any, Mapping[str, Array], Sequence[str]], list[Array]]
    """Computes the outputs from the model, its inputs and the names of its outputs."""

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package.replace("-", "_")) is not None


def oracle_for(model: Any) -> Oracle | None:
    """Returns a model's framework. IR has none, and nor has a .pt2 file, which PyTorch might unpickle."""
    if isinstance(model, str | os.PathLike):
        return {"onnx": _ONNX_RUNTIME, "tflite": _LITERT}.get(formats.of_file(Path(model)))
    return {"ModelProto": _ONNX_RUNTIME, "ExportedProgram": _PYTORCH}.get(type(model).__name__)


def run_onnx(model: Any, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    """Runs a model in ONNX Runtime. Its optimizer is off, since that has faults of its own."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if isinstance(model, str | os.PathLike):
        model = import_module("intarsia.importers.onnx.files").parse(Path(model)) if _is_text(model) else model
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else os.fspath(model)
    return list(runtime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(list(outputs), dict(inputs)))


def _is_text(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() != ".onnx"


def _run_tflite(model: Any, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    litert = import_module("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(os.fspath(model), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    fed = list(zip(interpreter.get_input_details(), inputs.values(), strict=True))
    for details, array in fed:
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in fed:
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def _run_exported(model: Any, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
    torch, trees = import_module("torch"), import_module("torch.utils._pytree")
    positional, named = trees.tree_unflatten([torch.tensor(x) for x in inputs.values()], model.call_spec.in_spec)
    return [np.asarray(y.detach()) for y in trees.tree_leaves(model.module()(*positional, **named))]


_ONNX_RUNTIME = Oracle("ONNX Runtime", "onnxruntime", run_onnx)
_LITERT = Oracle("LiteRT", "ai-edge-litert", _run_tflite)
_PYTORCH = Oracle("PyTorch", "torch", _run_exported)
