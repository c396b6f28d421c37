"""Runs compiled models on other processors, in emulators."""

import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import intarsia
from intarsia.lowering.processors import target_of
from intarsia.support import llvm
from intarsia.support.files import write_files
from intarsia.tools.runtime_package.build import RUNNER, Package

HARNESS = Path(__file__).parent.parent / "targets" / "firmware.c"
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror")
CORTEX_A = {"cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76", "cortex-a710": "max,sve=off,sme=off,pauth=off"}
"""The processor of QEMU that stands for each core."""


def run(*command, folder=None):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}:\n{done.stdout}{done.stderr[:4000]}"
    return done.stdout


@cache
def _package(triple):
    return Package(target_of(triple)).files()


@dataclass(frozen=True)
class Linux:
    """The runner of `intarsia runtime`, under qemu, with Debian's C library for the architecture."""

    triple: str

    def build(self, folder):
        write_files(folder, _package(self.triple), executable=[RUNNER])

    def command(self, folder, cpu):
        emulator = f"qemu-{self.triple.partition('-')[0]}"
        return [emulator, "-cpu", cpu, "-L", f"/usr/{self.triple}", folder / RUNNER]


def through_runner(command, artifact, inputs, count, folder):
    """The first `count` outputs. `inputs` are arrays, in order."""
    artifact.save(folder / "model.inta")
    for number, array in enumerate(inputs):
        np.save(folder / f"in{number}.npy", array)
    printed = run(*command, "model.inta", *(f"in{i}.npy" for i in range(len(inputs))), "-o", "out", folder=folder)
    assert "median" in printed
    return [np.load(folder / f"out{number}.npy") for number in range(count)]


_WASI = """
const wasi = new (require("node:wasi").WASI)({version: "preview1", args: process.argv.slice(1), preopens: {".": "."}});
const code = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[1]));
process.exitCode = wasi.start(new WebAssembly.Instance(code, wasi.getImportObject()));
"""


def wasi_command(artifact, folder):
    """Builds a runner with the artifact linked in."""
    artifact.save(folder / "model.inta")
    write_files(folder, Package(target_of("wasm32-wasi"), artifacts=[folder / "model.inta"]).files())
    return ["node", "--no-warnings", "-e", _WASI, folder / f"{RUNNER}.wasm"]


class Firmware:
    """A model from `--emit c`, with the harness around it. `expected` gives the outputs' shapes and types."""

    SOURCES = ("model.c", "model_weights.c", "-I.", HARNESS)

    def __init__(self, model, inputs, expected, folder, **options):
        self.folder, self.expected = folder, expected
        self.sources = intarsia.compile(model, emit="c", **options)
        self.sources.save(folder / "model.c")
        (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in inputs))
        lines = ['#include "model.h"']
        for role, arrays in (("input", () if options.get("input_band") else inputs), ("output", expected)):
            ports = " ".join(f"X(model_{role}_{i}(), {array.nbytes})" for i, array in enumerate(arrays))
            lines.append(f"#define {role.upper()}S(X) {ports}")
        (folder / "ports.h").write_text("\n".join(lines) + "\n")

    @property
    def module(self):
        return self.sources._firmware.interface.program.parent_op()

    def outputs(self):
        with (self.folder / "outputs").open("rb") as file:
            return [np.frombuffer(file.read(like.nbytes), like.dtype).reshape(like.shape) for like in self.expected]

    def on_host(self, *flags):
        run("cc", *STRICT, "-O1", *flags, *self.SOURCES, "-lm", "-o", "model", folder=self.folder)
        run("./model", folder=self.folder)
        return self.outputs()

    def in_node(self):
        llvm.clang(*target_of("wasm32-freestanding").flags, *STRICT, "-O2", "-c", *self.SOURCES, folder=self.folder)
        objects = [path.name for path in self.folder.glob("*.o")]
        llvm.zig("wasm-ld", "--no-entry", *objects, "-o", "model.wasm", folder=self.folder)
        run("node", "-e", _FREESTANDING, folder=self.folder)
        return self.outputs()

    def on_cortex_m(self, cpu, compiler="gcc", flags=(), more_sources=()):
        """Builds for a Cortex-M, and sets `ram` (bytes of data, bss and stack) and `code` (flash besides weights)."""
        model, *others = self.SOURCES
        if compiler == "clang":
            machine = target_of("thumb", cpu).flags
            llvm.clang(*machine, *STRICT, "-ffreestanding", "-O2", *flags, "-c", model, folder=self.folder)
            model = "model.o"
        run_on_cortex_m(cpu, [*flags, model, *others, *more_sources], self.folder)
        text, data, bss = map(int, run("arm-none-eabi-size", self.folder / "model.elf").splitlines()[1].split()[:3])
        self.code = text - self.sources.report()["weight_bytes"]
        self.ram = data + bss + int.from_bytes((self.folder / "outputs").read_bytes()[-4:], "little")
        return self.outputs()


def run_on_cortex_m(cpu, arguments, folder):
    """Builds model.elf with these arguments of gcc, and runs it."""
    _, flash, ram, ram_end = _BOARDS[cpu]
    (folder / "board.ld").write_text(_LINKER_SCRIPT.format(flash=flash, ram=ram, ram_end=ram_end))
    flags = (f"-mcpu={cpu}", "-mthumb", "-mfloat-abi=hard", "-O2", "-nostartfiles", "-T", "board.ld")
    run("arm-none-eabi-gcc", *STRICT, *flags, *arguments, "-lm", "-o", "model.elf", folder=folder)
    run(*emulator_for(cpu), folder=folder)


def emulator_for(cpu):
    return ["qemu-system-arm", "-M", _BOARDS[cpu][0], "-nographic", "-semihosting", "-kernel", "model.elf"]


_BOARDS = {
    "cortex-m4": ("mps2-an386", 0x100, 0x20000000, 0x20400000),
    "cortex-m55": ("mps3-an547", 0x60000000, 0x21000000, 0x21400000),
}
_LINKER_SCRIPT = """
ENTRY(boot)
SECTIONS {{
  .vectors 0 : {{ KEEP(*(.vectors)) }}
  .text {flash} : {{ *(.text*) *(.rodata*) }}
  . = {ram};
  .data : {{ *(.data*) }}
  .bss : ALIGN(4) {{ bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; }}
  stack_top = {ram_end};
  /DISCARD/ : {{ *(.ARM.ex*) }}
}}
"""
_FREESTANDING = """
const fs = require("node:fs"), files = [fs.openSync("inputs", "r"), fs.openSync("outputs", "w")];
const transfer = (file, data, size) =>
  (file ? fs.writeSync : fs.readSync)(files[file], new Uint8Array(model.memory.buffer, data, size), 0, size);
const code = new WebAssembly.Module(fs.readFileSync("model.wasm"));
const model = new WebAssembly.Instance(code, {env: {transfer}}).exports;
process.exitCode = model.run();
"""
