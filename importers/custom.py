"""Operators that the user defines, or asks to keep undecomposed. docs/custom.md is the manual."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import Region

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, new_block, tensor, tensors_of
from intarsia.dialects.nn.custom import Settings
from intarsia.dialects.types import Tensor
from intarsia.importers.refusals import MALFORMED, NodeError
from intarsia.support.errors import Error, OptionError


@dataclass(frozen=True)
class Operator:
    """Defines an operator that Intarsia lacks. Each function gets the node's tensors, and its attributes as keywords.

    Give `decompose`, or `shapes` with a `kernel`, or `shapes` alone to leave the operator to a backend of your own.
    """

    name: str
    decompose: Callable[..., Value | Sequence[Value]] | None = field(default=None, kw_only=True)
    """Builds the results. Its first argument is an `nn.Builder`."""
    shapes: Callable[..., Tensor | Sequence[Tensor]] | None = field(default=None, kw_only=True)
    """Gives the types of the results from those of the inputs."""
    kernel: str = field(default="", kw_only=True)
    """C source, with a static function named like the last part of `name`."""
    arguments: Callable[..., Sequence[float | dims.Expr]] | None = field(default=None, kw_only=True)
    """Gives the numbers that the function takes after its pointers, from the types of the inputs."""

    def __post_init__(self) -> None:
        if bool(self.decompose) == bool(self.shapes) or (self.decompose and self.kernel):
            raise OptionError(f"Give the operator {self.name} either `decompose`, or `shapes` and perhaps a `kernel`.")

    def build(self, b: nn.Builder, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Value]:
        if self.decompose:
            return _listed(self.decompose(b, *inputs, **attributes), Value)
        assert self.shapes is not None
        outputs = tuple(_listed(self.shapes(*tensors_of(inputs), **attributes), Tensor))
        arguments = tuple(self.arguments(*tensors_of(inputs), **attributes)) if self.arguments else ()
        kernel = (self.kernel, re.split("[.:]", self.name)[-1], arguments) if self.kernel else ()
        return [
            b.insert(nn.Custom(tuple(inputs), self.name, outputs, number, _settings(attributes), *kernel))[0]
            for number in range(len(outputs))
        ]


@dataclass(frozen=True)
class _Requests:
    operators: Mapping[str, Operator] = field(default_factory=dict)
    whole: Collection[str] = ()
    kept: set[str] = field(default_factory=set)


# Readers in other packages have a fixed signature, so these cannot travel as an argument.
_REQUESTS = ContextVar("requests", default=_Requests())  # noqa: B039


@contextmanager
def defining(operators: Sequence[Operator], whole: Collection[str]) -> Iterator[None]:
    """Inside this block, importers know `operators`, and keep each operator that `whole` names as one op."""
    token = _REQUESTS.set(requests := _Requests({operator.name: operator for operator in operators}, whole))
    try:
        yield
    finally:
        _REQUESTS.reset(token)
    for name in sorted(set(whole) - requests.kept):
        logging.getLogger("intarsia").warning(f"The model has no {name} with one result that could be kept whole.")


def defined() -> Collection[str]:
    return _REQUESTS.get().operators


def translated(
    b: nn.Builder,
    name: str,
    describe: Callable[[], tuple[Sequence[Any], Mapping[str, Any]]],
    built_in: Callable[[], Sequence[Any]],
) -> list[Any]:
    """Builds a node by the user's definition, or else by `built_in`. `describe` gives its operands and attributes."""
    requests = _REQUESTS.get()
    if name not in requests.operators and name not in requests.whole:
        return list(built_in())
    operands, attributes = describe()
    inputs = [item for each in operands for item in _flat(each) if isinstance(item, Value)]
    if name not in requests.operators:
        results = list(built_in())
    else:
        try:
            results = requests.operators[name].build(b, inputs, attributes)
        except (*MALFORMED, Error) as error:
            raise NodeError(f"Your definition of {name} fails on node '{b.source}': {error}.") from error
    made = [result for result in results if isinstance(result, Value)]
    if name in requests.whole and len(made) == 1 and (body := _copied_cone(made[0], inputs)):
        requests.kept.add(name)
        (whole,) = b.insert(nn.Composite(tuple(inputs), body, name, _settings(attributes)))
        return [whole if result is made[0] else result for result in results]
    return results


def _copied_cone(result: Value, inputs: Sequence[Value]) -> Region | None:
    """Copies the ops that compute `result` from `inputs`, if they can stand alone. Constants are copied too."""
    block = new_block(map(tensor, inputs))
    copies: dict[Value, Value] = {old: new for old, new in zip(inputs, block.args) if nn.known(old) is None}
    cone, pending = set[Op](), [result]
    while pending:
        if (value := pending.pop()) not in copies and (op := value.owner) not in cone:
            if not isinstance(op, nn.NnOp) or op.regions or op.has_effect or isinstance(op, nn.Truncate):
                return None
            cone.add(op)
            pending += op.operands
    # Ops without operands may lie in an enclosing block.
    own = [op for op in result.owner.parent.ops if op in cone and op.operands] if cone else []  # type: ignore[union-attr]
    for each in (*sorted((op for op in cone if not op.operands), key=lambda op: op.source), *own):
        block.add_op(each.clone(copies))
    block.add_op(nn.Yield((copies[result],)))
    return Region(block) if own else None


def _flat(item: Any) -> Sequence[Any]:
    return item if isinstance(item, list | tuple) else (item,)


def _listed(returned: Any, kind: type) -> list[Any]:
    if not all(isinstance(item, kind) for item in _flat(returned)):
        raise TypeError(f"it should give a {kind.__name__} for each result, and gave {returned!r}")
    return list(_flat(returned))


def _settings(attributes: Mapping[str, Any]) -> Settings:
    """Converts attributes to what IR can hold: numbers, text and lists of them. Anything else becomes its text."""

    def storable(value: Any) -> Any:
        if isinstance(value, list | tuple | bytes | np.ndarray):
            return tuple(map(storable, value))
        return value if value is None or isinstance(value, int | float | str | dims.Expr | np.number) else str(value)

    return tuple((name, storable(value)) for name, value in attributes.items())
