"""Compiles C into a flat image: position-independent code that imports nothing and is entered through a table."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from intarsia import support
from intarsia.codegen.cache import cached
from intarsia.dialects.target import Target
from intarsia.support import llvm
from intarsia.support.errors import Error

INCLUDE_FOLDERS = (Path(__file__).parent, Path(support.__file__).parent)

FLAGS = (
    *("-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-Wno-unused"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"),
    *("-ffreestanding", "-fno-stack-protector", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
    *("-fomit-frame-pointer", "-ffunction-sections", "-fdata-sections"),
)

_IMAGE_FLAGS = {
    "x86_64-windows-gnu": (),  # Its code is always position-independent.
    "aarch64-windows-gnu": ("-fpie", "-fstack-clash-protection"),  # Windows grows a stack one page at a time.
    # Apple's profilers and crash reports follow the frame pointer.
    **dict.fromkeys(
        ("aarch64-macos", "aarch64-ios"), ("-fpie", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer")
    ),
}

_LINKER_SCRIPT = """
SECTIONS {{
  .image 0 : {{ {table} *(.text .text.*) *(.rodata .rodata.* .srodata .srodata.*) }}
  .writable : {{ *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* .got .got.* COMMON) }}
  .relocations : {{ *(.rela.* .rel.*) }}
  /DISCARD/ : {{ *(.dynamic .dynsym .dynstr .hash .gnu.hash .interp .eh_frame .ARM.ex* .note.* .comment) }}
}}
ASSERT(SIZEOF(.writable) == 0, "a native blob has no writable data, and no table of addresses")
ASSERT(SIZEOF(.relocations) == 0, "a native blob has no relocations")
"""


@contextmanager
def workspace() -> Iterator[Path]:
    """Yields a temporary folder to build in."""
    try:
        with TemporaryDirectory(prefix="intarsia-") as name:
            yield Path(name)
    except OSError as error:
        raise Error(f"Cannot compile the kernels: {error.strerror}. Point TMPDIR at a folder with room.") from error


def build_image(units: Sequence[str], entries: Sequence[str], target: Target) -> bytes:
    """Links translation units. The image begins with the offsets of the functions named by `entries`."""
    flags = [*target.flags, *FLAGS, *_IMAGE_FLAGS.get(target.triple, ("-fpie",)), "-fvisibility=hidden"]
    script = _LINKER_SCRIPT.format(table=" ".join(f"LONG({entry})" for entry in entries))

    def build() -> bytes:
        with workspace() as folder:
            objects = compile_units(units, flags, folder)
            if target.needs_helpers:
                (folder / "helpers.o").write_bytes(helpers(target))
                objects.append("helpers.o")
            (folder / "image.ld").write_text(script, "utf-8")
            options = ("-pie", "--no-dynamic-linker", "--gc-sections", "--entry=0", "--threads=1")
            llvm.lld(*options, "-T", "image.ld", "--oformat=binary", "-o", "image", *objects, folder=folder)
            return (folder / "image").read_bytes()

    return cached([llvm.version(), *flags, script, *headers(), *units], build)


def build_module(units: Sequence[str], entries: Sequence[str], target: Target) -> bytes:
    """Links a WebAssembly side module, which a page loads beside the runtime. A zero for each entry comes first."""
    flags = [*target.flags, *FLAGS, "-fPIC", "-fvisibility=hidden"]
    options = ["-shared", "--experimental-pic", "--unresolved-symbols=report-all", "--strip-all", "--threads=1"]
    options += [f"--export={entry}" for entry in entries]

    def build() -> bytes:
        with workspace() as folder:
            llvm.zig("wasm-ld", *options, "-o", "module", *compile_units(units, flags, folder), folder=folder)
            return bytes(4 * len(entries)) + (folder / "module").read_bytes()

    return cached([llvm.version(), *flags, *options, *headers(), *units], build)


def build_object(unit: str, target: Target) -> bytes:
    """Builds one relocatable object, for a target that cannot load code and has to link it in."""

    def build() -> bytes:
        with TemporaryDirectory(prefix="intarsia-") as name:
            (built,) = compile_units([unit], [*target.flags, *FLAGS], Path(name))
            return (Path(name) / built).read_bytes()

    return cached([llvm.version(), *target.flags, *FLAGS, *headers(), unit], build)


def helpers(target: Target) -> bytes:
    """Builds compiler-rt for a 32-bit Arm. The linker keeps only what the kernels call."""
    triple = f"{target.architecture}-freestanding-{'eabihf' if target.triple.endswith('hf') else 'eabi'}"
    cpu = target.cpu.replace("-", "_") if target.is_microcontroller else "generic+v7a+vfp3d16-neon-d32"

    def build() -> bytes:
        with TemporaryDirectory(prefix="intarsia-") as name:
            return llvm.helpers(triple, cpu, Path(name))

    return cached([llvm.version(), "compiler-rt", triple, cpu], build)


def compile_units(units: Sequence[str], flags: Sequence[str], folder: Path) -> list[str]:
    """Compiles on every core, and gives the objects' names in `folder`."""

    def compile_unit(number: int) -> str:
        (folder / f"unit{number}.c").write_text(units[number], "utf-8")
        includes = (f"-I{include}" for include in INCLUDE_FOLDERS)
        llvm.clang(*flags, *includes, "-c", f"unit{number}.c", "-o", f"unit{number}.o", folder=folder)
        return f"unit{number}.o"

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(compile_unit, range(len(units))))


def headers() -> list[str]:
    """Returns the text of every header that generated code can include."""
    return [path.read_text("utf-8") for folder in INCLUDE_FOLDERS for path in sorted(folder.rglob("*.h"))]
