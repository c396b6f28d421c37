"""The kernel by which firmware runs a network: a call of Arm's core driver, with its scratch in the arena."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.kernel_source import KernelSource
from intarsia.dialects import npu
from intarsia.dialects.types import U8
from intarsia.support.npu_blob import NpuBlob


def invoke(network: npu.Network, blob: NpuBlob, source: KernelSource) -> None:
    """Writes the call. It uses INTA_FAST_SCRATCH, which the firmware's source defines."""
    manifest = blob.manifest
    source.include("ethos_u.h")
    commands, weights = (source.constant(np.frombuffer(data or bytes(1), U8)) for data in (blob.commands, blob.weights))
    for port in manifest.inputs:
        given = source.pointer(network.block.args[port.index])
        source.line(f"inta_npu_copy((uint8_t *)scratch + {port.memory.offset}, {given}, {port.memory.size});")
    fast_scratch = "INTA_FAST_SCRATCH" if network.fast_scratch else "scratch"
    source.line(f"const void *const bases[] = {{{weights}, scratch, {fast_scratch}}};")
    source.line(f"static const size_t sizes[] = {{{len(blob.weights)}, {network.scratch}, {network.fast_scratch}}};")
    with source.block(f"if (inta_npu_invoke({commands}, {len(blob.commands)}, bases, sizes))"):
        needs = f", with {network.fast_scratch} bytes of fast memory" * bool(network.fast_scratch)
        source.fail(f"The NPU's core driver failed. The model needs an Ethos-{network.chip.upper()}{needs}.")
    for port in manifest.outputs:
        result = source.result(port.index)
        source.line(f"inta_npu_copy({result}, (uint8_t *)scratch + {port.memory.offset}, {port.memory.size});")
