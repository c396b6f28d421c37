"""Writes a model's header, and defines the memory and the small functions that it declares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from intarsia.codegen import artifact as a
from intarsia.codegen.firmware.text import identifier, size, string
from intarsia.codegen.literals import c_literal, c_type
from intarsia.dialects import host, nn, npu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn.bands import INPUT_BAND
from intarsia.dialects.types import F16, F32
from intarsia.support.format import POSITION_STATE


@dataclass(frozen=True)
class FirmwarePort:
    role: str
    number: int
    described: a.Tensor
    value: Value
    band: int | None = None
    """The rows that the application gives at a time, if the input is never in memory whole."""

    @property
    def name(self) -> str:
        return f"{self.role}_{self.number}"

    @property
    def element(self) -> str:
        return "uint16_t" if self.described.dtype == F16 else c_type(self.described.dtype)


@dataclass(frozen=True)
class EntryInterface:
    """One entry point, whose inputs and outputs are in the arena. Its identifiers begin with a `prefix`."""

    program: host.Program
    plan: a.Plan

    @property
    def given_symbols(self) -> list[int]:
        """The indices of the symbols that the caller sets. The others depend on data."""
        named = {dim for each in self.plan.inputs for dim in each.shape if isinstance(dim, str)}
        return [index for index, symbol in enumerate(self.plan.symbols) if symbol.name in named]

    def declarations(self, prefix: str) -> Iterator[str]:
        if symbols := self.plan.symbols:
            yield "/* The sizes that vary. Tensors are dense at these sizes."
            for index, symbol in enumerate(symbols):
                setter = "set it before a run" if index in self.given_symbols else "a run sets it"
                yield f"     [{index}] {string(symbol.name)}, from {symbol.low} to {symbol.high}: {setter}"
            yield f" */\nextern int64_t {prefix}_dims[{len(symbols)}];\n"
        yield from (line for port in self._ports() for line in _port_lines(prefix, port))
        yield "/* NULL, or a sentence that says why the run failed. After a failure, the state is undefined. */"
        yield f"const char *{prefix}_run(void);\n"

    def definitions(self, name: str, prefix: str, state_offsets: Sequence[int]) -> Iterator[str]:
        if self.plan.symbols:
            yield f"int64_t {prefix}_dims[{len(self.plan.symbols)}];"
        for port in (port for port in self._ports() if port.band is None):
            at = host.location_of(port.value)
            base = f"{name}_state + {state_offsets[at.index]}" if at.place == "state" else f"{name.upper()}_ARENA"
            yield f"{_pointer(prefix, port)} {{ return (void *)({base} + {at.offset}); }}"
            if not tensor(port.value).is_static:
                extents = (size(dim, self.plan.symbols, f"{prefix}_dims") for dim in port.described.shape)
                yield f"size_t {prefix}_{port.name}_count(void) {{ return (size_t)({' * '.join(extents)}); }}"

    def _ports(self) -> Iterator[FirmwarePort]:
        roles: Sequence[tuple[str, Sequence[a.Tensor], Sequence[Value]]] = [
            ("input", self.plan.inputs, self.program.block.args),
            ("output", self.plan.outputs, nn.yielded(self.program.block)),
        ]
        for role, described, values in roles:
            for number, pair in enumerate(zip(described, values)):
                band = INPUT_BAND.get(self.program) if (role, number) == ("input", 0) else None
                yield FirmwarePort(role, number, *pair, band)


@dataclass(frozen=True)
class Interface:
    """The entry points of a model, which share one arena and one state."""

    entries: Sequence[EntryInterface]

    @property
    def program(self) -> host.Program:
        """The first entry's program. All entries have the same states and alignment."""
        return self.entries[0].program

    @property
    def state_offsets(self) -> list[int]:
        """The offset of each state, followed by their total size."""
        sizes = (tensor(value).max_bytes for value in self.program.block.args[len(self.program.inputs) :])
        return list(accumulate((size + -size % 8 for size in sizes), initial=0))

    @property
    def arena_bytes(self) -> int:
        return max(entry.plan.arena_bytes for entry in self.entries)

    @property
    def networks(self) -> list[npu.Network]:
        module = self.program.parent_op()
        assert module is not None
        return npu.networks(module)

    def prefixed(self, name: str) -> dict[str, EntryInterface]:
        """Maps identifier prefixes to entries. The first is `name`, and each of several is also `name_ENTRY`."""
        found = {name: self.entries[0]}
        for number, entry in enumerate(self.entries if len(self.entries) > 1 else ()):
            prefix = identifier(f"{name}_{entry.plan.entry}")
            while prefix in found:
                prefix += f"_{number}"
            found[prefix] = entry
        return found

    def header(self, name: str) -> str:
        macro = name.upper()
        lines = [
            "/* Generated by Intarsia. Fill the inputs, run, then read the outputs.",
            "   They share the arena: a run overwrites its inputs, and filling an input overwrites the outputs. */",
            f"#ifndef {macro}_H\n#define {macro}_H\n\n#include <stddef.h>\n#include <stdint.h>\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            f"/* Models that never run at once can share one arena: compile each with -D{macro}_ARENA=its_name. */",
            f"#define {macro}_ARENA_BYTES {self.arena_bytes}",
            f"#define {macro}_ARENA_ALIGNMENT {self.program.alignment}",
            f"#define {macro}_STATE_BYTES {self.state_offsets[-1]}\n",
            *self._npu_lines(macro),
        ]
        for prefix, entry in self.prefixed(name).items():
            lines += [f"/* The entry {string(entry.plan.entry)} */\n"] * (prefix != name)
            lines += entry.declarations(prefix)
        lines.append(f"void {name}_reset(void); /* zeroes the state that runs hand on */")
        if POSITION_STATE in self.program.named_states:
            lines.append(f"int64_t {name}_position(void); /* how many positions of the cache are filled */")
            lines.append(f"int {name}_rewind(int64_t position); /* 0, unless that position has not been reached */")
        return "\n".join([*lines, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"])

    def kernel_macros(self, name: str) -> Iterator[str]:
        """Yields macros for the symbols that include the model's name, which kernels do not know."""
        if INPUT_BAND.get(self.program) is not None:
            yield f"#define INTA_READ_ROWS {name}_read_input_0\n"
        if size := npu.fast_scratch_bytes(self.networks):
            yield self._memory(f"{name}_fast_scratch", size)
            yield f"#define INTA_FAST_SCRATCH {name.upper()}_FAST_SCRATCH\n"

    def _memory(self, name: str, size: int) -> str:
        """Defines an array that the application may place in a section, or replace with its own."""
        macro = name.upper()
        return (
            f"#ifdef {macro}\nextern uint8_t {macro}[];\n#else\n"
            f"#ifndef {macro}_ATTRIBUTES\n#define {macro}_ATTRIBUTES\n#endif\n#define {macro} {name}\n"
            f"{macro}_ATTRIBUTES static _Alignas({self.program.alignment}) uint8_t {name}[{size}];\n#endif\n"
        )

    def _npu_lines(self, macro: str) -> Iterator[str]:
        if networks := self.networks:
            yield f"/* A run needs an Ethos-{networks[0].chip.upper()}. Link Arm's core driver, and start it."
            yield "   The NPU reads the weights and works in the arena, so it must be able to reach both. */"
            yield f"#define {macro}_FAST_SCRATCH_BYTES {npu.fast_scratch_bytes(networks)}\n"

    def definitions(self, name: str) -> str:
        state = self.state_offsets[-1]
        lines = [
            self._memory(f"{name}_arena", max(self.arena_bytes, 1)),
            f"extern const uint32_t {name}_weights[];",
            *[f"static _Alignas(8) uint8_t {name}_state[{state}];"] * bool(state),
            "",
        ]
        for prefix, entry in self.prefixed(name).items():
            lines += entry.definitions(name, prefix, self.state_offsets)
        if POSITION_STATE in (states := self.program.named_states):
            position = f"*(int64_t *)({name}_state + {self.state_offsets[states.index(POSITION_STATE)]})"
            lines += [
                f"int64_t {name}_position(void) {{ return {position}; }}",
                f"int {name}_rewind(int64_t position) {{",
                f"  if (position < 0 || position > {name}_position()) return 1;",
                f"  {position} = position;\n  return 0;\n}}",
            ]
        clear = f" __builtin_memset({name}_state, 0, sizeof {name}_state); " if state else ""
        return "\n".join([*lines, f"void {name}_reset(void) {{{clear}}}"]) + "\n"


def _pointer(name: str, port: FirmwarePort) -> str:
    return f"{'const ' * (port.role == 'output')}{port.element} *{name}_{port.name}(void)"


def _port_lines(name: str, port: FirmwarePort) -> Iterator[str]:
    of, macro = tensor(port.value), f"{name}_{port.name}".upper()
    yield f"/* {string(port.described.name)}, {string(str(of))} */"
    yield f"#define {macro}_BYTES {of.max_bytes}"
    if port.described.scale:
        yield f"#define {macro}_SCALE {c_literal(port.described.scale, F32)}"
        yield f"#define {macro}_ZERO_POINT ({port.described.zero_point})"
    if not of.is_static:
        yield f"size_t {name}_{port.name}_count(void); /* its elements, at the present sizes */"
    if port.band is None:
        yield f"{_pointer(name, port)};\n"
        return
    yield f"#define {macro}_ROW_BYTES {of.max_bytes // of.static_shape[1]}"
    yield f"#define {macro}_BAND_ROWS {port.band}"
    yield "/* You define this. A run calls it for each band in turn, from the top, and the last band may be shorter."
    yield "   Write the rows, with no gaps, and return 0. Any other value ends the run. */"
    yield f"int {name}_read_{port.name}(int first_row, int row_count, void *rows);\n"
