"""Implements ONNX's standard backend interface: `intarsia.onnx_backend.prepare(model).run(inputs)`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import intarsia
from intarsia.dialects.types import Array
from intarsia.importers.onnx.functions import NEWEST_OPSET
from intarsia.importers.refusals import NodeError
from intarsia.support import limits
from intarsia.support.errors import OptionError, RunError

__all__ = ["IntarsiaBackend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """Compiles on the first use of each set of input shapes.

    Where a node takes a shape, axes or scales from an input, it also compiles for each value of the small inputs.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        constants = {constant.name for constant in model.graph.initializer}
        self._inputs = [value.name for value in model.graph.input if value.name not in constants]
        self._sessions: dict[Hashable, intarsia.Session] = {}
        self._fixes_small_inputs = False

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        feed = _named(self._inputs, inputs)
        small = {name: x for name, x in feed.items() if x.ndim <= 1 and x.size <= 2 * limits.MAX_RANK}
        if not self._fixes_small_inputs:
            try:
                return self._run(feed, {})
            except NodeError:
                if not small:
                    raise
                self._fixes_small_inputs = True
        return self._run({name: x for name, x in feed.items() if name not in small}, small)

    def _run(self, feed: Mapping[str, Array], fixed: Mapping[str, Array]) -> tuple[Any, ...]:
        shapes = {name: x.shape for name, x in feed.items()}
        key = (*shapes.items(), *((name, x.shape, x.tobytes()) for name, x in fixed.items()))
        if key not in self._sessions:
            model = onnx.ModelProto()
            model.CopyFrom(self._model)
            model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in fixed.items())
            self._sessions[key] = intarsia.load(bytes(intarsia.compile(model, shapes=shapes, **self._options)))
        results = self._sessions[key].run(feed)
        names = [value.name for value in self._model.graph.output]
        outputs: tuple[Any, ...] = namedtupledict("Outputs", names)(*(results[name] for name in names))
        return outputs


def _named(names: Sequence[str], inputs: Any) -> dict[str, Array]:
    if isinstance(inputs, Mapping):
        return {name: np.asarray(x) for name, x in inputs.items()}
    arrays = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
    if len(arrays) != len(names):
        raise RunError(f"The model takes {len(names)} inputs ({', '.join(names)}), and got {len(arrays)}.")
    return {name: np.asarray(x) for name, x in zip(names, arrays)}


class IntarsiaBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Accepts only the CPU, whose memory holds the tensors. The option `backends` chooses what computes them."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """Prepares a model to run. `options` are the keywords of `intarsia.compile`."""
        if not cls.supports_device(device):
            raise OptionError(f"The device cannot be {device}. Use CPU, and choose accelerators with `backends`.")
        return PreparedModel(model, options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        feed = _named([name for name in node.input if name], inputs)
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.pop("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(feed)


is_compatible = IntarsiaBackend.is_compatible
prepare = IntarsiaBackend.prepare
run_model = IntarsiaBackend.run_model
run_node = IntarsiaBackend.run_node
supports_device = IntarsiaBackend.supports_device
