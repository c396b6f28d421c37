# ruff: noqa: F821 (lit provides `config` and `lit_config`)
import os
import sys
import tempfile
from pathlib import Path

import lit.formats

config.name = "intarsia"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get("output") or tempfile.mkdtemp(prefix="intarsia-lit-")
config.environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "src")}
config.substitutions += [
    (r"intarsia-opt\b", f'"{sys.executable}" -m intarsia.tools.opt'),
    (r"\b[Ff]ile[Cc]heck\b", f'"{sys.executable}" -m filecheck'),
]
