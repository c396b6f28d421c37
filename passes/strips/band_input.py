"""Makes a model read its first input in bands of rows, so that the input need never be in memory whole."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from xdsl.ir import Operation

from intarsia.dialects import dataflow, dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.nn.bands import INPUT_BAND, ReadRows
from intarsia.dialects.nn.core import replaced
from intarsia.passes.base import Pass
from intarsia.passes.strips.rows import AXIS, height
from intarsia.support.errors import OptionError


@dataclass(frozen=True)
class BandInput(Pass):
    """Gives each op that reads the first input a window of its rows. Each row is asked for once, `rows` at a time.

    A window holds the rows that its op reads, and any earlier rows that later ops still need. Only a slice reads fewer
    than all rows, so run `strip-layers` first, which makes such slices.
    """

    name = "band-input"
    rows: int = 8

    def run(self, root: Operation) -> None:
        if self.rows < 1:
            raise OptionError(f"--input-band must be at least 1 row, not {self.rows}.")
        for graph in [op for op in root.walk() if type(op) is nn.Graph]:
            if INPUT_BAND.get(graph) is None:
                self._rewrite(graph, banded_input(graph))
                INPUT_BAND.set(graph, self.rows)

    def _rewrite(self, graph: nn.Graph, x: Value) -> None:
        readers = [op for op in ops(graph.block) if x in dataflow.reads(op)]
        wanted = [_rows_of(op, x) for op in readers]
        lowest = list(accumulate((rows.start for rows in reversed(wanted)), min))[::-1]
        window: ReadRows | None = None
        read, last_row = 0, max((rows.stop for rows in wanted), default=0)
        for op, rows, first in zip(readers, wanted, lowest):
            if window is None or rows.stop > read:
                # The last window also takes the rows that no op needs, since the application supplies the whole input.
                past = min(rows.stop + -rows.stop % self.rows, height(x)) if rows.stop < last_row else height(x)
                first, b = min(first, read), nn.Builder.before(op)
                b.source = op.source
                previous = None if window is None else window.value
                window = ReadRows(x, previous, first, past - first, self.rows, read - first)
                b.insert(window)
                read = past
            if isinstance(op, nn.Slice) and op.steps[AXIS] > 0:
                op.operands[0], op.starts = window.value, replaced(op.starts, AXIS, op.starts[AXIS] - window.first)
            else:
                for inner in op.walk():
                    inner.operands = [window.value if operand is x else operand for operand in inner.operands]


def has_rows(graph: nn.Graph) -> bool:
    """Checks whether a graph's first input is one image or sequence of fixed size."""
    x = tensor(graph.block.args[0]) if graph.inputs else None
    return x is not None and x.is_static and x.rank >= 3 and x.shape[0] == 1 and x.size != 0


def banded_input(graph: nn.Graph) -> Value:
    if not has_rows(graph):
        raise OptionError(
            "--input-band needs a first input of fixed size, shaped [1, rows, ...] with at least three axes. "
            f"This model's is {tensor(graph.block.args[0]) if graph.inputs else 'missing'}."
        )
    return graph.block.args[0]


def _rows_of(op: Op, x: Value) -> range:
    if not isinstance(op, nn.Slice) or op.steps[AXIS] < 0:
        return range(height(x))
    start, size, step = op.starts[AXIS], op.sizes[AXIS], op.steps[AXIS]
    return range(dims.lower(start), min(max(dims.upper(start + (size - 1) * step), dims.lower(start)) + 1, height(x)))
