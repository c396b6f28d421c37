"""Walks an exported graph, and gives each call to its rule."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from keyword import iskeyword
from typing import Any

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, DType
from intarsia.importers import custom, rules
from intarsia.importers.common import ratios
from intarsia.importers.refusals import Unsupported, blaming
from intarsia.importers.torch import complex_numbers
from intarsia.importers.torch.aliasing import AliasedStorage, AliasView, Place
from intarsia.importers.torch.archive import Meta, Name, SavedCall, SavedGraph

_OF_NO_CONSEQUENCE = {
    *("dtype", "output_dtype", "half_to_float"),  # the result's type is recorded
    *("device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "implicit"),
    *("cudnn_enable", "cudnn_enabled", "sparse", "sparse_grad", "scale_grad_by_freq", "padding_idx"),
}
_BLOCKS = {"higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast"}
_VIEWS_IF_STRIDES_ALLOW = {"aten.reshape", "aten.reshape_as", "aten.flatten"}
_SAME_TENSOR_IF_UNCHANGED = {"aten.contiguous", "aten.to", "aten.type_as"}


@dataclass(frozen=True)
class RuleTable:
    rules: Mapping[str, rules.Rule]
    """The rules, keyed by operator, or by operator and overload."""
    views: Container[str]
    spectral: Container[str]
    """The operators whose own rules take and give complex tensors."""

    def key(self, call: SavedCall) -> str | None:
        """Finds a call's key in `rules`. `add_` uses the rule of `add`, and `view_copy` that of `view`."""
        plain = re.sub(r"(?<!_)_$|(?<=\.__)i", "", call.operator) if _is_in_place(call) else call.operator
        names = (plain, *([viewing] if (viewing := plain.removesuffix("_copy")) in self.views else []))
        return next((key for name in names for key in (f"{name}.{call.overload}", name) if key in self.rules), None)

    def missing(self, body: SavedGraph) -> Iterator[tuple[str, str]]:
        for call in body.walk():
            if not (self.key(call) or call.operator in _BLOCKS):
                yield call.operator, f"{_name_of(call)} at {call.line}" if call.line else _name_of(call)


def _is_in_place(call: SavedCall) -> bool:
    return bool(re.fullmatch(r"aten\.(.*[^_]_|__i[a-z]+__)", call.operator))


def _name_of(call: SavedCall) -> str:
    return f"{call.module}/{call.name}" if call.module else call.name


@dataclass
class Node(rules.Emitter):
    """The builder that a rule gets."""

    table: RuleTable = field(kw_only=True)
    operand: Meta | None = None
    result: Meta | None = None

    @property
    def dtype(self) -> DType:
        """The type of the first result, which the operands are promoted to."""
        require(self.result, "it gives no tensor")
        assert self.result is not None
        return self.result.dtype

    def typed(self, item: nn.Operand, dtype: DType | None = None) -> Value:
        """Converts a tensor or a number to `dtype`, which defaults to the result's."""
        dtype = self.dtype if dtype is None else dtype
        with np.errstate(over="ignore"):
            return ratios.cast(self, item if isinstance(item, Value) else self.constant(item), dtype)

    def run(self, body: SavedGraph, arguments: Sequence[Any]) -> Frame:
        frame = Frame(self, body, {})
        for name, argument in zip(body.inputs, arguments, strict=True):
            if isinstance(name, Name):
                is_place = isinstance(argument, Place)
                frame.places[name.text] = argument if is_place else AliasedStorage(self._value(argument))
        for call in body.calls:
            with blaming(_name_of(call), call.operator, call.line):
                frame.apply(call)
        return frame

    def _value(self, item: nn.Operand) -> Value:
        return item if isinstance(item, Value) else self.constant(item)


@dataclass
class Frame:
    """Maps the names of one graph to their values."""

    b: Node
    body: SavedGraph
    places: dict[str, Place]

    def place(self, name: Name) -> Place:
        if name.text not in self.places:
            raise Unsupported(f"it reads '{name.text}', a result that is only for training")
        return self.places[name.text]

    def read(self, argument: Any) -> Any:
        """Returns an argument's value. A number that is known at compile time comes as a number or a symbolic size."""
        if isinstance(argument, tuple):
            return tuple(map(self.read, argument))
        if not isinstance(argument, Name):
            return argument
        value = self.place(argument).read()
        return known.item() if argument.is_number and (known := nn.known(value)) is not None else value

    def apply(self, call: SavedCall) -> None:
        first = call.arguments[0][1] if call.arguments else None
        metas = [
            self.body.tensors.get(name.text) if isinstance(name, Name) else None for name in (first, *call.results)
        ]
        b = replace(self.b, source=_name_of(call), operand=metas[0], result=[*metas, None][1])
        if call.operator in _BLOCKS:
            return self._inline(b, call)
        key = self.b.table.key(call) or ""
        is_aten = call.operator.startswith("aten.")
        is_complex = self._is_complex(call, key)
        operands = [self.read(argument) for _, argument in (call.arguments[:1] if is_aten else call.arguments)]
        named = {name: self.read(argument) for name, argument in call.arguments[len(operands) :]}
        named = {name + "_" * iskeyword(name): item for name, item in named.items() if name not in _OF_NO_CONSEQUENCE}

        def build(*operands: Any) -> list[Any]:
            if is_complex:
                return self._build_complex(b, call, key, operands, named)
            results = rules.call(self.b.table.rules[key], b, operands, named)
            return list(results) if isinstance(results, list | tuple) else [results]

        built = custom.translated(b, call.operator, lambda: self._described(call), lambda: build(*operands))
        for index, (name, meta, result) in enumerate(zip(call.results, metas[1:], built)):
            if name is None or result is None:
                continue
            value = _as_recorded(b, result if isinstance(result, Value) else b.constant(result), meta and meta.as_real)
            place: Place = AliasedStorage(value)
            if isinstance(first, Name) and self._is_view(call, key, b):
                place = AliasView(self.place(first), lambda x, i=index: build(x)[i], operands[0], value)  # type: ignore[misc]
            elif isinstance(first, Name) and _is_in_place(call):
                place = self.place(first)
                place.write(b, value)
            self.places[name.text] = place
        return None

    def _described(self, call: SavedCall) -> tuple[list[Any], dict[str, Any]]:
        """Separates a call's tensors from its other arguments."""
        arguments = {name: self.read(argument) for name, argument in call.arguments}
        tensors = {
            name: each
            for name, each in arguments.items()
            if isinstance(each[0] if isinstance(each, tuple) and each else each, Value)
        }
        return list(tensors.values()), {name: each for name, each in arguments.items() if name not in tensors}

    def _holds_complex(self, argument: Any) -> bool:
        if isinstance(argument, tuple):
            return any(map(self._holds_complex, argument))
        meta = self.body.tensors.get(argument.text) if isinstance(argument, Name) else None
        return meta is not None and meta.is_complex

    def _is_complex(self, call: SavedCall, key: str) -> bool:
        if key in self.b.table.spectral or not key.startswith("aten."):
            return False
        has_no_real_rule = self.b.table.rules[key] in complex_numbers.RULES.values()
        return has_no_real_rule or self._holds_complex((call.arguments, call.results))

    def _build_complex(self, b: Node, call: SavedCall, key: str, operands: Any, named: Mapping[str, Any]) -> list[Any]:
        def marked(item: Any, argument: Any) -> Any:
            if isinstance(argument, tuple):
                return tuple(map(marked, item, argument))
            return complex_numbers.Held(item) if self._holds_complex(argument) else item

        arguments = dict(call.arguments)
        operands = list(map(marked, operands, arguments.values()))
        named = {name: marked(item, arguments.get(name)) for name, item in named.items()}
        rule, dtype = self.b.table.rules[key], b.dtype if b.result else F32
        results = complex_numbers.apply(b, key.split(".")[1], rule, key in self.b.table.views, dtype, operands, named)
        return [complex_numbers.stored(b, *pair) for pair in zip(results, map(self._holds_complex, call.results))]

    def _is_view(self, call: SavedCall, key: str, b: Node) -> bool:
        if b.operand is None or b.result is None or call.operator.endswith("_copy"):
            return False
        if key in _VIEWS_IF_STRIDES_ALLOW:
            return b.operand.is_contiguous == b.result.is_contiguous
        if key in _SAME_TENSOR_IF_UNCHANGED:
            return b.operand == b.result and ("copy", True) not in call.arguments
        return key in self.b.table.views

    def _inline(self, b: Node, call: SavedCall) -> None:
        """Inlines a `no_grad` or `autocast` block, which works on the same tensors as the code around it."""
        arguments = [argument for _, argument in call.arguments]
        start = next(index for index, argument in enumerate(arguments) if isinstance(argument, SavedGraph))
        operands = [self.place(item) if isinstance(item, Name) else item for item in arguments[start + 1 :]]
        inner = b.run(arguments[start], operands)
        for name, output in zip(call.results, inner.body.outputs):
            if name is not None:
                self.places[name.text] = inner.place(output)


def _as_recorded(b: Node, value: Value, meta: Meta | None) -> Value:
    """Checks a result against the shape that export recorded, to catch a rule that misreads an overload."""
    if meta is None:
        return value
    shape = tensor(value).shape
    fixed = [(size, own) for size, own in zip(meta.sizes, shape) if isinstance(size, int)]
    if len(shape) != len(meta.sizes) or any(not dims.lower(own) <= size <= dims.upper(own) for size, own in fixed):
        raise Unsupported(f"this form of it gives the shape {list(meta.example)}, and its rule {tensor(value)}")
    return b.cast(value, meta.dtype)
