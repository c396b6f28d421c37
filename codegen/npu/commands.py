"""Decodes an Ethos-U command stream into the memory that it reads and writes, and checks that against a memory map.

A stream sets registers and then starts an operation, which takes its addresses and sizes from them. The numbers are
those of Arm's register interface for the Ethos-U55, U65 and U85.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from intarsia.support.npu_blob import REGION_NAMES, SCRATCH, WEIGHTS, BlobManifest

_FOURCC = int.from_bytes(b"COP1", "little")
_CONFIGURATION, _STREAM, _PADDING = 1, 2, 5
_PRODUCTS = ("u55", "u65", "u85")

_STOP, _CONV, _DEPTHWISE, _POOL, _ELEMENTWISE, _RESIZE, _DMA = 0, 2, 3, 5, 6, 7, 0x10
_OPERATIONS = {_CONV: "conv", _DEPTHWISE: "depthwise", _POOL: "pool", _ELEMENTWISE: "elementwise", _RESIZE: "resize"}
_WITHOUT_MEMORY = (0x01, 0x11, 0x12, 0x13)  # These are an interrupt, the two waits, and the counters' mask.
_FIRST_REGISTER, _HAS_PAYLOAD = 0x100, 0x4000
_REDUCE_SUM, _UNARY_MODES = 2, (5, 6, 7)

_PAD_TOP, _PAD_LEFT, _PAD_RIGHT, _PAD_BOTTOM, _IFM_DEPTH = range(0x100, 0x105)
_UPSCALE, _IFM_BROADCAST, _IFM2_BROADCAST = 0x107, 0x108, 0x180
_OFM_WIDTH, _OFM_HEIGHT, _OFM_DEPTH = range(0x111, 0x114)
_KERNEL_WIDTH, _KERNEL_HEIGHT, _KERNEL_STRIDE = range(0x120, 0x123)
_ACCUMULATOR, _WEIGHT_REGION, _SCALE_REGION = 0x124, 0x128, 0x129
_DMA_SOURCE_MODE, _DMA_TARGET_MODE, _DMA_ROWS, _DMA_PLANES = range(0x130, 0x134)
_DMA_SOURCE, _DMA_TARGET, _DMA_LENGTH, _DMA_STRIDES = range(0x4030, 0x4034)
_BRICK = 16


class BadStream(Exception):
    """A command stream is malformed, or leaves its memory. The message is a clause."""


class Access(NamedTuple):
    """The bytes from `low` up to `high` of a region, which enclose all that an operand touches."""

    operation: int
    """Its place among the stream's operations."""
    kind: str
    operand: str
    region: int
    low: int
    high: int

    @property
    def writes(self) -> bool:
        return self.operand in ("ofm", "target")

    def __str__(self) -> str:
        place = REGION_NAMES.get(self.region, f"region {self.region}")
        action = f"{'writes' if self.writes else 'reads'} its {self.operand}"
        return f"operation {self.operation}, {self.kind}, {action} at {self.low} to {self.high} of {place}"


@dataclass(frozen=True)
class _FeatureMap:
    """The registers of an input or an output. Its tile sizes, bases and strides are in consecutive registers."""

    name: str
    precision: int
    tiles: int
    bases: int
    size_shift: int


_IFM = _FeatureMap("ifm", 0x105, 0x10A, 0x4000, 2)
_OFM = _FeatureMap("ofm", 0x114, 0x11A, 0x4010, 1)
_IFM2 = _FeatureMap("ifm2", 0x185, 0x18A, 0x4080, 2)

_Extent = tuple[str, int, int, int]
"""An operand's name, its region, and its first byte and the one past its last."""


def check(payload: bytes, manifest: BlobManifest) -> None:
    """Raises `BadStream` unless the core driver would take the payload, and it stays within the manifest's memory."""
    sizes = {each.region: each.size for each in (manifest.weights, manifest.scratch, manifest.fast_scratch)}
    every = accesses(payload, manifest.chip)
    for access in every:
        if not 0 <= access.low < access.high <= sizes.get(access.region, 0):
            raise BadStream(f"{access}, which has {sizes.get(access.region, 0)} bytes")
        if access.writes and access.region == WEIGHTS:
            raise BadStream(f"{access}, which may lie in flash")
    filled = [(each.low, each.high) for each in every if each.writes and each.region == SCRATCH]
    filled += [(port.memory.offset, port.memory.offset + port.memory.size) for port in manifest.inputs]
    for port in (*manifest.inputs, *manifest.outputs):
        low, high = port.memory.offset, port.memory.offset + port.memory.size
        if port.memory.region != SCRATCH or high > sizes[SCRATCH]:
            raise BadStream(f"{port.name} lies outside the scratch")
        for start, stop in sorted(filled):
            low = max(low, stop) if start <= low else low
        if low < high:
            raise BadStream(f"nothing writes byte {low} of the scratch, which is part of {port.name}")


def accesses(payload: bytes, chip: str) -> list[Access]:
    registers, found, count = _Registers(chip.startswith("u85")), list[Access](), 0
    commands = list(_commands(_stream(payload, chip)))
    if not commands or commands[-1][0] != _STOP:
        raise BadStream("it does not end by stopping the NPU")
    for code, value in commands[:-1]:
        if code >= _FIRST_REGISTER:
            registers.values[code] = value
        elif code == _DMA or code in _OPERATIONS:
            extents = registers.copy() if code == _DMA else registers.operation(code, value)
            found += [Access(count, _OPERATIONS.get(code, "dma"), *extent) for extent in extents]
            count += 1
        elif code not in _WITHOUT_MEMORY:
            raise BadStream(f"it has the command {code:#x}, whose effect on memory is not known")
    return found


def _stream(payload: bytes, chip: str) -> Sequence[int]:
    """Finds the commands among the actions that the payload has for the core driver."""
    if len(payload) % 4 or int.from_bytes(payload[:4], "little") != _FOURCC:
        raise BadStream("it is no COP1 payload of whole words")
    words: list[int] = np.frombuffer(payload, "<u4").tolist()
    at = 1
    while at < len(words) and (action := words[at] & 0xFF) != _STREAM:
        if action == _CONFIGURATION and at + 2 < len(words):
            product, macs = words[at + 1] >> 28, 2 ** (words[at + 1] & 15)
            if product >= len(_PRODUCTS) or f"{_PRODUCTS[product]}-{macs}" != chip:
                raise BadStream(f"it is not configured for an Ethos-{chip.upper()}")
        elif action != _PADDING:
            raise BadStream(f"it has the driver action {action}, which the core driver refuses")
        at += 3 if action == _CONFIGURATION else 1
    if at >= len(words) or at + 1 + ((words[at] & 0xFF00) << 8 | words[at] >> 16) != len(words):
        raise BadStream("its commands do not end where it does")
    if (at + 1) % 4:
        raise BadStream("its commands are not aligned to 16 bytes")
    return words[at + 1 :]


def _commands(stream: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Gives each command's code and value. No region reaches 2 GiB, so an address or a stride is one signed word."""
    words = iter(stream)
    for word in words:
        if not word & _HAS_PAYLOAD:
            yield word & 0xFFFF, word >> 16
        elif (payload := next(words, None)) is None:
            raise BadStream("its last command is cut short")
        else:
            value = payload - (payload >> 31 << 32)
            yield word & 0xFFFF, value if value < 0 else value | (word >> 16 & 0xFF) << 32


class _Registers:
    def __init__(self, is_u85: bool) -> None:
        self.is_u85 = is_u85
        self.values: dict[int, int] = defaultdict(int)

    def bits(self, register: int, first: int, count: int = 1) -> int:
        return self.values[register] >> first & (1 << count) - 1

    def operation(self, code: int, mode: int) -> Iterator[_Extent]:
        result = tuple(self.values[each] + 1 for each in (_OFM_HEIGHT, _OFM_WIDTH, _OFM_DEPTH))
        if code == _ELEMENTWISE:
            yield from self._broadcast(_IFM, self.values[_IFM_BROADCAST], result)
            if mode not in _UNARY_MODES:
                yield from self._broadcast(_IFM2, self.values[_IFM2_BROADCAST], result)
        elif code == _RESIZE:
            source = (self.values[_KERNEL_HEIGHT] + 1, self.values[_KERNEL_WIDTH] + 1, result[2])
            yield from self._feature_map(_IFM, source)
        else:
            yield from self._sliding(code, mode, result)
        order = _TRANSPOSES.get(self.bits(_OFM.precision, 11, 3) * self.is_u85)
        if order is None:
            raise BadStream("it has a transposition that is not known")
        yield from self._feature_map(_OFM, [result[axis] for axis in order])

    def copy(self) -> Iterator[_Extent]:
        if self.is_u85 and (self.bits(_DMA_SOURCE_MODE, 11) or self.bits(_DMA_TARGET_MODE, 11)):
            raise BadStream("it copies by indices, whose addresses depend on the data")
        counts = [self.values[each] for each in (_DMA_ROWS, _DMA_PLANES)][: self.bits(_DMA_SOURCE_MODE, 9, 2)]
        if not self.is_u85 and (counts or self.bits(_DMA_TARGET_MODE, 9, 2)):
            raise BadStream("it copies with gaps, which Vela does only for an Ethos-U85")
        sides = (("source", _DMA_SOURCE_MODE, _DMA_SOURCE, 0), ("target", _DMA_TARGET_MODE, _DMA_TARGET, 2))
        for name, mode, address, first_stride in sides:
            if not self.bits(mode, 8):  # The other kind is the NPU's own memory for tables.
                reaches = [(n - 1) * self.values[_DMA_STRIDES + first_stride + i] for i, n in enumerate(counts)]
                yield name, self.bits(mode, 0, 3), *_span(self.values[address], reaches, self.values[_DMA_LENGTH])

    def _sliding(self, code: int, mode: int, result: Sequence[int]) -> Iterator[_Extent]:
        sums_channels = code == _CONV or (code == _POOL and mode == _REDUCE_SUM)
        depth = self.values[_IFM_DEPTH] + 1 if sums_channels else result[2]
        rows = self._reach(result[0], _KERNEL_HEIGHT, (1, 9), (_PAD_TOP, _PAD_BOTTOM))
        columns = self._reach(result[1], _KERNEL_WIDTH, (0, 6), (_PAD_LEFT, _PAD_RIGHT))
        yield from self._feature_map(_IFM, (rows, columns, depth))
        if self.is_u85 and self.bits(_ACCUMULATOR, 4, 2) == 2:  # The sums begin as the second input.
            yield from self._feature_map(_IFM2, result)
        if code == _CONV and mode & 1:  # The weights are the second input.
            yield from self._feature_map(_IFM2, (1, result[2], depth))
        elif code != _POOL:
            bases = (0x4020, 0x4090, 0x4092, 0x4094) if self.is_u85 else (0x4020, 0x4090)
            yield from self._runs("weights", _WEIGHT_REGION, bases)
        if not self.bits(_OFM.precision, 8):  # Each channel has a scale of its own.
            yield from self._runs("scales", _SCALE_REGION, (0x4022,) if self.is_u85 else (0x4022, 0x4092))

    def _reach(self, count: int, kernel: int, stride_bits: Sequence[int], pads: Sequence[int]) -> int:
        """Derives the input's size along an axis, which no register holds."""
        stride = 1 + self.bits(_KERNEL_STRIDE, stride_bits[0]) + 2 * self.bits(_KERNEL_STRIDE, stride_bits[1])
        size = (count - 1) * stride + self.values[kernel] + 1 - sum(self.values[pad] for pad in pads)
        return -(-size // 2) if self.values[_UPSCALE] else size

    def _runs(self, name: str, region: int, bases: Sequence[int]) -> Iterator[_Extent]:
        """Yields the extent of each core's weights or scales. Each has a base register, and then a length register."""
        for base in (base for base in bases if self.values[base + 1]):
            yield name, self.values[region], self.values[base], self.values[base] + self.values[base + 1]

    def _broadcast(self, of: _FeatureMap, mode: int, result: Sequence[int]) -> Iterator[_Extent]:
        if not mode & (8 if self.is_u85 else 0x80):  # A scalar lies in a register.
            yield from self._feature_map(of, [1 if mode >> axis & 1 else size for axis, size in enumerate(result)])

    def _feature_map(self, of: _FeatureMap, shape: Sequence[int]) -> Iterator[_Extent]:
        """Yields the extents of a feature map, which has up to four tiles so that a rolling buffer can wrap around."""
        storage = self.bits(of.precision, 14, 2) * self.is_u85
        if storage > 1:  # It passes from one operation to the next within the NPU, or is not there at all.
            return
        if storage:
            raise BadStream("it has a feature map in three tiles, which Vela is not known to write")
        height, width, depth = shape
        left, left_top, right_top = (self.values[of.tiles + index] + 1 for index in range(3))
        column, row, brick = (self.values[of.bases + index] for index in range(4, 7))
        item = 2 ** self.bits(of.precision, of.size_shift, 2)
        bricks, last = divmod(depth - 1, _BRICK) if self.bits(of.precision, 6, 2) else (0, depth - 1)
        tiles = (
            (min(height, left_top), min(width, left)),
            (min(height, right_top), width - left),
            (height - left_top, min(width, left)),
            (height - right_top, width - left),
        )
        for tile, (rows, columns) in enumerate(tiles):
            if rows > 0 and columns > 0:
                reaches = ((rows - 1) * row, (columns - 1) * column, bricks * brick)
                low, high = _span(self.values[of.bases + tile], reaches, (last + 1) * item)
                yield of.name, self.values[of.tiles + 5], low, high


_TRANSPOSES: Mapping[int, Sequence[int]] = {
    0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0),
}  # fmt: skip
"""The order in which an Ethos-U85 stores the height, the width and the channels of its result."""


def _span(base: int, reaches: Sequence[int], length: int) -> tuple[int, int]:
    return base + sum(min(each, 0) for each in reaches), base + sum(max(each, 0) for each in reaches) + length
