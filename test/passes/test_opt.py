"""`intarsia-opt`, and passes from other packages."""

import pytest
from click.testing import CliRunner
from kit import plugins

from intarsia.tools import cli, opt

IR = """nn.graph @main(%x: tensor<2xf32>) {
  %dead = nn.exp(%x) : tensor<2xf32>
  %y = nn.sigmoid(%x) : tensor<2xf32>
  nn.yield(%y)
}"""

PLUGIN = '''
from dataclasses import dataclass
from intarsia import Pass

@dataclass(frozen=True)
class Rename(Pass):
    """Names the graph."""
    name = "rename"
    to: str

    def run(self, root):
        root.body.block.first_op.symbol = self.to

@dataclass(frozen=True)
class Spoil(Pass):
    name = "spoil"

    def run(self, root):
        root.body.block.first_op.outputs = ("one", "too many")
'''


def run(*arguments):
    return CliRunner().invoke(opt.main, list(map(str, arguments)), input=IR)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    entries = {"intarsia.passes": {"rename": "their_passes:Rename", "spoil": "their_passes:Spoil"}}
    plugins.install(tmp_path, monkeypatch, entries, their_passes=PLUGIN)


def test_ir_after_each_pass():
    result = run("-p", "cse,dce", "--print-after-all")
    _, after_cse, after_dce = result.stderr.split("// IR after ")
    assert ("nn.exp" in after_cse, "nn.exp" in after_dce, "nn.exp" in result.stdout) == (True, False, False)


def test_the_printed_default_script_runs_and_can_be_extended(tmp_path):
    script, output = tmp_path / "mine.pipeline", tmp_path / "out.mlir"
    script.write_text(CliRunner().invoke(cli.main, ["pipeline"]).stdout + "if system == phone { decompose }")
    assert "nn.sigmoid" in run("--pipeline", script).stdout
    assert run("--pipeline", script, "--system", "phone", "-o", output).exit_code == 0
    assert "nn.sigmoid" not in output.read_text()


def test_passes_of_another_package(plugin):
    assert "nn.graph @theirs" in run("-p", "rename{to=theirs}").stdout
    assert "rename{to=...}\n    Names the graph." in run("--list-passes").stdout
    assert "Write rename{to=...}" in run("-p", "rename").stderr
    assert "Did you mean 'rename'?" in run("-p", "renam").stderr
    assert "does not verify after spoil" in run("-p", "dce,spoil").stderr
