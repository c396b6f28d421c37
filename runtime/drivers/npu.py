"""Stands in for an Ethos-U on a workstation: runs each region's TOSA on Arm's reference model."""

import json
import logging
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from intarsia.runtime.hal import Bytes, Call, Device, Driver, Program
from intarsia.support import tosa_tools
from intarsia.support.errors import DeviceLostError, RunError
from intarsia.support.npu_blob import BlobManifest, NpuBlob


class Simulator(Device):
    name = "Ethos-U, simulated by Arm's TOSA reference model"
    version = "1.0"  # This is TOSA's version.

    def __init__(self, program: str) -> None:
        self.program = program
        self.folder = tempfile.TemporaryDirectory(prefix="intarsia-npu-")

    def load(self, blob: Bytes, weights: Bytes) -> Program:
        contents = NpuBlob.read(blob.tobytes())
        if not contents.tosa:
            raise RunError("it was compiled for a board (to simulate it, add --backend-option npu.tosa=true)")
        folder = Path(tempfile.mkdtemp(dir=self.folder.name))
        (folder / "network.tosa").write_bytes(contents.tosa)
        description: dict[str, object] = {"tosa_file": "network.tosa"}
        for side, ports in (("ifm", contents.manifest.inputs), ("ofm", contents.manifest.outputs)):
            description[f"{side}_name"] = [port.name for port in ports]
            description[f"{side}_file"] = [f"{side}{port.index}.npy" for port in ports]
        (folder / "run.json").write_text(json.dumps(description), "utf-8")
        return partial(self._run, contents.manifest, folder)

    def close(self) -> None:
        self.folder.cleanup()

    def _run(self, manifest: BlobManifest, folder: Path, call: Call) -> None:
        for port in manifest.inputs:
            np.save(folder / f"ifm{port.index}.npy", call.inputs[port.index].view(port.dtype).reshape(port.shape))
        self._call(folder / "run.json", call.timeout)
        for port in manifest.outputs:
            path = folder / f"ofm{port.index}.npy"
            call.outputs[port.index][:] = np.load(path).astype(port.dtype).reshape(-1).view(np.uint8)
            path.unlink()

    def _call(self, description: Path, timeout: float | None) -> None:
        """The program is a script that starts another, so a late one is ended with its whole process group."""
        command = [self.program, f"--test_desc={description}"]
        try:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", process_group=0
            )
        except OSError as error:
            raise DeviceLostError(f"cannot start {self.program}: {error.strerror}") from None
        with process:
            try:
                printed, _ = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode:
            lines = [line for line in printed.splitlines() if not line.startswith("WARNING: ")]
            raise RunError(f"{tosa_tools.PROGRAM} ended with status {process.returncode}: {' '.join(lines[:3])}")


class SimulatorDriver(Driver):
    name = "npu"

    def probe(self, options: Mapping[str, str]) -> Device:
        given = options.get("npu.reference_model")
        if (program := shutil.which(given) if given else tosa_tools.reference_model()) is None:
            raise DeviceLostError(
                f"npu.reference_model is {given}, which is no program" if given else tosa_tools.MISSING
            )
        device = Simulator(program)
        logging.getLogger("intarsia").warning(
            "Simulating the NPU on Arm's TOSA reference model: its results are exact, and its times mean nothing."
        )
        return device


DRIVER = SimulatorDriver()
