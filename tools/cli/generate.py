"""Defines `intarsia generate`."""

from __future__ import annotations

import importlib.util
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import intarsia
from intarsia.support.errors import OptionError
from intarsia.tools.cli._common import loading_options


@click.command("generate")
@click.argument("artifact", type=click.Path(path_type=Path))
@click.argument("prompt", required=False)
@click.option("--chat", is_flag=True, help="Keeps a conversation going, with a message on each line of input.")
@click.option("--system", metavar="TEXT", help="The system message of the conversation.")
@click.option("--raw", is_flag=True, help="Continues the prompt as it is, without the model's chat template.")
@click.option("-n", "--max-tokens", type=click.IntRange(1), help="The longest answer. [default: until the model stops]")
@click.option("--stop", "stops", multiple=True, metavar="TEXT", help="Ends an answer where this text would begin.")
@click.option("--temperature", type=click.FloatRange(0), help="0 takes the likeliest token. [default: the model's]")
@click.option("--top-k", type=click.IntRange(0), help="Samples among this many likeliest tokens. 0 means all.")
@click.option("--top-p", type=click.FloatRange(0, 1), help="Samples among the likeliest that add up to this.")
@click.option("--min-p", type=click.FloatRange(0, 1), help="Drops tokens under this share of the likeliest's chance.")
@click.option("--repetition-penalty", type=click.FloatRange(0, min_open=True), help="Above 1, discourages repeats.")
@click.option("--seed", type=click.IntRange(0), help="Makes sampling repeatable.")
@click.option("-q", "--quiet", is_flag=True, help="Prints no speeds.")
@loading_options
def command(
    artifact: Path,
    prompt: str | None,
    chat: bool,
    system: str | None,
    raw: bool,
    max_tokens: int | None,
    stops: Sequence[str],
    seed: int | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Streams a language model's answer to PROMPT, or to standard input. In a terminal, it chats."""
    if not all(map(importlib.util.find_spec, ("tokenizers", "jinja2"))):
        raise OptionError("Generating text needs an extra. Run: pip install 'intarsia[generate]'")
    from intarsia.tools.generation.dialogue import Dialogue
    from intarsia.tools.generation.generator import Generator
    from intarsia.tools.generation.sampling import Sampling

    if raw and (chat or system is not None):
        raise OptionError("--raw leaves out the chat template, which --chat and --system need. Choose one.")
    if "" in stops:
        raise OptionError("An empty --stop would end every answer at once. Give it some text.")
    given = {name: value for name in Sampling.names() if (value := options.pop(name)) is not None}
    if wrong := [name for name, value in given.items() if not math.isfinite(value)]:
        raise OptionError(f"--{wrong[0].replace('_', '-')} must be a finite number.")
    with intarsia.load(artifact, **options) as session:
        generator = Generator(session, seed)
        is_templated = chat or system is not None or (generator.settings.chat_template is not None and not raw)
        sampling = Sampling.of(generator.settings.sampling, given)
        dialogue = Dialogue(generator, sampling, is_templated, system, max_tokens, stops, quiet)
        if chat or (prompt is None and sys.stdin.isatty() and is_templated):
            dialogue.chat(prompt)
        else:
            dialogue.answer(dialogue.typed(sys.stdin.buffer.read()) if prompt is None else prompt)
