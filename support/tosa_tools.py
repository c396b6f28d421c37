"""Finds Arm's TOSA reference model, which needs a Python environment of its own."""

import os
import shutil
from pathlib import Path

PROGRAM = "tosa_reference_model"
MISSING = f"Arm's {PROGRAM} is not on PATH. Run `pipx install tosa-tools`, or in a checkout `make .venv-tosa/done`"

_OF_CHECKOUT = Path(__file__).resolve().parents[1] / ".venv-tosa" / "bin"


def reference_model() -> str | None:
    return shutil.which(PROGRAM, path=os.pathsep.join([*os.get_exec_path(), str(_OF_CHECKOUT)]))
