"""Runs Arm's Vela, in a process of its own so that no fault of its can end a compilation."""

from __future__ import annotations

import configparser
import csv
import hashlib
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import numpy as np
from xdsl.ir import Block

from intarsia.codegen.cache import cached
from intarsia.codegen.npu import tosa
from intarsia.dialects import nn, npu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Array
from intarsia.support import npu_blob
from intarsia.support.errors import OptionError
from intarsia.support.npu_blob import Manifest, Memory, NpuBlob, Port
from intarsia.support.suggest import suggestion

TIMEOUT_S = 900

_DEFAULTS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


class Refused(Exception):
    """Vela did not compile a network. The message is its own."""


@dataclass(frozen=True)
class Vela:
    chip: npu.Chip
    version: str
    config: str
    """The text of an .ini file, with the two sections that follow."""
    system_config: str
    memory_mode: str

    @staticmethod
    def of(chip: npu.Chip, config: str = "", system_config: str = "", memory_mode: str = "") -> Vela:
        try:
            package = metadata.distribution("ethos-u-vela")
        except metadata.PackageNotFoundError:
            raise OptionError("The npu backend needs Arm's Vela. Run `pip install 'intarsia[npu]'`.") from None
        path = Path(config or str(package.locate_file("ethosu/config_files/Arm/vela.ini")))
        parser = configparser.ConfigParser()
        try:
            parser.read_string(text := path.read_text("utf-8-sig"), str(path))
        except (OSError, UnicodeError, configparser.Error) as error:
            raise OptionError(f"Cannot read npu.config: {error}. Give Vela's .ini file for the board.") from None
        chosen = [given or default for given, default in zip((system_config, memory_mode), _DEFAULTS[chip[:3]])]
        for kind, name in zip(("System_Config", "Memory_Mode"), chosen):
            known = [section.removeprefix(f"{kind}.") for section in parser if section.startswith(f"{kind}.")]
            if name not in known:
                raise OptionError(f"{path.name} has no '{name}' for npu.{kind.lower()}. {suggestion(name, known)}")
        return Vela(chip, package.version, text, *chosen)

    def compile(self, block: Block) -> NpuBlob:
        network = tosa.serialize(block)
        digest = hashlib.sha256(network).hexdigest()
        if digest not in self._compiled:
            ingredients = [repr(self), f"npu blob {npu_blob.VERSION}", digest]
            self._compiled[digest] = NpuBlob.read(cached(ingredients, lambda: bytes(self._run(block, network))))
        return self._compiled[digest]

    @cached_property
    def _compiled(self) -> dict[str, NpuBlob]:
        return {}

    def _run(self, block: Block, network: bytes) -> NpuBlob:
        with tempfile.TemporaryDirectory(prefix="intarsia-vela-") as name:
            folder = Path(name)
            (folder / "network.tosa").write_bytes(network)
            (folder / "board.ini").write_text(self.config, "utf-8")
            self._call(folder)
            (summary,), layers = _rows(next(folder.glob("*_summary_*.csv"))), _rows(folder / "network_per-layer.csv")
            with np.load(folder / "network_vela.npz") as raw:
                manifest = self._manifest(block, raw, summary, layers)
                return NpuBlob(manifest, network, raw["cmd_data"].tobytes(), raw["weight_data"].tobytes())

    def _call(self, folder: Path) -> None:
        command = [
            *(sys.executable, "-m", "ethosu.vela", "network.tosa", f"--accelerator-config=ethos-{self.chip}"),
            *(f"--config={folder / 'board.ini'}", f"--system-config={self.system_config}"),
            *(f"--memory-mode={self.memory_mode}", "--output-format=raw", "--output-dir=.", "--verbose-performance"),
        ]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=TIMEOUT_S, errors="replace")
        except subprocess.TimeoutExpired:
            raise Refused(f"it took over {TIMEOUT_S} s") from None
        if done.returncode or not (folder / "network_vela.npz").exists():
            raise Refused(_complaint(done.stdout, done.stderr) or f"it ended with status {done.returncode}")

    def _manifest(
        self, block: Block, raw: Mapping[str, Array], summary: Mapping[str, str], layers: Sequence[Mapping[str, str]]
    ) -> Manifest:
        names, cycles = tosa.names_of(block), Counter[str]()
        for layer in layers:
            cycles[layer["Name"]] += int(float(layer["Op Cycles"]))

        def ports(side: str, values: Sequence[Value], every: Sequence[Value]) -> tuple[Port, ...]:
            places = list(zip(raw[f"{side}_region"].tolist(), raw[f"{side}_offset"].tolist()))
            if len(places) != len(values):
                raise Refused(f"it kept {len(places)} of {len(values)} {side}s")
            return tuple(
                Port(names[value], every.index(value), of.dtype.name, of.static_shape, Memory(*place, of.max_bytes))
                for value, of, place in zip(values, map(tensor, values), places)
            )

        return Manifest(
            *(npu_blob.VERSION, self.chip, self.version, self.system_config, self.memory_mode),
            inputs=ports("input", tosa.inputs_of(block), block.args),
            outputs=ports("output", nn.yielded(block), nn.yielded(block)),
            weights=Memory(int(raw["weight_region"]), 0, raw["weight_data"].nbytes),
            scratch=Memory(int(raw["scratch_region"]), 0, int(raw["scratch_size"])),
            fast_scratch=Memory(int(raw["scratch_fast_region"]), 0, int(raw["scratch_fast_size"])),
            clock_hz=float(summary["core_clock"]),
            cycles=int(float(summary["cycles_total"])),
            sram_bytes=round(1024 * float(summary["sram_memory_used"])),
            layer_cycles=dict(cycles),
        )


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def _complaint(printed: str, errors: str) -> str:
    """What it printed about the network, and the last line of any traceback."""
    lines = [*printed.splitlines()[-4:], *errors.splitlines()[-1:]]
    return "; ".join(line.strip().rstrip(".") for line in lines if line.strip())[:500]
