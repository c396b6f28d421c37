"""The options of backends and passes, which may come as text."""

import typing
from typing import Any

import msgspec

from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def converted(option: str, value: object, annotation: Any) -> Any:
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError:
        if typing.get_origin(annotation) is typing.Literal:
            remedy = suggestion(str(value), map(str, typing.get_args(annotation)))
        else:
            remedy = f"Give {_EXPECTED.get(annotation, 'a value of type ' + str(annotation))}."
        raise OptionError(f"The option {option} cannot be '{value}'. {remedy}") from None
