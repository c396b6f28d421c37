"""Presents one operator to the rule that imports it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, Array, Ints, Tensor
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Emitter
from intarsia.importers.tflite.file import SavedOperator, Subgraph, TensorDeclaration, TfliteModel, names_of


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value


@dataclass(frozen=True)
class Handle:
    """Names something that is kept from run to run: a resource variable, or a variable tensor."""

    name: str


Item: TypeAlias = Value | Complex | Handle
State: TypeAlias = dict[Handle, Value]


class SubgraphScope(Protocol):
    """A subgraph that is being translated."""

    b: Emitter
    model: TfliteModel
    subgraph: Subgraph
    state: State

    def item(self, index: int) -> Item: ...

    def call(self, subgraph: int, arguments: Sequence[Item], b: Emitter, state: State) -> list[Item]:
        """Translates a subgraph with `b`, and updates `state`."""


_ACTIVATIONS = names_of(tflite.ActivationFunctionType)
BOUNDS: Mapping[str, tuple[float, float]] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


@dataclass(frozen=True)
class Node:
    operator: SavedOperator
    scope: SubgraphScope
    items: tuple[Item | None, ...]

    @property
    def b(self) -> Emitter:
        return self.scope.b

    def options(self, schema: type) -> Any:
        return self.operator.options(schema)

    def optional(self, position: int) -> Value | None:
        item = self.items[position] if position < len(self.items) else None
        if isinstance(item, Handle) and item in self.scope.state:
            return self.scope.state[item]
        if isinstance(item, Complex | Handle):
            raise Unsupported(f"input {position} is complex, or a variable that has no value")
        return item

    def __getitem__(self, position: int) -> Value:
        value = self.optional(position)
        require(value is not None, f"it lacks input {position}")
        assert value is not None
        return value

    @property
    def inputs(self) -> Values:
        return tuple(self[position] for position in range(len(self.items)))

    def assign(self, position: int, value: Value) -> None:
        """Updates the variable that an input names."""
        handle = self.items[position]
        require(isinstance(handle, Handle) and handle in self.scope.state, f"input {position} is not a variable")
        assert isinstance(handle, Handle)
        before = tensor(self.scope.state[handle])
        self.scope.state[handle] = self.b.cast(value, tensor(value).dtype, before.quant)
        if tensor(self.scope.state[handle]) != before:
            raise Unsupported(f"it changes a variable from {before} to {tensor(value)}")

    def declared(self, position: int) -> TensorDeclaration:
        return self.scope.subgraph.tensors[self.operator.inputs[position]]

    @property
    def output(self) -> TensorDeclaration:
        return self.scope.subgraph.tensors[self.operator.outputs[0]]

    @property
    def to(self) -> Tensor:
        """The element type of the first result."""
        return self.output.element

    def array(self, position: int) -> Array:
        """Returns an input that must be known at compile time. It may hold symbolic sizes."""
        if (array := nn.known(self[position])) is None:
            raise Unsupported(f"input {position} ('{self.declared(position).name}') is known only at run time")
        return array

    def sizes(self, position: int) -> Shape:
        return tuple(self.array(position).ravel().tolist())

    def ints(self, position: int) -> Ints:
        if self.array(position).dtype.kind not in "iu":
            raise Unsupported(f"input {position} ('{self.declared(position).name}') must be fixed integers")
        return tuple(self.array(position).ravel().tolist())

    def activated(self, x: Value, options: Any) -> Value:
        return activate(self.b, x, options)

    def real(self, x: Value) -> Value:
        """Converts `x` to float32, dequantizing it if it has a scale."""
        return self.b.emit(nn.Dequantize(x, tensor(x).with_dtype(F32))) if tensor(x).quant else self.b.cast(x, F32)

    def plain(self, x: Value) -> Value:
        """Returns the stored values of `x`, without a scale."""
        return self.b.cast(x, tensor(x).dtype)


Rule: TypeAlias = Callable[[Node], Item | Sequence[Item]]
Rules: TypeAlias = Mapping[str, Rule]


def activate(b: nn.Builder, x: Value, options: Any) -> Value:
    """Applies the activation that is fused into an operator."""
    name = _ACTIVATIONS[options.FusedActivationFunction()]
    if name == "TANH" and tensor(x).dtype.kind == "f":
        return b.emit(nn.Tanh(x))
    if name not in BOUNDS:
        raise Unsupported(f"its fused activation is {name}")
    if name == "NONE":
        return x
    return integer.clamp(b, x, *BOUNDS[name]) if is_quantized(x) else b.clamp(x, *BOUNDS[name])


def is_quantized(x: Value) -> bool:
    return tensor(x).quant is not None


def refuse_quantized(*values: Value) -> None:
    for value in filter(is_quantized, values):
        raise Unsupported(f"it is given quantized {tensor(value).dtype}, for which LiteRT's bits are not reproduced")
