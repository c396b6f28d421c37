"""Collects the nodes and constants of an ONNX graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.dialects import nn
from intarsia.dialects.types import I32, I64, Array, DType


def computed_type(dtype: DType) -> DType:
    """Widens narrow integers to 32 bits inside the graph, since runtimes lack many operators for them."""
    return I32 if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


@dataclass
class OnnxWriter:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[str, tuple[Array, DType]] = field(default_factory=dict)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: DType = I64) -> str:
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(values), dtype
        return name

    def used_constants(self) -> list[onnx.TensorProto]:
        """Returns the constants that some node reads. A rule may have replaced one with a copy in another type."""
        read = {name for node in self.nodes for name in node.input}
        kept = ((name, array.astype(dtype)) for name, (array, dtype) in self.constants.items() if name in read)
        return [numpy_helper.from_array(array, name) for name, array in kept]

    def cast(self, x: str, source: DType, target: DType) -> str:
        return x if source == target else self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(target))

    def channels_first(self, x: str, rank: int) -> str:
        return self.node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    def windowed(self, kind: str, op: nn.Conv | nn.Pool, x: str, *others: str, **attributes: Any) -> str:
        """Adds a convolution or a pool, transposed to channels first. ONNX Runtime cancels adjacent transposes."""
        rank, window = op.tensor.rank, op.window
        attributes |= {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.before + window.after}
        attributes |= {"dilations": window.dilations}
        if not op.is_channels_last:
            return self.node(kind, x, *others, **attributes)
        y = self.node(kind, self.channels_first(x, rank), *others, **attributes)
        return self.node("Transpose", y, perm=[0, *range(2, rank), 1])
