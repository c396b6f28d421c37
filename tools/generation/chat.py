"""Renders a conversation with a model's chat template, as transformers would."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NoReturn, TypeAlias

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from intarsia.support.errors import Error
from intarsia.support.text_metadata import TextSettings

Message: TypeAlias = Mapping[str, str]
"""A message has a `role` and a `content`."""

_TRAINING_MARK = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
"""transformers has a tag of its own that marks the assistant's text for training, and changes none of it."""


def render(settings: TextSettings, messages: Sequence[Message]) -> str:
    """Returns the prompt for the assistant's next message. The template is untrusted, so it runs in a sandbox."""
    if settings.chat_template is None:
        raise Error("The model has no chat template, so it can only continue text. Leave out --chat and --system.")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    source = _TRAINING_MARK.sub(lambda mark: mark[1] + ("endif" if mark[2] else "if true"), settings.chat_template)
    try:
        template = environment.from_string(source)
        return template.render(settings.special_tokens, messages=messages, add_generation_prompt=True)
    except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise Error(f"The model's chat template fails: {str(error).rstrip('.')}. --raw sends text as it is.") from None


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)
