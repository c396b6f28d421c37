"""Exposes xDSL's operands, regions, results and properties as the fields that an op's class annotates."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, TypeAlias

from xdsl.ir import Operation, Region, SSAValue

from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import Tensor

Value: TypeAlias = SSAValue
Values: TypeAlias = tuple[SSAValue, ...]

REQUIRED: Any = object()
"""The default of a field that has none."""
_OPERAND_ROLES: Mapping[Any, Any] = {Value: "operand", Value | None: "optional", Values: "variadic"}


def tensor(value: SSAValue) -> Tensor:
    assert isinstance(value.type, TensorType)
    return value.type.data


@dataclass(frozen=True)
class Field:
    role: Literal["operand", "optional", "variadic", "region", "result", "results", "parameter"]
    name: str
    index: int
    annotation: Any
    default: Any

    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        match self.role:
            case "parameter":
                stored: Any = op.properties.get(self.name)
                return self.default if stored is None else stored.data
            case "operand":
                return op._operands[self.index]
            case "optional":
                return op._operands[self.index] if self.index < len(op._operands) else None
            case "variadic":
                return tuple(op._operands[self.index :])
            case "region":
                return op.regions[self.index]
            case "result":
                return tensor(op.results[0])
        return tuple(map(tensor, op.results))

    def __set__(self, op: Operation, value: Any) -> None:
        if self.role == "operand":
            op.operands[self.index] = value
        elif self.role != "parameter":
            raise AttributeError(f"{op.name}: `{self.name}` cannot be assigned")
        elif self.default is not REQUIRED and value == self.default:
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = Parameter(_frozen(value))


def declare(cls: type, inherited: Mapping[str, Field]) -> dict[str, Field]:
    """Replaces each of the class's own annotations with a `Field`, and returns all its fields in order."""
    fields = dict(inherited)
    for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
        if _parts(annotation)[0] is ClassVar:
            continue
        role = {"result": "result", "result_tensors": "results"}.get(name) or _OPERAND_ROLES.get(annotation)
        role = role or ("region" if annotation is Region else "parameter")
        kin = ("region",) if role == "region" else _OPERAND_ROLES.values()
        index = sum(other.role in kin for other in fields.values())
        fields[name] = Field(role, name, index, annotation, vars(cls).get(name, REQUIRED))  # type: ignore[arg-type]
        setattr(cls, name, fields[name])
    return fields


def conforms(value: Any, annotation: Any) -> bool:
    origin, arguments = _parts(annotation)
    if origin is Literal:
        return value in arguments
    if origin in (typing.Union, types.UnionType):
        return any(conforms(value, choice) for choice in arguments)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(items) == len(value) and all(map(conforms, value, items))
    return isinstance(value, int | float if annotation is float else annotation)


@cache
def _parts(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(annotation), typing.get_args(annotation)


def _frozen(value: Any) -> Any:
    """Converts lists to tuples and NumPy numbers to Python's, so that equal parameters compare and print alike."""
    if isinstance(value, list | tuple | range):
        return tuple(map(_frozen, value))
    return _frozen(value.tolist()) if hasattr(value, "tolist") else value
