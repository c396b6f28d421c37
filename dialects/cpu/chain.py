"""Defines chains of layers that run depth-first, a row at a time, so that intermediates stay in the cache.

Each stage but the last writes to a ring buffer of as many rows as its readers need. When the last stage computes its
row `y`, an earlier stage has computed its rows before `pace * y + lead`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from intarsia.dialects import dataflow, dims, nn
from intarsia.dialects.base import Value, ops, require, tensor
from intarsia.dialects.cpu.kernels import Conv, Depthwise, Map, Vectorized, is_pointwise, round_up
from intarsia.dialects.cpu.products import Multiply, Operands
from intarsia.dialects.cpu.row_patches import RowPatches
from intarsia.dialects.dims import Dim, Shape


@dataclass(frozen=True)
class Reach:
    """Row `y` of a stage reads `span` input rows, starting at `stride * y - before`."""

    stride: int = 1
    before: int = 0
    span: int = 1


@dataclass(frozen=True)
class Ring:
    """A ring buffer of the latest rows of one stage's result, including the zero padding that convolutions need."""

    shape: Shape
    format: Operands
    rows: int
    pace: int
    lead: int
    lag: int
    """If the last stage starts at its row `y`, this stage starts at `pace * y - lag`."""
    left: int
    right: int
    pitch: int
    """The stride in elements between pixels, or between channels if the ring is `planar`."""
    planar: bool = False

    @property
    def row_bytes(self) -> int:
        across = self.shape[3] if self.planar else self.left + self.shape[2] + self.right
        return round_up(across * self.pitch * self.format.dtype.itemsize, 64)

    @property
    def bytes(self) -> int:
        """The ring's size, including one more row that holds the padding above and below the image."""
        return (self.rows + 1) * self.row_bytes


class Chain(Vectorized):
    name = "cpu.chain"

    @property
    def stages(self) -> list[Map | Conv | Depthwise]:
        return [op for op in ops(self.block) if isinstance(op, Map | Conv | Depthwise)]

    @property
    def rings(self) -> Mapping[Value, Ring]:
        rings = rings_of(
            {stage: stage.multiply if isinstance(stage, Conv | Depthwise) else "f32" for stage in self.stages}
        )
        require(rings is not None, "its stages do not advance together, row by row")
        assert rings is not None
        return rings

    def buffers(self) -> Mapping[str, int]:
        rings = self.rings
        words = [
            stage.rows_in_a_step * stage.steps * rings[source].row_bytes
            for stage in self.stages
            if isinstance(stage, Depthwise) and stage.rows_in_a_step > 1 and (source := convolved(stage))
        ]
        sizes = {f"ring{index}": ring.bytes for index, ring in enumerate(rings.values())}
        sizes |= {
            f"patches{index}": (rings[source].rows + 1) * patches.row_bytes(self.lanes)
            for index, stage in enumerate(self.stages)
            if (patches := _patches_of(stage)) and (source := convolved(stage))
        }
        spare = [  # AMX reads the pixels of a row in sixteens.
            16 * stage.find(nn.Conv).strides[1] * rings[source].pitch * rings[source].format.dtype.itemsize
            for stage in self.stages
            if isinstance(stage, Conv) and stage.amx and (source := convolved(stage))
        ]
        terms = [
            4 * dims.upper(stage.find(nn.Conv).tensor.shape[2])
            for stage in self.stages
            if isinstance(stage, Conv) and stage.multiply == "i16_crossed"
        ]
        shared = {"words": words, "row_terms": terms, "spare": spare}
        return sizes | {name: max(each) for name, each in shared.items() if each}

    def check(self) -> None:
        super().check()
        require(0 < len(self.stages) == len(self.block.ops) - 1, "it holds cpu.map, cpu.conv and cpu.depthwise")
        require(self.outputs == (self.stages[-1].value,), "it yields its last stage's result")
        for stage in self.stages:
            if not isinstance(stage, Map) and needs_ring(stage, stage.multiply):
                require(convolved(stage) in self.rings, "a convolution reads an earlier stage")


def convolved(stage: Vectorized) -> Value | None:
    """Returns the operand that a stage convolves."""
    return None if isinstance(stage, Map) else stage.inputs[stage.block.args.index(stage.find(nn.Conv).x)]


def _patches_of(stage: Vectorized) -> RowPatches | None:
    return stage.patches if isinstance(stage, Conv) else None


def needs_ring(stage: Vectorized, multiply: Multiply) -> bool:
    """Checks whether a stage must read its input from a ring, because it cannot convolve a plain tensor."""
    if isinstance(stage, Map):
        return False
    conv = stage.find(nn.Conv)
    return isinstance(stage, Depthwise) or multiply != "f32" or not is_pointwise(conv)


def rings_of(stages: Mapping[Vectorized, Multiply]) -> dict[Value, Ring] | None:
    """Returns the ring of each stage but the last, in order, or None if the stages form no chain.

    Each stage is mapped to its multiply, so that a kernel can be tried as a stage before it is converted.
    """
    *earlier, last = stages
    timing = {last: (1, 1, 0)}
    rings: dict[Value, Ring] = {}
    for stage in reversed(earlier):
        reads: list[tuple[Vectorized, Reach]] = []
        for use in stage.value.uses:
            reader = use.operation
            if not isinstance(reader, Vectorized) or reader not in timing:
                return None
            if (reaches := _reaches(reader.block.args[use.index])) is None:
                return None
            reads += [(reader, reach) for reach in reaches]
        paces = {timing[reader][0] * reach.stride for reader, reach in reads}
        if len(paces) != 1 or stage.tensor.rank != 4 or stage.tensor.shape[0] != last.tensor.shape[0]:
            return None
        (pace,) = paces
        newest = [(timing[reader][1] - 1) * reach.stride - reach.before + reach.span for reader, reach in reads]
        oldest = [timing[reader][1] * reach.stride - reach.before - pace for reader, reach in reads]
        lag = max(timing[reader][2] * reach.stride + reach.before for reader, reach in reads)
        timing[stage] = (pace, max(newest), lag)
        if (
            ring := _ring(
                stage, {reader: stages[reader] for reader, _ in reads}, max(newest) - min(oldest), *timing[stage]
            )
        ) is None:
            return None
        rings[stage.value] = ring
    return dict(reversed(rings.items()))


def _ring(
    stage: Vectorized, readers: Mapping[Vectorized, Multiply], rows: int, pace: int, lead: int, lag: int
) -> Ring | None:
    convolvers = [reader for reader in readers if not isinstance(reader, Map) and convolved(reader) is stage.value]
    formats = {Operands.of(stage.tensor, readers[reader]) for reader in convolvers} or {Operands(stage.tensor.dtype)}
    # A lesser processor's variant turns u8_dot windows to floats, so no other reader may count on their bytes.
    has_dotted = any(readers[each] == "u8_dot" and each.find(nn.Conv).is_depthwise for each in convolvers)
    if len(formats) > 1 or (has_dotted and len(convolvers) > 1):
        return None
    convs, shape = [reader.find(nn.Conv) for reader in convolvers], stage.tensor.shape
    left, right = max((c.before[1] for c in convs), default=0), max((c.after[1] for c in convs), default=0)
    patched = [patches for reader in convolvers if (patches := _patches_of(reader))]
    right = max([right, *(patches.after for patches in patched)])
    # Few channels are stored unpadded, so that a row of a dense convolution's window is contiguous.
    narrow = has_few_channels(shape[3], stage.lanes) and not any(isinstance(r, Depthwise) for r in readers)
    is_plain = len(convs) == len(readers) == 1 and convs[0].dilations[1] == 1 and not patched
    planar = narrow and _reads_planes(stage) and is_plain
    # AMX pads each run to 64 bytes, and planes would make a run of every channel.
    planar = planar and not any(isinstance(reader, Conv) and reader.padded_steps > 1 for reader in readers)
    pitch = dims.upper(left + shape[2] + right) if planar else round_up(shape[3], 1 if narrow else stage.lanes)
    return Ring(shape, formats.pop(), rows, pace, lead, lag, left, right, pitch, planar)


def has_few_channels(channels: Dim, lanes: int) -> bool:
    """Checks whether a ring stores pixels with this many channels unpadded, instead of in whole vectors."""
    return dims.upper(channels) <= max(lanes // 2, 3)


def _reads_planes(stage: Vectorized) -> bool:
    """Checks whether a stage only transposes a channels-first image, which is cheaper to leave planar."""
    moves = [op for op in ops(stage.block) if not isinstance(op, nn.Elementwise | nn.Constant | nn.Yield)]
    return len(moves) == 1 and isinstance(moves[0], nn.Transpose) and moves[0].perm == (0, 2, 3, 1)


def _reaches(value: Value) -> list[Reach] | None:
    """Returns the rows of `value` that one row of its kernel's result reads, for each path between them."""
    found: list[Reach] = []
    for user in dataflow.users(value):
        if isinstance(user, nn.Yield):
            found.append(Reach())
            continue
        if (later := _reaches(user.value)) is None:
            return None
        if isinstance(user, nn.Conv | nn.Pool) and user.x is value and set(later) == {Reach()}:
            found.append(Reach(user.strides[0], user.before[0], user.window.spans[0]))
        elif isinstance(user, nn.Elementwise | nn.Pad) and user.tensor.shape[:3] == tensor(value).shape[:3]:
            found += later
        else:
            return None
    return list(dict.fromkeys(found))
