"""Converts the options of backends and passes, which may come as text."""

import typing
from collections.abc import Mapping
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


def pairs(option: str, value: Any) -> Mapping[str, Any]:
    """Reads an option that is a mapping, which may also be given as on the command line, in a list of `KEY=VALUE`."""
    if isinstance(value, Mapping):
        return value
    found: dict[str, str] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        # A name in a model may hold "=", and so may the value of a backend's option or of a metadata entry.
        split = str.partition if option in ("backend_options", "metadata") else str.rpartition
        key, equals, setting = split(str(item), "=")
        if not (key and equals):
            raise OptionError(f"The option {option} takes NAME=VALUE, or a dict, and got {item!r}.")
        found.pop(key, None)
        found[key] = setting
    return found
