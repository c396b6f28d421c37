"""A model of one core, in cycles. It only has to rank schedules; its constants were measured on Zen 3."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from intarsia.dialects import cpu, dims
from intarsia.dialects.target import Precision, Target

L1_BYTES = 32 * 1024
L2_BYTES = 512 * 1024
L2_BYTES_PER_CYCLE = 24
FAR_BYTES_PER_CYCLE = 7
"""The bandwidth for weights, which a run of the whole model evicts to the last cache or to memory."""
LAUNCH_CYCLES = 2000
"""The cost of starting a kernel and, with threads, of its barrier."""
AMX_SETUP_CYCLES = 700
"""The cost of configuring the tile registers, and of restoring their earlier configuration."""
PARALLEL_CYCLES = 5000
"""A kernel with less work than this is faster on one thread."""

_INEXACT: Mapping[Precision, cpu.Multiply] = {"float16": "f16", "bfloat16": "bf16"}
_TILE_CYCLES = 12
_AMX_WAIT_CYCLES = 50
_AMX_STEP_CYCLES = 30
"""An instruction takes 17 cycles on an idle core, and took up to 80 in a busy shared virtual machine."""
_CYCLES: Mapping[cpu.Multiply, float] = {
    "f32": 0.5,
    "f16": 0.9,
    "bf16": 0.5,
    "i16": 0.72,
    "i16_crossed": 1.44,
    "u8_pairs": 1.02,
    "u8_quads": 1.7,
    "u8_dot": 0.5,
    "i8_dot": 0.5,
}
_ONE_MULTIPLIER_CYCLES: Mapping[cpu.Multiply, float] = {
    **_CYCLES,
    "i16": 1.02,
    "i16_crossed": 1.55,
    "u8_pairs": 2.04,
    "u8_quads": 3.05,
}
"""These were measured on Zen 2."""
_ZEN2_FLOAT_LATENCY = 5.6
"""Its multiply-add takes a cycle longer than later ones, so a tile of ten sums does not keep it busy."""
_LATENCY: Mapping[cpu.Multiply, int] = {
    "f32": 5,
    "f16": 5,
    "bf16": 6,
    "i16": 1,
    "i16_crossed": 1,
    "u8_pairs": 1,
    "u8_quads": 1,
    "u8_dot": 5,
    "i8_dot": 4,
}
_SPARE_REGISTERS: Mapping[cpu.Multiply, int] = {
    "f32": 1,
    "f16": 1,
    "bf16": 1,
    "i16": 3,
    "i16_crossed": 4,
    "u8_pairs": 3,
    "u8_quads": 4,
    "u8_dot": 1,
    "i8_dot": 1,
}
_ARM_INSTRUCTIONS: Mapping[cpu.Multiply, tuple[float, float, float]] = {
    "f32": (1, 0.25, 0.6),
    "f16": (1, 0.125, 0.6),
    "i16": (2, 0.25, 2.5),
    "i8_dot": (1, 0.25, 0.6),
    "i8_pairs": (3, 2.25, 0.6),
    "i8_matrix": (1, 1, 1.1),
}
"""The instructions that one step takes for each accumulator, for each row, and for each vector of columns."""
_ARM_SPARE_REGISTERS: Mapping[cpu.Multiply, int] = {"i16": 5, "i8_matrix": 4}
"""These multiplies need extra registers to rearrange their operands. The others need two, for weights."""
_ARM_LATENCY = 8
"""A step lasts at least this many instructions, because the next step depends on its accumulators."""


@dataclass(frozen=True)
class Machine:
    lanes: int = 8
    registers: int = 16
    fused: bool = True
    byte_multiply: cpu.Multiply | None = "u8_pairs"
    fixed_point: bool = False
    runner_up: int = 0
    """How many of the best tiles to skip. Only tuning sets this."""
    inexact_multiply: cpu.Multiply | None = None
    """The multiply that a float32 product may use instead, at the precision that was asked for."""
    has_amx: bool = False
    has_one_multiplier: bool = False
    winograd: bool = True
    skips_zeros: bool = True
    prefers_size: bool = False
    """Whether weights must take no more room than they do in the model."""

    @staticmethod
    def of(target: Target) -> Machine:
        return replace(Machine._exact(target), inexact_multiply=target.precision and _INEXACT[target.precision])

    @staticmethod
    def _exact(target: Target) -> Machine:
        has = set(target.features)
        lanes = 16 if "avx512bw" in has else 8 if "avx2" in has else 4
        fused, registers = "fma" in has, target.vector_registers
        if target.architecture == "aarch64":
            return Arm64Machine(
                lanes,
                registers,
                True,
                "i8_dot" if "dotprod" in has else "i8_pairs",
                True,
                has_matrix_multiply="i8mm" in has,
            )
        if target.architecture == "wasm32":
            return WasmMachine(lanes, 15, False, "u8_dot" if "relaxed-simd" in has else None)
        if ("avx512vnni" if lanes == 16 else "avxvnni") in has:
            return Machine(lanes, registers, fused, "u8_dot", has_amx=target.has_amx)
        if "avx2" in has:
            return Machine(lanes, registers, fused, "u8_pairs", has_one_multiplier=target.has_one_multiplier)
        return Machine(lanes, registers, fused, None, fixed_point="neon" in has)

    @property
    def byte_multiplies(self) -> tuple[cpu.Multiply, ...]:
        if self.byte_multiply == "u8_pairs":
            return "u8_pairs", "u8_quads"
        return (self.byte_multiply,) if self.byte_multiply else ()

    def vectors(self, elements: int) -> int:
        return dims.ceil_div(elements, self.lanes)

    def tiles(self, multiply: cpu.Multiply) -> Iterator[tuple[int, int]]:
        """Yields each tile that fits the registers, as its rows and its vectors of columns."""
        joined = cpu.MULTIPLY_STEPS[multiply].vectors
        return ((rows, joined * registers) for rows, registers in self._register_tiles(multiply))

    def _register_tiles(self, multiply: cpu.Multiply) -> Iterator[tuple[int, int]]:
        """Yields each tile whose accumulators fit in registers together with one step's weights.

        A tile of one row uses each weight only once, so it needs no registers for them.
        """
        free, words = self.registers - _SPARE_REGISTERS[multiply], _words(multiply)
        yield from ((1, vectors) for vectors in range(1, 9))
        for rows in range(2, 9):
            yield from ((rows, vectors) for vectors in range(1, rows + 2) if (rows + words) * vectors <= free)
        if multiply == "f32" and self.has_one_multiplier:  # Eight sums do not hide this processor's latency.
            yield from ((rows, 1) for rows in (10, 12))

    @cache  # noqa: B019 (machines are few, and live as long as the process)
    def best_tile(
        self, multiply: cpu.Multiply, rows: int, steps: int, columns: int, streams: bool
    ) -> tuple[float, tuple[int, int]]:
        """Returns a product's cycles and its best tile. If it `streams`, each panel is first read from L2."""
        joined = cpu.MULTIPLY_STEPS[multiply].vectors
        vectors = dims.ceil_div(columns, joined * self.lanes)  # This counts registers, not vectors.

        def cycles(tile: tuple[int, int]) -> float:
            total = 0.0
            for panels, width in _pieces(vectors, tile[1]):
                each = [
                    (count, steps * self._step(multiply, height, width)) for count, height in _pieces(rows, tile[0])
                ]
                weight_bytes = steps * width * cpu.MULTIPLY_STEPS[multiply].weight_bytes * joined * self.lanes
                waiting = max(weight_bytes / L2_BYTES_PER_CYCLE - each[0][1], 0) if streams else 0
                around = self._around_tile(multiply, tile[0], width)
                total += panels * (sum(count * (time + around) for count, time in each) + waiting)
            copies = len(_pieces(vectors, tile[1])) * len(_pieces(rows, tile[0]))
            return total * (1 + 0.005 * copies)  # Less code wins a tie.

        fitting = (tile for tile in self._register_tiles(multiply) if tile[0] <= rows and tile[1] <= vectors)
        total, tile = sorted((cycles(tile), tile) for tile in fitting)[: self.runner_up + 1][-1]
        return total, (tile[0], joined * tile[1])

    def amx_cycles(self, rows: int, steps: int, columns: int) -> float:
        """Gives the cycles of a product on AMX, as measured on Emerald Rapids."""
        total = 0
        for panels, width in _pieces(self.vectors(columns), 2):
            for count, height in _pieces(dims.ceil_div(rows, 16), 2):
                step = _AMX_STEP_CYCLES * max(height * width, height + width)
                total += panels * count * (_AMX_WAIT_CYCLES + 36 * height * width + steps // cpu.AMX_STEPS * step)
        return total

    def _around_tile(self, multiply: cpu.Multiply, rows: int, vectors: int) -> float:
        return _TILE_CYCLES

    def _step(self, multiply: cpu.Multiply, rows: int, vectors: int) -> float:
        loads = 0.6 * (rows + vectors) * _words(multiply)
        widening = 0.4 * vectors * (multiply == "i16" and not self.has_one_multiplier)
        each = (_ONE_MULTIPLIER_CYCLES if self.has_one_multiplier else _CYCLES)[multiply]
        if multiply == "bf16" and self.has_amx:
            each *= 2.5  # Intel's is slower than float32.
        latency = _ZEN2_FLOAT_LATENCY if self.has_one_multiplier and multiply == "f32" else _LATENCY[multiply]
        return max(rows * vectors * each + widening, loads, latency) + 0.2 * loads


@dataclass(frozen=True)
class Arm64Machine(Machine):
    """A 64-bit Arm core, at two instructions a cycle. Inner loops load 16 bytes of a row, and multiply by lane."""

    has_matrix_multiply: bool = False

    @property
    def byte_multiplies(self) -> tuple[cpu.Multiply, ...]:
        return ("i8_dot", "i8_matrix") if self.has_matrix_multiply else super().byte_multiplies

    def _register_tiles(self, multiply: cpu.Multiply) -> Iterator[tuple[int, int]]:
        for rows, vectors in product(range(1, 9), repeat=2):
            held = cpu.round_up(rows, self._rows_at_once(multiply))
            if multiply == "i8_pairs":
                spare = 2 * vectors + 2
            elif self._is_native(multiply):
                spare = _ARM_SPARE_REGISTERS.get(multiply, 2)
            else:
                spare = 5
            if held * vectors + rows + spare <= self.registers:
                yield rows, vectors

    def _is_native(self, multiply: cpu.Multiply) -> bool:
        return multiply in ("f32", "f16", "i16", *self.byte_multiplies)

    def _rows_at_once(self, multiply: cpu.Multiply) -> int:
        return cpu.MULTIPLY_STEPS[multiply].rows

    def _step(self, multiply: cpu.Multiply, rows: int, vectors: int) -> float:
        for_sum, for_row, for_vector = _ARM_INSTRUCTIONS[multiply]
        rows = cpu.round_up(rows, self._rows_at_once(multiply))
        return max(rows * vectors * for_sum + rows * for_row + vectors * for_vector + 1, _ARM_LATENCY) / 2

    def _around_tile(self, multiply: cpu.Multiply, rows: int, vectors: int) -> float:
        """Estimates a tile's overhead: loading each vector's bias and factors, and storing bytes in fours."""
        stores = 0 if multiply in ("f32", "f16") else rows * (2 * dims.ceil_div(vectors, 4) + vectors % 2)
        return (10 + 3 * vectors + stores) / 2


@dataclass(frozen=True)
class WasmMachine(Machine):
    """A WebAssembly engine on x86-64, the host with fewest registers.

    It loads a step's operands before it multiplies.
    """

    def _register_tiles(self, multiply: cpu.Multiply) -> Iterator[tuple[int, int]]:
        pairs = product(range(1, 9), repeat=2)
        return ((rows, vectors) for rows, vectors in pairs if rows * vectors + rows + vectors < self.registers)

    def _step(self, multiply: cpu.Multiply, rows: int, vectors: int) -> float:
        """Estimates a step's cycles, at four instructions a cycle. Each iteration of a loop also checks the stack."""
        for_sum = 1 if multiply == "u8_dot" else 2
        return (for_sum * rows * vectors + rows + (1.5 if multiply == "i16" else 1) * vectors + 5) / 4


def _words(multiply: cpu.Multiply) -> int:
    """Counts the registers that a step loads for each row, and for each vector of columns."""
    return max(cpu.MULTIPLY_STEPS[multiply].weight_bytes // 4, 1)


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """Cuts `total` into pieces of `size` and a remainder, and returns `(count, size)` for each kind."""
    return [(count, piece) for count, piece in ((total // size, size), (1, total % size)) if count and piece]
