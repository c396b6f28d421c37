"""A device for tests. Its blob is its regions' IR, which its driver runs on the evaluator."""

import io
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from intarsia.codegen.artifact import Blob, Entry
from intarsia.dialects import host, text
from intarsia.dialects.base import ops, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.passes.backend import Backend, Declined, Reason, needs_static_shapes
from intarsia.passes.placement import system
from intarsia.runtime import hal


@dataclass(frozen=True, kw_only=True)
class Toy(Backend):
    name = space = "toy"

    lacks: str = ""
    """Kinds of op, with commas between."""
    chokes_on: str = ""
    """A kind that it admits, and then fails to lower."""

    def decline(self, op):
        if op.kind in self.lacks.split(","):
            return Reason("unsupported", f"it has no {op.kind}", "use another op")
        return needs_static_shapes(op)

    def lower(self, region):
        if any(op.kind == self.chokes_on for op in ops(region.block)):
            raise Declined(Reason("unsupported", f"its compiler choked on {self.chokes_on}"))
        host.Kernel.around([op for op in ops(region.block)[:-1] if op.kind != "constant"])

    def serialize(self, regions, tables):
        payloads, stream = {}, io.BytesIO()
        bare = [host.Region(region.symbol, region.body.clone(), self.name) for region in regions]
        source = text.to_text(ModuleOp(bare), payloads)
        np.savez(stream, source=source, **payloads)
        blob = Blob(self.space, stream.getvalue())
        return [Entry(blob, index) for index in range(len(regions))]


class ToyDevice(hal.Device):
    name = "toy"
    evaluator = Evaluator

    def load(self, blob, weights):
        stored = dict(np.load(io.BytesIO(blob)))
        regions = list(text.from_text(str(stored["source"]), payloads=stored).ops)
        return lambda call: self.run(regions[call.entry].block, call)

    def run(self, block, call):
        types = map(tensor, block.args)
        arguments = [data.view(of.dtype).reshape(of.shape) for data, of in zip(call.inputs, types)]
        for output, result in zip(call.outputs, self.evaluator().run(block, arguments)):
            output[:] = np.ravel(result).view(np.uint8)


class ToyDriver(hal.Driver):
    name = "toy"

    def probe(self, options):
        return ToyDevice()


def device(speed=1.0, watts=1.0, link_gb_s=None, **fields):
    """`speed` is in billions of operations a second, and memory costs nothing."""
    link = system.Link(bandwidth_gb_s=link_gb_s) if link_gb_s else system.Link(shared=True)
    rates = {"f32": system.Throughput(conv=speed, elementwise=speed)}
    return system.DeviceDescription(watts=watts, bandwidth_gb_s=1e9, throughput=rates, link=link, **fields)


def board(**devices):
    return system.System(version=1, name="board", devices={**devices, "cpu": devices.get("cpu") or device()})
