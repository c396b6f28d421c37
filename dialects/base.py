"""Ops declared like dataclasses, with one custom syntax for every dialect.

    class Pad(Op):
        name = "nn.pad"
        x: Value                       # an operand; the last may be `Value | None` or `Values`
        before: Shape                  # a parameter
        mode: Literal["constant", "edge"] = "constant"

A field of type `Region` is a region. One named `result`, or `result_tensors`, declares what the op gives;
otherwise `infer` works that out.

    %y = nn.pad(%x) {before = [0, 1]} : tensor<1x5xf32> attributes {backend = "cpu"} loc("node")
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar, dataclass_transform

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, OpResult, OpTraits, Region, SSAValue, SSAValues
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from intarsia.dialects import syntax
from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import Tensor
from intarsia.support.errors import ShapeError

Value: TypeAlias = SSAValue
Values: TypeAlias = tuple[SSAValue, ...]
Tensors: TypeAlias = tuple[Tensor, ...]

T = TypeVar("T")
_REQUIRED: Any = object()


@cache
def _parts(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(annotation), typing.get_args(annotation)


def tensor(value: SSAValue) -> Tensor:
    assert isinstance(value.type, TensorType)
    return value.type.data


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ShapeError(complaint)


def new_block(arguments: Iterable[Tensor] = ()) -> Block:
    return Block(arg_types=[TensorType(argument) for argument in arguments])


class Tag(Generic[T]):
    """A mark that a pass leaves on any op, kept among its discardable attributes. `None` is no mark."""

    def __init__(self, key: str) -> None:
        self.key = key

    def get(self, op: Operation) -> T | None:
        mark = op.attributes.get(self.key)
        return mark.data if isinstance(mark, Parameter) else None

    def set(self, op: Operation, value: T | None) -> None:
        if value is None:
            op.attributes.pop(self.key, None)
        else:
            op.attributes[self.key] = Parameter(value)


@dataclass(frozen=True)
class _Field:
    role: Literal["operand", "optional", "variadic", "region", "result", "results", "parameter"]
    name: str
    index: int
    annotation: Any
    default: Any

    def __get__(self, op: Op | None, owner: type) -> Any:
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

    def __set__(self, op: Op, value: Any) -> None:
        if self.role == "operand":
            op.operands[self.index] = value
        elif self.role != "parameter":
            raise AttributeError(f"{op.name}: `{self.name}` cannot be assigned")
        elif self.default is not _REQUIRED and value == self.default:
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = Parameter(_frozen(value))


_OPERAND_ROLES: Mapping[Any, Any] = {Value: "operand", Value | None: "optional", Values: "variadic"}


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class _Declarative:
    """Tells type checkers that the annotations of a subclass are its constructor."""


class Op(Operation, _Declarative):
    fields: ClassVar[Mapping[str, _Field]] = {}
    traits: ClassVar[OpTraits] = OpTraits(lambda: ())

    if TYPE_CHECKING:  # xDSL's own fields are not arguments of an op's constructor
        _operands: SSAValues = field(init=False)
        _operand_uses: Any = field(init=False)
        results: SSAValues[OpResult] = field(init=False)
        _successors: Any = field(init=False)
        _successor_uses: Any = field(init=False)
        properties: dict[str, Attribute] = field(init=False)
        attributes: dict[str, Attribute] = field(init=False)
        location: Any = field(init=False)
        regions: tuple[Region, ...] = field(init=False)
        parent: Block | None = field(init=False)
        _next_op: Operation | None = field(init=False)
        _prev_op: Operation | None = field(init=False)

    def __init_subclass__(cls) -> None:
        fields = dict(cls.fields)
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if _parts(annotation)[0] is ClassVar:
                continue
            role = {"result": "result", "result_tensors": "results"}.get(name) or _OPERAND_ROLES.get(annotation)
            role = role or ("region" if annotation is Region else "parameter")
            kin = ("region",) if role == "region" else _OPERAND_ROLES.values()
            index = sum(other.role in kin for other in fields.values())
            fields[name] = _Field(role, name, index, annotation, vars(cls).get(name, _REQUIRED))  # type: ignore[arg-type]
            setattr(cls, name, fields[name])
        cls.fields = fields

    if not TYPE_CHECKING:

        def __init__(self, *positional, **named):
            given = dict(zip(self.fields, positional)) | named
            if len(given) != len(positional) + len(named) or not given.keys() <= self.fields.keys():
                raise TypeError(f"{self.name} takes {', '.join(self.fields)}")
            self._populate(given)

    def _populate(self, given: Mapping[str, Any]) -> None:
        parts: dict[str, list[Any]] = {"operand": [], "region": [], "result": []}
        Operation.__init__(self)
        for name, declared in self.fields.items():
            if (value := given.get(name, declared.default)) is _REQUIRED:
                raise TypeError(f"{self.name} needs `{name}`")
            match declared.role:
                case "parameter":
                    declared.__set__(self, value)
                case "variadic":
                    parts["operand"] += value
                case "optional":
                    parts["operand"] += [] if value is None else [value]
                case "results":
                    parts["result"] += value
                case role:
                    parts[role].append(value)
        self.operands = parts["operand"]
        for region in parts["region"]:
            self.add_region(region)
        try:
            self._set_results(parts["result"])
            if not parts["result"]:
                self._set_results(self.infer())
            self.check()
        except ShapeError:
            self.operands = ()  # an op that was never made must not stay a user of its operands
            raise

    def _set_results(self, tensors: Iterable[Tensor]) -> None:
        self.results = SSAValues(OpResult(TensorType(t), self, i) for i, t in enumerate(tensors))

    def infer(self) -> Tensors:
        """The result types that follow from the rest. Raises `ShapeError` if the operands do not fit."""
        return tuple(map(tensor, self.results))

    def check(self) -> None:
        """Raises `ShapeError` for whatever `infer` does not look at."""

    def updated(self, **changes: Any) -> Self:
        """A new op like this one, which must have no regions, but for some fields."""
        op = type(self)(**({name: getattr(self, name) for name in self.fields} | changes))
        op.location, op.attributes = self.location, dict(self.attributes)
        return op

    @property
    def kind(self) -> str:
        return self.name.partition(".")[2]

    @property
    def value(self) -> Value:
        (value,) = self.results
        return value

    @property
    def tensor(self) -> Tensor:
        return tensor(self.value)

    @property
    def source(self) -> str:
        """The name of the model's node that this op comes from."""
        return self.location.desc.data if isinstance(self.location, NameLoc) else ""

    @source.setter
    def source(self, name: str) -> None:
        if name:
            self.location = NameLoc(StringAttr(name), NoneAttr())

    def verify_(self) -> None:
        try:
            self._check_structure()
            expected, actual = self.infer(), tuple(map(tensor, self.results))
            if expected != actual:
                raise ShapeError(f"its result is {', '.join(map(syntax.tensor_text, expected)) or 'nothing'}")
            self.check()
        except ShapeError as error:
            raise VerifyException(f"{self.name}: {error}") from None
        for trait in self.traits:
            trait.verify(self)

    def _check_structure(self) -> None:
        roles = [declared.role for declared in self.fields.values()]
        least = roles.count("operand")
        most = len(self.operands) if "variadic" in roles else least + roles.count("optional")
        require(least <= len(self.operands) <= most, f"it cannot have {len(self.operands)} operands")
        require(all(isinstance(v.type, TensorType) for v in (*self.operands, *self.results)), "it works on tensors")
        require("result" not in roles or len(self.results) == 1, "it has one result")
        require([len(r.blocks) for r in self.regions] == [1] * roles.count("region"), "its regions are wrong")
        parameters = {name: declared for name, declared in self.fields.items() if declared.role == "parameter"}
        for name, stored in self.properties.items():
            require(name in parameters and isinstance(stored, Parameter), f"it has no parameter `{name}`")
        for name, declared in parameters.items():
            value = getattr(self, name)
            require(value is not _REQUIRED, f"it needs `{name}`")
            if not _conforms(value, declared.annotation):
                raise ShapeError(f"`{name}` cannot be {syntax.value_text(value)}")

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_operands(self.operands)
        self.print_parameters(printer, " ")
        if self.results:
            printer.print_string(" : " + ", ".join(syntax.tensor_text(tensor(result)) for result in self.results))
        self.print_tags(printer)
        for label, region in zip(self._region_labels(), self.regions):
            printer.print_string(f" {label}")
            _print_arguments(printer, region)
            printer.print_string(" ")
            printer.print_region(region, print_entry_block_args=False)
        self.print_source(printer)

    def print_parameters(self, printer: Printer, prefix: str, skip: str = "") -> None:
        if entries := [(name, getattr(self, name)) for name in self.fields if name in self.properties and name != skip]:
            printer.print_string(prefix + syntax.dictionary_text(entries, printer))

    def print_tags(self, printer: Printer) -> None:
        if tags := [(key, tag.data) for key, tag in sorted(self.attributes.items()) if isinstance(tag, Parameter)]:
            printer.print_string(" attributes " + syntax.dictionary_text(tags, printer))

    def print_source(self, printer: Printer) -> None:
        if self.source and not printer.print_debuginfo:
            printer.print_string(f" loc({syntax.value_text(self.source)})")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_list(parser, parser.parse_operand)
        properties = _parse_parameters(parser)
        results = []
        if parser.parse_optional_punctuation(":"):
            results = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: syntax.parse_tensor(parser))
        attributes = cls.parse_tags(parser)
        regions = []
        for label in cls._region_labels():
            parser.parse_keyword(label)
            regions.append(parser.parse_region(_parse_arguments(parser)))
        op = cls.create(
            operands=operands,
            result_types=[TensorType(result) for result in results],
            properties=properties,
            attributes=attributes,
            regions=regions,
        )
        op.parse_source(parser)
        return op

    @staticmethod
    def parse_tags(parser: Parser) -> dict[str, Attribute]:
        return _parse_parameters(parser) if parser.parse_optional_keyword("attributes") else {}

    def parse_source(self, parser: Parser) -> None:
        if parser.parse_optional_keyword("loc"):
            with parser.in_parens():
                self.source = "" if parser.parse_optional_keyword("unknown") else str(syntax.parse_value(parser))

    @classmethod
    def _region_labels(cls) -> list[str]:
        return [name for name, declared in cls.fields.items() if declared.role == "region"]


class Function(Op):
    """A named body that uses nothing from outside: `dialect.op @name(%x: type) with {parameters} {...}`."""

    traits = OpTraits(lambda: (IsolatedFromAbove(),))

    symbol: str
    body: Region

    @property
    def block(self) -> Block:
        return self.body.block

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.symbol)
        _print_arguments(printer, self.body)
        self.print_parameters(printer, " with ", skip="symbol")
        self.print_tags(printer)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"symbol": Parameter(parser.parse_symbol_name().data)}
        arguments = _parse_arguments(parser)
        if parser.parse_optional_keyword("with"):
            properties |= _parse_parameters(parser)
        attributes = cls.parse_tags(parser)
        return cls.create(properties=properties, attributes=attributes, regions=[parser.parse_region(arguments)])


def dialect_of(name: str, members: Iterable[object], attributes: Sequence[type[Attribute]] = ()) -> Dialect:
    """The dialect of those `members`, such as a module's globals, that are ops named `name.*`."""
    classes = (member for member in members if isinstance(member, type) and issubclass(member, Op))
    return Dialect(name, [op for op in classes if vars(op).get("name", "").startswith(f"{name}.")], list(attributes))


def ops(block: Block) -> list[Op]:
    """The ops of a block, in a list that stays as it is while the block is rewritten."""
    return [op for op in block.ops if isinstance(op, Op)]


def _print_arguments(printer: Printer, region: Region) -> None:
    def print_argument(argument: Value) -> None:
        printer.print_ssa_value(argument)
        printer.print_string(f": {syntax.tensor_text(tensor(argument))}")

    if arguments := region.block.args:
        with printer.in_parens():
            printer.print_list(arguments, print_argument)


def _parse_arguments(parser: Parser) -> Sequence[Parser.Argument]:
    def argument() -> Parser.Argument:
        name = parser.parse_argument(expect_type=False)
        parser.parse_punctuation(":")
        return name.resolve(TensorType(syntax.parse_tensor(parser)))

    return syntax.parse_list(parser, argument)


def _parse_parameters(parser: Parser) -> dict[str, Attribute]:
    return {key: Parameter(value) for key, value in syntax.parse_dictionary(parser).items()}


def _frozen(value: Any) -> Any:
    """Lists as tuples and NumPy numbers as Python's, so that equal parameters compare and print alike."""
    if isinstance(value, list | tuple | range):
        return tuple(map(_frozen, value))
    return _frozen(value.tolist()) if hasattr(value, "tolist") else value


def _conforms(value: Any, annotation: Any) -> bool:
    origin, arguments = _parts(annotation)
    if origin is Literal:
        return value in arguments
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, choice) for choice in arguments)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(items) == len(value) and all(map(_conforms, value, items))
    return isinstance(value, int | float if annotation is float else annotation)
