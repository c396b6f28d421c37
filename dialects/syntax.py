"""Prints and parses dimensions, tensor types, constants and parameters, for every dialect."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Data, Operation, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from intarsia.dialects import dims
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import DTYPE_NAMES, F32, Array, Payload, Quant, Tensor
from intarsia.support.errors import ShapeError

T = TypeVar("T")

INLINE_ELEMENTS = 32
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_KEYWORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "nan": math.nan}


class PayloadPrinter(Printer):
    """Keeps the constants that it prints by digest, to be saved beside the text."""

    payloads: dict[str, Array]


class PayloadParser(Parser):
    """Finds the constants that the text names by digest, and notes where each op stands."""

    payloads: Mapping[str, Array]
    starts: dict[Operation, int]
    """The offset in the text at which each op starts, filled in while parsing."""

    def parse_operation(self) -> Operation:
        start = self.pos
        self.starts[op := super().parse_operation()] = start
        return op


@irdl_attr_definition
class TensorType(Data[Tensor], TypeAttribute):
    name = "nn.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tensor:
        return _parse_tensor_body(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(tensor_text(self.data).removeprefix("tensor"))


@irdl_attr_definition
class Parameter(Data[Any]):
    """A number, string, dimension, tensor type or payload, or a tuple of them."""

    name = "nn.parameter"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_value(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{value_text(self.data, printer)}>")


def tensor_text(tensor: Tensor) -> str:
    text = "x".join([*map(value_text, tensor.shape), DTYPE_NAMES[tensor.dtype]])
    if (quant := tensor.quant) is None:
        return f"tensor<{text}>"
    scales = tuple(np.array(quant.scales, F32))
    if quant.axis is None:
        return f"tensor<{text}, scale {value_text(scales[0])}, zero {quant.zero}>"
    zeros = quant.zero if len(set(quant.zeros)) == 1 else quant.zeros
    return f"tensor<{text}, axis {quant.axis}, scale {value_text(scales)}, zero {value_text(zeros)}>"


def value_text(value: Any, printer: Printer | None = None) -> str:
    match value:
        case None | bool() | np.bool_():
            return str(value).lower()
        case float() | np.floating():
            text = str(value)  # This is the shortest text that reads back as the same number.
            return text if "." in text else text.replace("e", ".0e")
        case str():
            escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in value.encode())
            return f'"{"".join(escaped)}"'
        case tuple():
            return f"[{', '.join(value_text(item, printer) for item in value)}]"
        case dims.Expr():
            return f"({dims.render(value, _symbol_text)})"
        case Tensor():
            return tensor_text(value)
        case Payload(array=array):
            return f"dense<{payload_text(value, printer)} : {tensor_text(Tensor(array.shape, array.dtype))}>"
    return str(int(value))


def dictionary_text(entries: Iterable[tuple[str, Any]], printer: Printer) -> str:
    return "{" + ", ".join(f"{key} = {value_text(value, printer)}" for key, value in entries) + "}"


def payload_text(payload: Payload, printer: Printer | None) -> str:
    if payload.array.size <= INLINE_ELEMENTS:
        return value_text(tuple(payload.array.ravel()))
    if isinstance(printer, PayloadPrinter):
        printer.payloads[payload.digest] = payload.array
    return f'external "{payload.digest}"'


def _symbol_text(symbol: dims.Symbol) -> str:
    plain = symbol.name.isascii() and symbol.name.isidentifier() and symbol.name not in dims.FUNCTIONS
    return f"{symbol.name if plain else value_text(symbol.name)}[{symbol.low}, {symbol.high}]"


def parse_tensor(parser: AttrParser) -> Tensor:
    parser.parse_keyword("tensor")
    return _parse_tensor_body(parser)


def _parse_tensor_body(parser: AttrParser) -> Tensor:
    start = parser.pos
    parser.parse_punctuation("<")
    shape: list[Dim] = []
    while (element := parser.parse_optional_keyword_in(_DTYPES)) is None:
        symbolic = parser.parse_optional_punctuation("(")
        shape.append(_parse_sum(parser, ")") if symbolic else parser.parse_shape_dimension(allow_dynamic=False))
        parser.parse_shape_delimiter()
    fields = {}
    while parser.parse_optional_punctuation(","):
        key = parser.parse_keyword_in(("axis", "scale", "zero"))
        fields[key] = parse_value(parser)
    parser.parse_punctuation(">")
    try:
        quant = Quant.of(fields["scale"], fields.get("zero", 0), fields.get("axis")) if "scale" in fields else None
        return Tensor(tuple(shape), _DTYPES[element], quant)
    except (ShapeError, TypeError, ValueError) as error:
        parser.raise_error(str(error), start)


def parse_value(parser: AttrParser) -> Any:
    if parser.parse_optional_punctuation("-"):
        start, number = parser.pos, parse_value(parser)
        return -number if isinstance(number, int | float) else parser.raise_error("expected a number", start)
    if (number := parser.parse_optional_number()) is not None:
        return number
    if (text := _parse_optional_text(parser)) is not None:
        return text
    if (
        items := parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_value(parser))
    ) is not None:
        return tuple(items)
    if parser.parse_optional_punctuation("("):
        return _parse_sum(parser, ")")
    keyword = parser.parse_keyword_in((*_KEYWORDS, "tensor", "dense"), " or another value")
    if keyword == "tensor":
        return _parse_tensor_body(parser)
    if keyword == "dense":
        with parser.in_angle_brackets():
            return parse_payload(parser)[0]
    return _KEYWORDS[keyword]


def parse_dictionary(parser: AttrParser) -> dict[str, Any]:
    def entry() -> tuple[str, Any]:
        key = parser.parse_identifier()
        parser.parse_punctuation("=")
        return key, parse_value(parser)

    return dict(parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ())


def parse_payload(parser: AttrParser) -> tuple[Payload, Tensor]:
    """Parses `[1, 2] : type`, a single number that fills the tensor, or `external "digest" : type`."""
    start = parser.pos
    external = parser.parse_optional_keyword("external")
    values = parse_value(parser)
    parser.parse_punctuation(":")
    tensor = parse_tensor(parser)
    if external:
        if not isinstance(parser, PayloadParser) or values not in parser.payloads:
            parser.raise_error("this constant is not in the .npz file beside the IR", start)
        values = parser.payloads[values]
    try:
        array = np.asarray(values, tensor.dtype)
        array = array.reshape(tensor.static_shape) if array.ndim else np.broadcast_to(array, tensor.static_shape)
    except (ShapeError, TypeError, ValueError, OverflowError) as error:
        parser.raise_error(f"these values do not make a {tensor}: {error}", start)
    return Payload(array), tensor


def parse_list(parser: AttrParser, item: Callable[[], T]) -> list[T]:
    return parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, item) or []


def _parse_optional_text(parser: AttrParser) -> str | None:
    start = parser.pos
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    escaped = parser.parse_optional_bytes_literal()
    try:
        return None if escaped is None else escaped.decode()
    except UnicodeDecodeError:
        parser.raise_error("this string is not UTF-8", start)


def _parse_sum(parser: AttrParser, closer: str) -> Dim:
    total: Dim = 0
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    while sign:
        term = _parse_factor(parser)
        while parser.parse_optional_punctuation("*"):
            term = term * _parse_factor(parser)
        total = total + sign * term
        sign = 1 if parser.parse_optional_punctuation("+") else -1 if parser.parse_optional_punctuation("-") else 0
    parser.parse_characters(closer)
    return total


def _parse_factor(parser: AttrParser) -> Dim:
    if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
        return number
    for name, function in dims.FUNCTIONS.items():
        if parser.parse_optional_keyword(name):
            parser.parse_punctuation("(")
            left, right = _parse_sum(parser, ","), _parse_sum(parser, ")")
            if right == 0 and name in ("floordiv", "mod"):
                parser.raise_error("division by zero")
            return function(left, right)
    symbol = _parse_optional_text(parser) or parser.parse_identifier()
    match parse_value(parser):
        case (int(low), int(high)) if low <= high:
            return dims.symbol(symbol, low, high)
    return parser.raise_error("a symbol is followed by its bounds, as in n[1, 512]")
