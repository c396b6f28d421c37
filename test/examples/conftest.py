import sys
from pathlib import Path

import pytest
from kit.targets import run


@pytest.fixture(scope="session")
def trained_digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    run(sys.executable, Path(__file__).parents[2] / "examples/digits/train.py", folder)
    return folder
