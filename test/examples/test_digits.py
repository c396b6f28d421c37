import os
import subprocess
import sys
from pathlib import Path

from kit.needs import needs_module

ROOT = Path(__file__).parents[2]


@needs_module("sklearn", "scikit-learn")
def test_the_demo_passes_its_own_checks(trained_digits):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    command = [sys.executable, ROOT / "examples/digits/demo.py", trained_digits]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok: ") == 3
    assert (trained_digits / "digits_int8.inta").stat().st_size < (trained_digits / "digits.inta").stat().st_size
