"""Builds the library and the runner for a target, and lays them out as a CMake package."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from intarsia.dialects.target import Target
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents
from intarsia.support import llvm
from intarsia.support.errors import OptionError
from intarsia.support.format import NATIVE_DRIVER
from intarsia.tools.runtime_package.manifest import FILE_NAME, Linkable, Manifest
from intarsia.tools.runtime_package.web import npm_package

RUNNER = "bin/intarsia-run"
_RUNNER_SOURCE = sources.ROOT / "runner" / "main.c"
_OLDEST_GLIBC = "2.28"

_CONFIG = """\
# find_package(Intarsia), then target_link_libraries(app PRIVATE Intarsia::runtime).
if(NOT TARGET Intarsia::runtime)
  get_filename_component(_intarsia "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
{definition}
  target_include_directories({name} INTERFACE "${{_intarsia}}/include")
  target_link_libraries({name} INTERFACE {libraries})
endif()
"""
_PREBUILT = """\
  add_library(Intarsia::runtime STATIC IMPORTED)
  set_target_properties(Intarsia::runtime PROPERTIES IMPORTED_LOCATION "${_intarsia}/lib/libintarsia.a")"""
_FROM_SOURCE = """\
  enable_language(C)
  file(GLOB _intarsia_sources "${{_intarsia}}/src/runtime/core/*.c" "${{_intarsia}}/src/runtime/drivers/*.c")
  add_library(intarsia STATIC ${{_intarsia_sources}})
  add_library(Intarsia::runtime ALIAS intarsia)
  target_compile_options(intarsia PRIVATE {flags})
  add_executable(intarsia-run EXCLUDE_FROM_ALL "${{_intarsia}}/src/runtime/runner/main.c")
  target_link_libraries(intarsia-run intarsia)"""


@dataclass(frozen=True)
class Package:
    target: Target
    drivers: Sequence[str] = ()
    """Besides the native one."""
    artifacts: Sequence[Path] = ()
    """Those whose code is to be linked in."""

    def __post_init__(self) -> None:
        if self.target.system == "web" and (self.drivers or self.artifacts):
            raise OptionError(
                "The web's runtime loads any artifact, and takes its drivers in JavaScript. Give no more."
            )
        if self.drivers and not self._has_os:
            raise OptionError(f"The driver {self.drivers[0]} needs Linux. For {self.target.triple}, leave it out.")
        if self.artifacts and self.target.architecture != "wasm32":
            raise OptionError("Only WebAssembly needs an artifact linked in. Leave out --link.")

    @property
    def is_prebuilt(self) -> bool:
        """Android's C library, and a firmware's, come with the application's own toolchain."""
        return not self.target.triple.endswith("android") and "freestanding" not in self.target.triple

    def files(self) -> dict[str, bytes]:
        if self.target.system == "web":
            manifest = Manifest(self.target.triple, list(self.target.features), [NATIVE_DRIVER], [])
            return {**npm_package(), FILE_NAME: manifest.text().encode()}
        blobs = [blob for path in self.artifacts for blob in Contents(path).blobs() if blob.driver == NATIVE_DRIVER]
        if strangers := {blob.architecture for blob in blobs} - {"wasm32"}:
            raise OptionError(f"Cannot link code for {strangers.pop()}. Compile with --target {self.target.triple}.")
        linked = list(dict.fromkeys(map(Linkable.of, blobs)))
        drivers, names = [NATIVE_DRIVER, *self.drivers], [each.name for each in linked]
        return {
            **{f"include/{path.name}": path.read_bytes() for path in sorted(sources.INCLUDE.glob("*.h"))},
            **(self._binaries(linked) if self.is_prebuilt else self._sources()),
            "lib/cmake/Intarsia/IntarsiaConfig.cmake": self._cmake().encode(),
            FILE_NAME: Manifest(self.target.triple, list(self.target.features), drivers, names).text().encode(),
        }

    @property
    def _has_os(self) -> bool:
        return "linux" in self.target.triple

    @property
    def _flags(self) -> list[str]:
        drivers = "-D{}={}".format(*sources.drivers_macro(self.drivers))
        return [
            *sources.FLAGS,
            "-ffunction-sections",
            "-fdata-sections",
            drivers,
            "-fPIC" if self._has_os else "-DINTA_BARE",
        ]

    def _cmake(self) -> str:
        flags = " ".join(f'"{flag}"' for flag in self._flags)
        return _CONFIG.format(
            name="Intarsia::runtime" if self.is_prebuilt else "intarsia",
            definition=_PREBUILT if self.is_prebuilt else _FROM_SOURCE.format(flags=flags),
            libraries=" ".join(sources.POSIX_LIBRARIES) if self._has_os and self.is_prebuilt else "${CMAKE_DL_LIBS}",
        )

    def _sources(self) -> dict[str, bytes]:
        if self.target.architecture == "wasm32":
            raise OptionError("The runtime needs a C library. Use the target wasm32-wasi, or compile with --emit c.")
        headers = (path for path in sources.headers() if path.parent.name != "python")
        paths = [*sources.c_sources(self.drivers), *headers, _RUNNER_SOURCE]
        return {f"src/{path.relative_to(sources.ROOT.parent).as_posix()}": path.read_bytes() for path in paths}

    def _binaries(self, linked: Sequence[Linkable]) -> dict[str, bytes]:
        triple = self.target.triple + f".{_OLDEST_GLIBC}" * ("-gnu" in self.target.triple)
        cc = ["cc", "-target", triple, "-g0", *self._flags, f"-I{sources.INCLUDE}"]
        with TemporaryDirectory(prefix="intarsia-") as name, ThreadPoolExecutor(4) as pool:
            folder, paths = Path(name), sources.c_sources(self.drivers)
            if self.target.architecture == "wasm32":
                paths.append(folder / "linked.c")
                paths[-1].write_text(_linked_table(linked))
                cc.append(f"-I{sources.ROOT}")
            for each in linked:
                (folder / f"{each.name}.o").write_bytes(each.object)
            list(pool.map(lambda path: llvm.zig(*cc, "-c", path, "-o", f"{path.stem}.o", folder=folder), paths))
            llvm.zig("ar", "rcsD", "libintarsia.a", *sorted(path.name for path in folder.glob("*.o")), folder=folder)
            llvm.zig(*cc, "-s", "-Wl,--gc-sections", _RUNNER_SOURCE, "libintarsia.a", "-o", "runner", folder=folder)
            return {
                "lib/libintarsia.a": (folder / "libintarsia.a").read_bytes(),
                RUNNER + ".wasm" * (not self._has_os): (folder / "runner").read_bytes(),
            }


def _linked_table(linked: Sequence[Linkable]) -> str:
    text, rows = '#include "drivers/linked.h"\n', ""
    for each in linked:
        entries = ", ".join(f"{each.name}inta_entry_{index}" for index in range(each.entries))
        text += f"inta_entry {entries};\n"
        rows += f'{{"{each.name}", {each.entries}, (inta_entry *const[]){{{entries}}}}}, '
    return f"{text}const inta_linked_blob inta_linked_blobs[] = {{{rows}{{0}}}};\n"
