"""Each pass has a lit file of its name."""

from pathlib import Path

from intarsia.tools.opt import REGISTRY

ROOT = Path(__file__).parents[2]


def test_every_pass_has_a_lit_file_that_runs_it():
    names = [name for name in REGISTRY.names() if REGISTRY.find(name).__module__.startswith("intarsia.")]
    assert "dce" in names
    for name in names:
        lines = (ROOT / "test/lit/passes" / f"{name}.mlir").read_text("utf-8").splitlines()
        assert any(line.startswith("// RUN:") and name in line for line in lines), name
