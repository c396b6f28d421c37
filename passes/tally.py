"""Defines the steps that native kernels are counted in, and the count of one kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

USUAL_NS: Mapping[str, float] = {
    # Each of these is counted once for what it names.
    "kernel": 5,
    "row": 0.5,
    "line": 3,
    "stage_row": 5,
    "window_run": 1,
    "window_row": 1,
    "tile": 3,
    "stretch": 5,
    "ranked": 20,
    "lane": 0.6,
    # These count the cycles that the scheduler's model of a core gives an inner loop.
    "float_product": 0.3,
    "word_product": 0.3,
    "byte_product": 0.3,
    "float_convolution": 0.3,
    "integer_convolution": 0.3,
    "winograd_product": 0.3,
    "sparse_product": 0.3,
    "attention": 0.3,
    # These count vectors.
    "load": 0.15,
    "store": 0.3,
    "narrow_store": 0.6,
    "partial_load": 0.5,
    "partial_store": 2,
    "arithmetic": 0.15,
    "conversion": 0.3,
    "rescale": 0.7,
    "division": 1.5,
    "exponential": 3,
    "logarithm": 4,
    "trigonometry": 4,
    "error_function": 3,
    "table": 3,
    "shuffle": 1,
    "aliased_shuffle": 2,
    "bounds_test": 0.5,
    "index": 1,
    "pool_tap": 0.3,
    "interpolation": 2,
    "reduction": 0.3,
    "arg_reduction": 1,
    "softmax": 4,
    "normalization": 1,
    "selection": 1,
    "packing": 0.4,
    "excess": 0.5,
    "zero_test": 0.5,
    "float_tap": 0.2,
    "integer_tap": 0.2,
    "small_tap": 0.2,
    "planar_tap": 0.2,
    "winograd_input": 1,
    "winograd_output": 1,
    "winograd_filter": 1,
    "row_transform": 0.7,
    "signal_transform": 1,
    "packed_float": 0.2,
    "packed_4_bits": 0.05,
    "packed_8_bits": 0.1,
    "unpacking": 0.1,
    "rounding": 2,
    "cache_row": 0.4,
    "cache_block": 0.2,
    # These count the elements of plain loops.
    "scalar_arithmetic": 0.15,
    "scalar_division": 1.5,
    "scalar_function": 5,
    "scalar_rescale": 1,
    "scalar_move": 0.3,
    "scalar_index": 0.7,
    "scalar_sum": 0.1,
    "scalar_reduction": 0.6,
    "scalar_product": 0.2,
}
"""The rough nanoseconds of each step on a 3 GHz core. `measure` starts from them, and finds the machine's own."""


class Tally(Struct):
    """Counts what one kernel does."""

    steps: dict[str, dict[str, float]] = {}
    """How many of each step the kernel takes, under the `source` of the op that it takes them for."""
    weight_bytes: int = 0
    tensor_bytes: int = 0
    is_parallel: bool = False
    may_be_view: bool = False
    """Whether the kernel only copies whole runs of memory, which planning can mostly leave where they are."""

    def add(self, source: str, **counts: float) -> None:
        own = self.steps.setdefault(source, {})
        for step, count in counts.items():
            assert step in USUAL_NS, f"{step} is not a step"
            if count:
                own[step] = own.get(step, 0) + float(count)

    @property
    def totals(self) -> dict[str, float]:
        totals = defaultdict[str, float](float)
        for own in self.steps.values():
            for step, count in own.items():
                totals[step] += count
        return totals
