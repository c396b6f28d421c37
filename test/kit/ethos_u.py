"""Prepares the stand-in for Arm's Ethos-U core driver, test/npu/board/core_driver.c, for one model."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from intarsia.codegen.npu import commands
from intarsia.codegen.npu.vela import Vela
from intarsia.dialects import host, npu
from intarsia.dialects.host_evaluator import HostEvaluator
from intarsia.passes.outline import graphs

BOARD = Path(__file__).parent.parent / "npu" / "board"
CORE_DRIVER = (f"-I{BOARD}", BOARD / "core_driver.c")
_FLASH = 0x60000000


@dataclass
class _Recorder(HostEvaluator):
    calls: list = field(default_factory=list)

    def step(self, op, arrays):
        results = super().step(op, arrays)
        if isinstance(op, npu.Network):
            self.calls.append((op, arrays, results))
        return results


def write_jobs(planned, inputs, folder, chip=None):
    """Lists the NPU's calls in one run of a planned module, and gives their blobs. The board has `chip`, if given."""
    recorder = _Recorder(regions=host.regions(planned))
    recorder.run(graphs(planned)[0].block, inputs)
    blobs = [Vela.of(op.chip).compile(op.tosa.block, op.budget) for op, *_ in recorder.calls]
    jobs = ",\n".join(_job(blob, *arrays) for blob, (_, *arrays) in zip(blobs, recorder.calls))
    product, macs = (chip or blobs[0].manifest.chip).split("-")
    macros = {"PRODUCT": ("u55", "u65", "u85").index(product), "MACS": macs, "FLASH": _FLASH}
    (folder / "jobs.h").write_text(f"{defines(macros)}static const job JOBS[] = {{{jobs}}};\n")
    return blobs


def defines(macros):
    return "".join(f"#define {name} {value}\n" for name, value in macros.items())


def _job(blob, inputs, outputs):
    every = commands.accesses(blob.commands, blob.manifest.chip)
    reach = ", ".join(str(max((each.high for each in every if each.region == i), default=0)) for i in range(3))
    tensors = _tensors(blob.manifest.inputs, inputs), _tensors(blob.manifest.outputs, outputs)
    return f"{{{_hash(blob.commands)}u, {_hash(blob.weights)}u, {{{reach}}}, {', '.join(tensors)}}}"


def _tensors(ports, arrays):
    texts = ("".join(f"\\{byte:o}" for byte in arrays[port.index].tobytes()) for port in ports)
    rows = "".join(f'{{{port.memory.offset}, {port.memory.size}, "{text}"}}, ' for port, text in zip(ports, texts))
    return f"(const tensor[]){{{rows}{{0}}}}"


def _hash(data):
    return int(np.frombuffer(data, np.uint8) @ np.arange(1, len(data) + 1)) % 2**32
