"""An operator's rule is a function of a builder, whose signature says what the operator takes.

    def pad(b: Emitter, x: Value, pads: Shape, *, mode: Literal["constant", "edge"] = "constant") -> Value

`call` binds a node's operands and attributes to those parameters, and converts each to its annotation. So a rule
gets `pads` as numbers whether the model has them in an attribute or computes them from shapes, and an attribute
that the rule does not name is refused instead of being ignored.
"""

from __future__ import annotations

import inspect
import itertools
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import BOOL, F16, F32, Ints
from intarsia.importers.guarding import GuardingBuilder
from intarsia.importers.refusals import Unsupported
from intarsia.importers.sizes import DEFAULT_ROOM

Rule: TypeAlias = Callable[..., Any]
Floats: TypeAlias = tuple[float, ...]
R = TypeVar("R", bound=Rule)

_LONGEST_FORMULA = 24
"""A size with more symbols and calls than this gets a symbol of its own, so that formulas cannot grow without end."""


@dataclass
class Emitter(GuardingBuilder):
    """A builder that can also create data-dependent sizes. The emitters of one graph share these fields."""

    serials: Iterator[int] = field(default_factory=itertools.count)
    selections: dict[tuple[Block, Value], Value] = field(default_factory=dict)
    """The offsets that each mask has selected, so that all tensors selected by one mask get the same size."""
    room: int = DEFAULT_ROOM
    """How many entries are planned for a size that nothing bounds."""
    is_trial: bool = False
    """Whether its ops will be thrown away, in which case it logs no warnings."""

    def truncate(self, x: Value, count: Value, axis: int = 0) -> Value:
        axis = self.axis(x, axis)
        if (fixed := nn.known(count)) is not None:
            return self.slice(x, axis, 0, dims.minimum(dims.maximum(fixed.item(), 0), shape_of(x)[axis]))
        return self._counted(x, count, axis)

    def size_from(self, count: Value, most: int) -> Dim:
        """Returns a symbol that has the value of `count`, which must lie between 0 and `most`."""
        return shape_of(self.truncate(self.constant(np.empty((most, 0), BOOL)), count))[0]

    def abbreviate(self, x: Value) -> Value:
        """Gives `x` a symbol for each size whose formula has grown too long."""
        for axis, size in enumerate(shape_of(x)):
            if isinstance(size, dims.Expr) and sum(1 for _ in dims.atoms(size)) > _LONGEST_FORMULA:
                x = self._counted(x, self.constant(size), axis)
        return x

    def _counted(self, x: Value, count: Value, axis: int) -> Value:
        if (most := dims.upper(shape_of(x)[axis])) == 0:
            return x
        return self.emit(nn.Truncate(x, count, axis, dims.symbol(f"count{next(self.serials)}", 0, most)))


def shape_of(x: Value) -> Shape:
    return tensor(x).shape


def ranked(x: Value, rank: int) -> Shape:
    require(tensor(x).rank == rank, f"{tensor(x)} should have rank {rank}")
    return shape_of(x)


class Rules(dict[str, Rule]):
    """A table of rules by operator. `@RULES("Name", ...)` enters a function."""

    def __call__(self, *operators: str) -> Callable[[R], R]:
        def enter(rule: R) -> R:
            self.update(dict.fromkeys(operators, rule))
            return rule

        return enter


class Attributes:
    """A dataclass of the attributes that several operators have. A rule takes them all in one parameter."""


def in_single_precision(rule: R) -> R:
    """Makes a rule compute in float32, since a decomposition in float16 would round after every step."""

    def converted(b: nn.Builder, item: Any, source: Any, target: Any) -> Any:
        if isinstance(item, tuple | list):
            return tuple(converted(b, part, source, target) for part in item)
        return b.cast(item, target) if isinstance(item, Value) and tensor(item).dtype == source else item

    @wraps(rule)
    def widened(b: nn.Builder, x: Value, *operands: Any, **attributes: Any) -> Any:
        if tensor(x).dtype != F16:
            return rule(b, x, *operands, **attributes)
        return converted(b, rule(b, *converted(b, (x, *operands), F16, F32), **attributes), F32, F16)

    return cast(R, widened)


def call(rule: Rule, b: nn.Builder, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Calls a rule on a node's operands and attributes. Any that is None gets its parameter's default."""
    signature, hints = _declaration(rule)
    given = list(operands)
    while given and given[-1] is None:
        given.pop()
    attributes = dict(attributes)
    for name, hint in hints.items():
        if isinstance(hint, type) and issubclass(hint, Attributes):
            own = {key: kind for key, kind in _fields(hint).items() if key in attributes}
            attributes[name] = hint(**{key: _convert(attributes.pop(key), kind, key) for key, kind in own.items()})
    if unknown := [name for name in attributes if name not in signature.parameters]:
        raise Unsupported(f"it has the attribute `{unknown[0]}`")
    bound = signature.bind_partial(b, *given, **attributes)
    bound.apply_defaults()
    for name, parameter in list(signature.parameters.items())[1:]:
        value, hint = bound.arguments.get(name), hints.get(name, Any)
        if parameter.kind is parameter.VAR_POSITIONAL:
            value = tuple(_convert(item, hint, name) for item in bound.arguments[name])
        elif value is None and parameter.default is not parameter.empty:
            value = parameter.default
        else:
            value = _convert(value, hint, name)
        bound.arguments[name] = value
    result = rule(*bound.args, **bound.kwargs)
    return b.abbreviate(result) if isinstance(b, Emitter) and isinstance(result, Value) else result


@cache
def _declaration(rule: Any) -> tuple[inspect.Signature, Mapping[str, Any]]:
    return inspect.signature(rule), typing.get_type_hints(rule)


def _fields(group: Any) -> Mapping[str, Any]:
    return _declaration(group)[1]


def _convert(value: Any, hint: Any, name: str) -> Any:
    choices = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    if hint is Any or (value is None and type(None) in choices) or (isinstance(value, Value) and Value in choices):
        return value
    require(value is not None, f"`{name}` is missing")
    wanted = [choice for choice in choices if choice is not type(None)]
    if wanted == [Value] or Values in wanted:
        fits = Values in wanted and isinstance(value, tuple) and all(isinstance(item, Value) for item in value)
        require(fits, f"`{name}` should be a {'sequence of tensors' if Values in wanted else 'tensor'}")
        return value
    if Value in wanted:
        return value
    if typing.get_origin(wanted[0]) is Literal:
        if value not in typing.get_args(wanted[0]):
            raise Unsupported(f"its `{name}` is {value!r}")
        return value
    if wanted[0] in _LISTS:
        return tuple(_LISTS[wanted[0]](item, name) for item in _numbers(value, name))
    if wanted[0] in _NUMBERS:
        items = _numbers(value, name)
        require(len(items) == 1, f"`{name}` should be one number")
        return (_dim if dims.Expr in wanted else _NUMBERS[wanted[0]])(items[0], name)
    require(
        not all(isinstance(kind, type) for kind in wanted) or isinstance(value, tuple(wanted)),
        f"`{name}` has the wrong type",
    )
    return value


def _numbers(value: Any, name: str) -> list[Any]:
    if isinstance(value, Value):
        value = nn.known(value)
    if value is None or (isinstance(value, tuple) and any(isinstance(item, Value) for item in value)):
        raise Unsupported(f"its `{name}` is computed from data, and must be a constant or follow from shapes")
    return list(np.array(value, object).ravel())


def _dim(number: Any, name: str) -> Dim:
    return number if isinstance(number, dims.Expr) else int(number)


def _fixed(kind: type) -> Callable[[Any, str], Any]:
    def convert(number: Any, name: str) -> Any:
        if isinstance(number, dims.Expr):
            raise Unsupported(f"its `{name}` varies with {number}, which --dim must then fix or list")
        return kind(number)

    return convert


_NUMBERS: Mapping[Any, Callable[[Any, str], Any]] = {kind: _fixed(kind) for kind in (int, float, bool)}
_LISTS: Mapping[Any, Callable[[Any, str], Any]] = {Ints: _fixed(int), Floats: _fixed(float), Shape: _dim}
