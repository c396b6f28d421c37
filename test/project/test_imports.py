"""Each top-level folder imports only those below it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPILER = {"dialects", "importers", "passes", "lowering", "codegen"}
MAY_IMPORT = {
    "support": set(),
    "dialects": set(),
    "importers": {"dialects"},
    "passes": {"dialects"},
    "lowering": {"dialects", "passes"},
    "codegen": {"dialects"},
    "backends": COMPILER,
    "runtime": set(),
    "tools": COMPILER | {"backends", "runtime"},
}


def folders_imported(source):
    """The folders of Intarsia that a module imports. A relative import is `.`, which none may use."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += ["."] if node.level else [f"{node.module}.{alias.name}" for alias in node.names]
    folders = {name.split(".")[1] for name in names if name.startswith("intarsia.")}
    return (folders & MAY_IMPORT.keys()) | ({"."} & set(names))


def test_every_form_of_import_is_seen():
    source = "import intarsia.tools.cli, os\nfrom intarsia import passes\ndef f():\n from intarsia.codegen.c import x"
    assert folders_imported(source + "\nfrom . import y") == {"tools", "passes", "codegen", "."}


def test_every_folder_has_a_rule():
    assert {path.name for path in (ROOT / "src/intarsia").iterdir() if path.is_symlink()} == MAY_IMPORT.keys()


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_import_directions(folder):
    allowed = MAY_IMPORT[folder] | {folder, "support"}
    found = {path: folders_imported(path.read_bytes()) - allowed for path in (ROOT / folder).rglob("*.py")}
    assert {str(path.relative_to(ROOT)): folders for path, folders in found.items() if folders} == {}


def test_the_runtime_loads_no_compiler():
    script = """
import importlib, pkgutil, sys
import intarsia.runtime
for module in pkgutil.iter_modules(intarsia.runtime.__path__, "intarsia.runtime."):
    if importlib.util.find_spec(module.name).origin.endswith(".py"):
        importlib.import_module(module.name)
print(sorted({"xdsl", "onnx", "intarsia.dialects"} & sys.modules.keys()))
"""
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "src", capture_output=True, text=True)
    assert loaded.stdout.strip() == "[]", loaded.stderr
