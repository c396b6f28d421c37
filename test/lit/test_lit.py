"""Runs each lit file as a test.

Starting the interpreters of a RUN line takes far longer than its passes do, so the commands run in this process.
`lit test/lit` runs the same files with a process for each command.
"""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from filecheck.main import main as filecheck_main
from lit import ShUtil
from lit.ShCommands import Pipeline

from intarsia.tools import opt

ROOT = Path(__file__).parent


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def filecheck(arguments):
    filecheck_main(["filecheck", *arguments])


PROGRAMS = {"intarsia-opt": opt.main, "filecheck": filecheck, "FileCheck": filecheck}


def run_lines(path):
    """Joins each line that ends in a backslash to the next, as lit does."""
    lines = "\n".join(line.strip() for line in re.findall(r"RUN:(.*)", path.read_text("utf-8")))
    return lines.replace("\\\n", " ").splitlines()


def check(path):
    lines = run_lines(path)
    assert lines, "The file has no RUN line."
    for line in lines:
        pipeline, piped = ShUtil.ShParser(line).parse(), b""
        assert isinstance(pipeline, Pipeline) and not any(command.redirects for command in pipeline.commands), line
        for command in pipeline.commands:
            program, *words = (word.replace("%s", str(path)).replace("%S", str(path.parent)) for word in command.args)
            result = CliRunner().invoke(PROGRAMS[program], words, piped, catch_exceptions=False)
            assert result.exit_code == 0, f"RUN: {line}\n{result.output}"
            piped = result.stdout_bytes


@pytest.mark.parametrize("name", sorted(path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.mlir")))
def test_lit(name):
    check(ROOT / name)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("intarsia-opt %s -p cse \\\n// RUN: | filecheck %s --check-prefix ABSENT", "Couldn't match"),
        ("intarsia-opt %s -p absent | filecheck %s", "no pass 'absent'"),
    ],
)
def test_any_failing_command_fails_its_file(line, complaint, tmp_path):
    passing = (ROOT / "passes/cse.mlir").read_text("utf-8")
    (path := tmp_path / "failing.mlir").write_text(f"{passing}// RUN: {line}\n// ABSENT: nn.absent\n", "utf-8")
    with pytest.raises(AssertionError, match=complaint):
        check(path)


def test_lit_itself_runs_a_file(tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-v", "-j1", f"-Doutput={tmp_path}"]
    result = subprocess.run([*lit, ROOT / "passes/cse.mlir"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
