"""Each top-level folder imports only those below it."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from intarsia.runtime import sources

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


# Within a folder, each of these parts must not import the others that are listed.
MUST_NOT_IMPORT = {
    "dialects": ["support.llvm"],
    "tools/reports": ["tools.cli", "tools.driver", "tools.profiling", "tools.verification"],
    "tools/driver": ["tools.cli", "tools.opt", "tools.verification"],
    "tools/profiling": ["tools.cli", "tools.opt", "tools.verification"],
    "codegen/vector": ["codegen.cpu", "codegen.dsp"],
    "codegen/dsp": ["codegen.cpu"],
    "codegen/loops": ["codegen.cpu", "codegen.vector"],
    "lowering/vector": ["lowering.cpu", "lowering.dsp"],
    "lowering/dsp.py": ["lowering.cpu"],
}


def names_imported(source):
    """A relative import is `.`, which none may use."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += ["."] if node.level else [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def folders_imported(source):
    names = names_imported(source)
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


@pytest.mark.parametrize("part", MUST_NOT_IMPORT)
def test_layers_within_a_folder(part):
    paths = [ROOT / part] if part.endswith(".py") else list((ROOT / part).rglob("*.py"))
    forbidden = tuple(f"intarsia.{name}." for name in MUST_NOT_IMPORT[part])
    assert paths
    assert [
        (path.name, name)
        for path in paths
        for name in names_imported(path.read_bytes())
        if f"{name}.".startswith(forbidden)
    ] == []


def test_entry_points_are_loaded_in_one_place():
    paths = (path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py"))
    assert [path.name for path in paths if "entry_points(" in path.read_text("utf-8")] == ["plugins.py"]


def test_the_files_of_the_runtimes_core_call_one_way(tmp_path):
    definers, users = {}, {}
    subprocess.run(["cc", "-c", f"-I{sources.INCLUDE}", *ROOT.glob("runtime/core/*.c")], cwd=tmp_path, check=True)
    for path in tmp_path.glob("*.o"):
        listing = subprocess.run(["nm", "-gP", path], capture_output=True, text=True, check=True).stdout
        for symbol, kind, *_ in map(str.split, listing.splitlines()):
            if kind == "U":
                users.setdefault(path.stem, []).append(symbol)
            else:
                definers[symbol] = path.stem
    calls = {name: {definers[symbol] for symbol in used if symbol in definers} for name, used in users.items()}
    assert "offload" in calls["run"]
    TopologicalSorter(calls).prepare()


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
