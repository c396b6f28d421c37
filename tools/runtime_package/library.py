"""Gathers the C library's sources and flags for one target, and builds them with zig."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from intarsia.codegen.toolchain import workspace
from intarsia.dialects.target import Target
from intarsia.runtime import sources
from intarsia.support import llvm
from intarsia.support.files import write_files
from intarsia.tools.runtime_package import linking

RUNNER = "bin/intarsia-run"
RUNNER_SOURCE = "runtime/runner/main.c"
BARE_SYSTEMS = ("wasi", "freestanding")


@dataclass(frozen=True)
class Library:
    target: Target
    drivers: Sequence[str]
    linked: Sequence[linking.LinkedCode]

    @property
    def macros(self) -> dict[str, str]:
        flags = {"INTA_BARE": self.target.system in BARE_SYSTEMS, "INTA_LINKED": bool(self.linked)}
        return dict([sources.drivers_macro(self.drivers)]) | {name: "1" for name, is_set in flags.items() if is_set}

    @property
    def flags(self) -> list[str]:
        pic = ["-fPIC"] * (self.target.system not in (*BARE_SYSTEMS, "windows"))
        defines = (f"-D{name}={value}" for name, value in self.macros.items())
        return [*sources.FLAGS, "-ffunction-sections", "-fdata-sections", *defines, *pic]

    def sources(self) -> dict[str, bytes]:
        """Returns the library's files and the runner's, by their paths under runtime/ and support/."""
        root = sources.ROOT.parent
        headers = (path for path in sources.headers() if path.parent.name != "python")
        paths = [*sources.c_sources(self.drivers), *headers, root / RUNNER_SOURCE]
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        if self.target.architecture == "wasm32":
            files["runtime/drivers/linked.c"] = linking.object_table(self.linked).encode()
        elif self.linked:
            files["runtime/drivers/linked.c"] = linking.image_table(self.linked).encode()
        return files

    @contextmanager
    def compiled(self) -> Iterator[Build]:
        with workspace() as folder, ThreadPoolExecutor(4) as pool:
            write_files(folder, files := self.sources())
            cc = ["cc", "-target", sources.zig_target(self.target.triple), "-g0", *self.flags, "-Iruntime/include"]
            units = [name for name in files if name.endswith(".c") and name != RUNNER_SOURCE]
            list(pool.map(lambda unit: llvm.zig(*cc, "-c", unit, "-o", f"{Path(unit).stem}.o", folder=folder), units))
            write_files(folder, {f"{each.name}.o": each.code for each in self.linked if each.wasm_entries is not None})
            yield Build(self.target, folder, cc, sorted(path.name for path in folder.glob("*.o")))


@dataclass(frozen=True)
class Build:
    """The library's objects, in a temporary folder."""

    target: Target
    folder: Path
    cc: Sequence[str]
    objects: Sequence[str]

    def link(self, output: str, *arguments: str | Path) -> bytes:
        unused = "-Wl,-dead_strip" if self.target.system == "macos" else "-Wl,--gc-sections"
        llvm.zig(*self.cc, "-s", unused, *arguments, *self.objects, "-o", output, folder=self.folder)
        return (self.folder / output).read_bytes()

    def binaries(self) -> dict[str, bytes]:
        system = self.target.system
        layout = "darwin" if system == "macos" else "gnu"
        llvm.zig("ar", f"--format={layout}", "rcsD", "libintarsia.a", *self.objects, folder=self.folder)
        suffix = {"windows": ".exe", "wasi": ".wasm"}.get(system, "")
        files = {
            "lib/libintarsia.a": (self.folder / "libintarsia.a").read_bytes(),
            RUNNER + suffix: self.link(f"intarsia-run{suffix}", RUNNER_SOURCE),
        }
        if system == "windows":  # Microsoft's linker takes no MinGW archive, but any compiler can call a DLL.
            files["bin/intarsia.dll"] = self.link("intarsia.dll", "-shared", "-Wl,--out-implib,intarsia.lib")
            files["lib/intarsia.lib"] = (self.folder / "intarsia.lib").read_bytes()
        return files
