"""The `intarsia` command, in this process."""

from click.testing import CliRunner

from intarsia.tools.cli import main


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout
