"""Prints and parses an op, in a syntax that is the same in every dialect.

%y = nn.pad(%x) {before = [0, 1]} : tensor<1x5xf32> attributes {backend = "cpu"} loc("node")
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from xdsl.ir import Attribute, Region
from xdsl.parser import Parser
from xdsl.printer import Printer

from intarsia.dialects import syntax
from intarsia.dialects.fields import Value, tensor
from intarsia.dialects.syntax import Parameter, TensorType

if TYPE_CHECKING:
    from intarsia.dialects.base import Function, Op

OpT = TypeVar("OpT", bound="Op")


def print_op(printer: Printer, op: Op) -> None:
    if op.operands:
        printer.print_operands(op.operands)
    _print_parameters(printer, op, " ")
    if op.results:
        printer.print_string(" : " + ", ".join(syntax.tensor_text(tensor(result)) for result in op.results))
    print_tags(printer, op)
    for label, region in zip(_region_labels(type(op)), op.regions):
        printer.print_string(f" {label}")
        _print_arguments(printer, region)
        printer.print_string(" ")
        printer.print_region(region, print_entry_block_args=False)
    print_source(printer, op)


def parse_op(parser: Parser, kind: type[OpT]) -> OpT:
    operands = syntax.parse_list(parser, lambda: _parse_operand(parser))
    properties = _parse_parameters(parser)
    results = []
    if parser.parse_optional_punctuation(":"):
        results = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: syntax.parse_tensor(parser))
    attributes = parse_tags(parser)
    regions = []
    for label in _region_labels(kind):
        parser.parse_keyword(label)
        regions.append(parser.parse_region(_parse_arguments(parser)))
    op = kind.create(
        operands=operands,
        result_types=[TensorType(result) for result in results],
        properties=properties,
        attributes=attributes,
        regions=regions,
    )
    op.source = parse_source(parser)
    return op


def print_function(printer: Printer, function: Function) -> None:
    printer.print_string(" ")
    printer.print_symbol_name(function.symbol)
    _print_arguments(printer, function.body)
    _print_parameters(printer, function, " with ", skip="symbol")
    print_tags(printer, function)
    printer.print_string(" ")
    printer.print_region(function.body, print_entry_block_args=False)


def parse_function(parser: Parser, kind: type[OpT]) -> OpT:
    properties: dict[str, Attribute] = {"symbol": Parameter(parser.parse_symbol_name().data)}
    arguments = _parse_arguments(parser)
    if parser.parse_optional_keyword("with"):
        properties |= _parse_parameters(parser)
    attributes = parse_tags(parser)
    return kind.create(properties=properties, attributes=attributes, regions=[parser.parse_region(arguments)])


def print_tags(printer: Printer, op: Op) -> None:
    if tags := [(key, tag.data) for key, tag in sorted(op.attributes.items()) if isinstance(tag, Parameter)]:
        printer.print_string(" attributes " + syntax.dictionary_text(tags, printer))


def parse_tags(parser: Parser) -> dict[str, Attribute]:
    return _parse_parameters(parser) if parser.parse_optional_keyword("attributes") else {}


def print_source(printer: Printer, op: Op) -> None:
    if op.source and not printer.print_debuginfo:
        printer.print_string(f" loc({syntax.value_text(op.source)})")


def parse_source(parser: Parser) -> str:
    if not parser.parse_optional_keyword("loc"):
        return ""
    with parser.in_parens():
        return "" if parser.parse_optional_keyword("unknown") else str(syntax.parse_value(parser))


def _print_parameters(printer: Printer, op: Op, prefix: str, skip: str = "") -> None:
    if entries := [(name, getattr(op, name)) for name in op.fields if name in op.properties and name != skip]:
        printer.print_string(prefix + syntax.dictionary_text(entries, printer))


def _parse_parameters(parser: Parser) -> dict[str, Attribute]:
    return {key: Parameter(value) for key, value in syntax.parse_dictionary(parser).items()}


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


def _region_labels(kind: type[Op]) -> list[str]:
    return [name for name, declared in kind.fields.items() if declared.role == "region"]


def _parse_operand(parser: Parser) -> Value:
    """Parses an operand. The text gives it no type, so it must be defined before it is used."""
    operand = parser.parse_unresolved_operand()
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error("this value is not defined before here", operand.span)
    return defined[operand.index]
