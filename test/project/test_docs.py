"""The manual's commands and links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from kit.needs import needs_module

from intarsia.tools import opt
from intarsia.tools.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
COMMAND = re.compile(r"^(?:    |\$ )?(intarsia(?:-opt)? [^\[\n]*)$", re.MULTILINE)


def text_of(page):
    return page.read_text().replace("\\\n", " ")


@needs_module("sklearn", "scikit-learn")
def test_the_first_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    programs = {"python": [sys.executable], "intarsia": [sys.executable, "-m", "intarsia.tools.cli"]}
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text_of(ROOT / "docs/first-run.md"), re.DOTALL):
        for program, *words in (
            [["python", "-c", block]] if language == "python" else map(shlex.split, block.splitlines())
        ):
            printed += subprocess.run(
                [*programs[program], *words], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
            ).stdout
    assert re.search(r"It is a \d", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_have_real_flags_and_links_lead_somewhere(page):
    for line in COMMAND.findall(text_of(page)):
        program, *words = shlex.split(re.split(r" [|>] ", line)[0], comments=True)
        command = opt.main if program == "intarsia-opt" else main.get_command(click.Context(main), words[0]) or main
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= flags, line
        assert command is not main or words[0].startswith("-"), line
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
