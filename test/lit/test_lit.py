"""Runs each lit file as a test."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


@pytest.mark.parametrize("name", sorted(path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.mlir")))
def test_lit(name, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-v", "-j1", f"-Doutput={tmp_path}"]
    result = subprocess.run([*lit, ROOT / name], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
