"""Writes a plan's steps as one C function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from intarsia.codegen import artifact as a
from intarsia.codegen.firmware.interface import EntryInterface, Interface
from intarsia.codegen.firmware.text import size, string
from intarsia.support.format import BufferPlace

_LAUNCH = """\
/* Kernels reuse the arena for elements of other types, so the compiler may not look from one into the next. */
static void inta_launch(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  inta_kernel *volatile opaque = kernel;
  if (!frame->fault && tasks > 0) opaque(frame, operands, 0, tasks, scratch);
}
"""


def run_functions(name: str, entries: Sequence[str], interface: Interface) -> str:
    """Writes each entry point's run function. `entries` names the C function of each region."""
    writers = (
        _run_function(prefix, entry, _Steps(name, entry.plan, entries, interface.state_offsets))
        for prefix, entry in interface.prefixed(name).items()
    )
    return "\n".join([_LAUNCH, *writers])


def _run_function(prefix: str, interface: EntryInterface, writer: _Steps) -> str:
    name, plan = writer.name, writer.plan
    most = max(
        (len(step.inputs) + len(step.outputs) for step in plan.steps if isinstance(step, a.NativeCall)), default=0
    )
    dims = f"{prefix}_dims" if plan.symbols else "NULL"
    fields = f".arguments = arguments, .arena = {name.upper()}_ARENA, .weights = (const uint8_t *){name}_weights"
    fields += f", .dims = {dims}, .launch = inta_launch"
    lines = [f"void *arguments[{max(most, 1)}];", f"inta_frame frame = {{{fields}}};", "(void)frame;"]
    if plan.messages:
        lines.append(f"static const char *const faults[] = {{{', '.join(map(string, plan.messages))}}};")
    for index in interface.given_symbols:
        symbol = plan.symbols[index]
        complaint = string(f"The size {symbol.name} must be from {symbol.low} to {symbol.high}. Set {dims}[{index}].")
        lines.append(f"if ({dims}[{index}] < {symbol.low} || {dims}[{index}] > {symbol.high}) return {complaint};")
    lines += [line for step in plan.steps for line in writer.lines(step)]
    body = "".join(f"  {line}\n" for line in (*lines, "return NULL;"))
    return f"const char *{prefix}_run(void) {{\n{body}}}\n"


@dataclass
class _Steps:
    name: str
    plan: a.Plan
    entries: Sequence[str]
    state_offsets: Sequence[int]
    labels: dict[a.Label, str] = field(default_factory=dict)

    def lines(self, step: a.Step) -> Iterator[str]:
        match step:
            case a.NativeCall(region, inputs, outputs):
                yield from (f"arguments[{i}] = {self._address(each)};" for i, each in enumerate([*inputs, *outputs]))
                yield f"{self.entries[region.entry.index]}(&frame);"
                if self.plan.messages:
                    yield "if (frame.fault) return faults[frame.fault - 1];"
            case a.Copy(source, target):
                count = size(source.size, self.plan.symbols, "frame.dims")
                yield f"__builtin_memcpy({self._address(target)}, {self._address(source)}, (size_t){count});"
            case a.Label():
                yield f"{self._label(step)}:;"
            case a.Jump(target):
                yield f"goto {self._label(target)};"
            case a.JumpUnless(condition, target):
                yield f"if (!*({self._address(condition)})) goto {self._label(target)};"
            case a.Fail(message):
                yield f"return {string(message)};"
            case a.Guard(shortfall, message):
                yield f"if ({size(shortfall, self.plan.symbols, 'frame.dims')} > 0) return {string(message)};"
            case _:
                raise AssertionError(f"{step} needs a device")

    def _label(self, label: a.Label) -> str:
        return self.labels.setdefault(label, f"step{len(self.labels)}")

    def _address(self, buffer: a.Buffer) -> str:
        if buffer.place is BufferPlace.STATE:
            return f"{self.name}_state + {self.state_offsets[buffer.index] + buffer.offset}"
        return f"{'frame.arena' if buffer.place is BufferPlace.ARENA else '(uint8_t *)frame.weights'} + {buffer.offset}"
