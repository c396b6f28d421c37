"""Defines the layout of an artifact file, as docs/format.md describes it and runtime/core/format.h mirrors it."""

from enum import IntEnum
from struct import Struct

MAGIC = b"\x89INTA\r\n\x1a"
VERSION = 2
ALIGNMENT = 64
RESIDENT = 2**63  # This bit of a device offset lets the tensor stay on the device.
KEPT = 2**64 - 1  # This device offset marks a state that the device keeps a copy of.
NO_BLOB = 0xFFFFFFFF
NATIVE_DRIVER = "cpu"
PORTABLE = "portable"  # This backend takes whatever the others leave. Its regions are native.
DEFAULT_ENTRY = "main"
POSITION_STATE = "intarsia.position"  # The int64 state of this name counts positions, and a session may rewind it.

MAX_RANK = 16
MAX_FORMULA_DEPTH = 32

# An element type is stored as the position of its NumPy name here.
ELEMENT_TYPES = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64"),
)

HEADER = Struct("<8sIIQ")  # It holds the magic, the version, the section count and the file's size.
EXTENT = Struct("<QQ")  # Each section has an offset and a size, after the header.
CHECKSUM = Struct("<Q")  # The file ends with the XXH64 of all the bytes before it.

# A signed file has this mark after its last section, and then the signature of everything up to there.
SIGNATURE_MARK = b"Intarsia Ed25519 signature".ljust(ALIGNMENT, b"\0")
SIGNATURE_BYTES = 64


class Section(IntEnum):
    """A new section goes last. In a file that has fewer sections, the missing ones count as empty."""

    STRINGS = 0
    NAMES = 1
    TERMS = 2
    SIZES = 3
    SYMBOLS = 4
    TENSORS = 5
    STATES = 6
    BUFFERS = 7
    STEPS = 8
    REGIONS = 9
    BLOBS = 10
    SPACES = 11
    PLANS = 12
    CODE = 13
    WEIGHTS = 14
    REPORT = 15
    ENTRY_POINTS = 16
    METADATA = 17


_TENSOR = Struct("<diII4x2I")

# These sections are tables. `2I` is a span of another table: its first row and its count.
RECORDS = {
    Section.NAMES: Struct("<I"),
    Section.TERMS: Struct("<qI4x"),
    Section.SIZES: Struct("<2I"),
    Section.SYMBOLS: Struct("<qqI4x"),
    Section.TENSORS: _TENSOR,
    Section.STATES: _TENSOR,
    Section.BUFFERS: Struct("<QQ2III"),
    Section.STEPS: Struct("<III2I"),
    Section.REGIONS: Struct("<ddIIIIII2I"),
    Section.BLOBS: Struct("<QQII2I"),
    Section.SPACES: Struct("<QI4x"),
    Section.PLANS: Struct("<QQddII2I2I2I2I2I2I2I"),
    Section.ENTRY_POINTS: Struct("<QI4x"),
    Section.METADATA: Struct("<II"),
}


class SizeOperator(IntEnum):
    CONSTANT = 0
    SYMBOL = 1
    ADD = 2
    MULTIPLY = 3
    FLOOR_DIVIDE = 4
    MIN = 5
    MAX = 6


class BufferPlace(IntEnum):
    """The memory that a buffer lies in. All are host memory."""

    ARENA = 0
    WEIGHTS = 1
    INPUT = 2
    OUTPUT = 3
    STATE = 4


class StepKind(IntEnum):
    CALL = 0
    SUBMIT = 1
    WAIT = 2
    COPY = 3
    JUMP = 4
    JUMP_UNLESS = 5
    FAIL = 6
    GUARD = 7
    SAVE = 8


def journal_bytes(size: int) -> int:
    """Returns the bytes that a run's journal needs to back up `size` bytes of state."""
    return size + -size % 8 + 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
