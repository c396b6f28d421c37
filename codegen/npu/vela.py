"""Runs Arm's Vela in a separate process, so that a crash in it cannot end the compilation."""

from __future__ import annotations

import configparser
import csv
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import numpy as np
from xdsl.ir import Block

from intarsia.codegen.cache import cached
from intarsia.codegen.npu import commands, tosa
from intarsia.codegen.npu.layer_times import cycles_by_operator
from intarsia.dialects import nn, npu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Array
from intarsia.support import npu_blob
from intarsia.support.errors import OptionError
from intarsia.support.npu_blob import FAST_SCRATCH, SCRATCH, WEIGHTS, BlobManifest, MemoryRange, NpuBlob, Port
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
    """The text of the .ini file, in which the next two fields name sections."""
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

    def compile(self, block: Block, budget: int | None = None) -> NpuBlob:
        """Compiles the fastest schedule that fits in `budget` bytes of SRAM. A budget of 0 asks for the smallest."""
        network = tosa.serialize(block)
        key = f"{hashlib.sha256(network).hexdigest()} {budget}"
        if key not in self._compiled:
            ingredients = [repr(self), f"npu blob {npu_blob.VERSION}", key]
            blob = NpuBlob.read(cached(ingredients, lambda: self._run(block, network, budget).packed()))
            try:
                commands.check(blob.commands, blob.manifest)
            except commands.BadStream as fault:
                raise Refused(f"its command stream is unsound: {fault}") from None
            self._compiled[key] = blob
        return self._compiled[key]

    @cached_property
    def _compiled(self) -> dict[str, NpuBlob]:
        return {}

    def _run(self, block: Block, network: bytes, budget: int | None) -> NpuBlob:
        with tempfile.TemporaryDirectory(prefix="intarsia-vela-") as name:
            folder = Path(name)
            (folder / "network.tosa").write_bytes(network)
            (folder / "board.ini").write_text(self.config, "utf-8")
            self._call(folder, budget)
            (summary,), layers = _rows(next(folder.glob("*_summary_*.csv"))), _rows(folder / "network_per-layer.csv")
            with np.load(folder / "network_vela.npz") as raw:
                manifest = self._manifest(block, raw, summary, layers)
                return NpuBlob(manifest, network, raw["cmd_data"].tobytes(), raw["weight_data"].tobytes())

    def _call(self, folder: Path, budget: int | None) -> None:
        command = [
            *(sys.executable, "-m", "ethosu.vela", "network.tosa", f"--accelerator-config=ethos-{self.chip}"),
            *(f"--config={folder / 'board.ini'}", f"--system-config={self.system_config}"),
            *(f"--memory-mode={self.memory_mode}", "--output-format=raw", "--output-dir=.", "--verbose-performance"),
            f"--cpu-tensor-alignment={npu_blob.ALIGNMENT}",
        ]
        if budget is not None:
            command.append(f"--arena-cache-size={budget}" if budget else "--optimise=Size")
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=TIMEOUT_S, errors="replace")
        except subprocess.TimeoutExpired:
            raise Refused(f"it took over {TIMEOUT_S} s") from None
        if done.returncode or not (folder / "network_vela.npz").exists():
            raise Refused(_complaint(done.stdout, done.stderr) or f"it ended with status {done.returncode}")

    def _manifest(
        self, block: Block, raw: Mapping[str, Array], summary: Mapping[str, str], layers: Sequence[Mapping[str, str]]
    ) -> BlobManifest:
        names = tosa.names_of(block)

        def ports(side: str, values: Sequence[Value], every: Sequence[Value]) -> tuple[Port, ...]:
            places = list(zip(raw[f"{side}_region"].tolist(), raw[f"{side}_offset"].tolist()))
            if len(places) != len(values):
                raise Refused(f"it kept {len(places)} of {len(values)} {side}s")
            return tuple(
                Port(
                    names[value], every.index(value), of.dtype.name, of.static_shape, MemoryRange(*place, of.max_bytes)
                )
                for value, of, place in zip(values, map(tensor, values), places)
            )

        return BlobManifest(
            *(npu_blob.VERSION, self.chip, self.version, self.system_config, self.memory_mode),
            inputs=ports("input", tosa.inputs_of(block), block.args),
            outputs=ports("output", nn.yielded(block), nn.yielded(block)),
            weights=MemoryRange(WEIGHTS, 0, raw["weight_data"].nbytes),
            scratch=MemoryRange(SCRATCH, 0, int(raw["scratch_size"])),
            fast_scratch=MemoryRange(FAST_SCRATCH, 0, int(raw["scratch_fast_size"])),
            clock_hz=float(summary["core_clock"]),
            cycles=int(float(summary["cycles_total"])),
            sram_bytes=round(1024 * float(summary["sram_memory_used"])),
            layer_cycles=cycles_by_operator(block, layers),
        )


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def _complaint(printed: str, errors: str) -> str:
    """Extracts an error message: Vela's last lines of output, and the last line of any traceback."""
    lines = [*printed.splitlines()[-4:], *errors.splitlines()[-1:]]
    return "; ".join(line.strip().rstrip(".") for line in lines if line.strip())[:500]
