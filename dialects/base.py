"""Lets ops be declared like dataclasses. `op_syntax` prints and parses them.

    class Pad(Op):
        name = "nn.pad"
        x: Value                       # an operand; the last may be `Value | None` or `Values`
        before: Shape                  # a parameter
        mode: Literal["constant", "edge"] = "constant"

A field of type `Region` is a region. One named `result`, or `result_tensors`, declares what the op gives;
otherwise `infer` works that out.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeAlias, TypeVar, dataclass_transform

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, OpResult, OpTraits, Region, SSAValues
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from intarsia.dialects import op_syntax, syntax
from intarsia.dialects.fields import REQUIRED, Field, conforms, declare
from intarsia.dialects.fields import Value as Value
from intarsia.dialects.fields import Values as Values
from intarsia.dialects.fields import tensor as tensor
from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import Tensor
from intarsia.support.errors import ShapeError

Tensors: TypeAlias = tuple[Tensor, ...]

T = TypeVar("T")


def tensors_of(values: Iterable[Value]) -> Tensors:
    return tuple(map(tensor, values))


def touched(op: Operation) -> Tensors:
    """Returns the types of an op's operands and results."""
    return tensors_of((*op.operands, *op.results))


def require(condition: object, complaint: str | Callable[[], str]) -> None:
    """Raises `ShapeError` unless `condition` holds. A hot check passes a function, since printing types is slow."""
    if not condition:
        raise ShapeError(complaint if isinstance(complaint, str) else complaint())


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


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class _Declarative:
    """Tells type checkers that the annotations of a subclass are its constructor."""


class _OpClass(ABCMeta):
    """Makes `isinstance` skip ABCMeta's slow search for virtual subclasses, of which ops have none."""

    __instancecheck__ = type.__instancecheck__


@lru_cache(256)
def _location(name: str) -> NameLoc:
    return NameLoc(StringAttr(name), NoneAttr())


class Op(Operation, _Declarative, metaclass=_OpClass):
    fields: ClassVar[Mapping[str, Field]] = {}
    traits: ClassVar[OpTraits] = OpTraits(lambda: ())

    if TYPE_CHECKING:  # xDSL's own fields are not arguments of an op's constructor.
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
        cls.fields = declare(cls, cls.fields)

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
            if (value := given.get(name, declared.default)) is REQUIRED:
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
            self._set_results(parts["result"] or self.infer())
            self.check()
        except ShapeError:
            self.operands = ()  # A rejected op must not remain a user of its operands.
            raise

    def _set_results(self, tensors: Iterable[Tensor]) -> None:
        self.results = SSAValues(OpResult(TensorType(t), self, i) for i, t in enumerate(tensors))

    def infer(self) -> Tensors:
        """Returns the result types that the operands and parameters imply. Raises `ShapeError` if they do not fit."""
        return tensors_of(self.results)

    def check(self) -> None:
        """Raises `ShapeError` for whatever `infer` does not look at."""

    def updated(self, **changes: Any) -> Self:
        """Returns a copy of the op with some fields changed. The op must have no regions."""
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
            self.location = _location(name)

    def verify_(self) -> None:
        try:
            self._check_structure()
            expected, actual = self.infer(), tensors_of(self.results)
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
            require(value is not REQUIRED, f"it needs `{name}`")
            if not conforms(value, declared.annotation):
                raise ShapeError(f"`{name}` cannot be {syntax.value_text(value)}")

    def print(self, printer: Printer) -> None:
        op_syntax.print_op(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return op_syntax.parse_op(parser, cls)


class Function(Op):
    """A named body that uses nothing from outside: `dialect.op @name(%x: type) with {parameters} {...}`."""

    traits = OpTraits(lambda: (IsolatedFromAbove(),))

    symbol: str
    body: Region

    @property
    def block(self) -> Block:
        return self.body.block

    def print(self, printer: Printer) -> None:
        op_syntax.print_function(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return op_syntax.parse_function(parser, cls)


def dialect_of(name: str, members: Iterable[object], attributes: Sequence[type[Attribute]] = ()) -> Dialect:
    """Returns a dialect of the ops named `name.*` among `members`, which is usually a module's globals."""
    classes = (member for member in members if isinstance(member, type) and issubclass(member, Op))
    return Dialect(name, [op for op in classes if vars(op).get("name", "").startswith(f"{name}.")], list(attributes))


def ops(block: Block) -> list[Op]:
    """Returns a snapshot of a block's ops, which is safe to iterate while the block is rewritten."""
    return [op for op in block.ops if isinstance(op, Op)]
