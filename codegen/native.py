"""Turns planned regions into C, and that into one native blob with an entry for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import xxhash

from intarsia.codegen import toolchain
from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.kernel_source import KernelSource, Operand
from intarsia.codegen.source import Source
from intarsia.codegen.tables import Tables
from intarsia.dialects import host
from intarsia.dialects.base import Function
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.target import Target
from intarsia.support.format import NATIVE_DRIVER

Generator: TypeAlias = Callable[[Any, KernelSource], None]
"""Writes the statements of a kernel."""
Generators: TypeAlias = Mapping[type[Kernel], Generator]

# How code is split does not depend on the machine, because the blob depends on the split.
_KERNELS_IN_A_UNIT = 10
_MAX_UNITS = 16
_LAUNCHES_IN_A_FUNCTION = 64  # A C compiler's time grows faster than a function's length.


def native_entries(regions: Sequence[Function], generators: Generators, target: Target, tables: Tables) -> list[Entry]:
    if not regions:
        return []
    if isinstance(tables, SourceTables):
        first_entry, program = len(tables.entries), NativeSource(generators, tables, tables.kernels, tables.entries)
        for region in regions:
            program.add_region(region)
        return [Entry(Blob(NATIVE_DRIVER, b""), first_entry + index) for index in range(len(regions))]
    program = NativeSource(generators, tables)
    names = [program.add_region(region) for region in regions]
    if target.image_kind == "wasm32":
        image = _linkable(program, names, target)
    else:
        first, *others = program.units()
        build = toolchain.build_module if target.system == "web" else toolchain.build_image
        image = build([f'#include "freestanding.h"\n{first}', *others], names, target)
    blob = Blob(NATIVE_DRIVER, image, target.image_kind, target.features)
    return [Entry(blob, index) for index in range(len(names))]


def _linkable(program: NativeSource, names: Sequence[str], target: Target) -> bytes:
    """Builds a blob for `runtime --link`, since WASI cannot load code: a zeroed table, a name prefix and an object."""
    text = unit_of([*program.kernels.values(), *program.entries])
    prefix = f"inta_{xxhash.xxh64_hexdigest((text + repr(target)).encode())}_"
    renamed = [*(kernel.name for kernel in program.kernels.values()), *names]
    renames = "".join(f"#define {name} {prefix}{name}\n" for name in renamed)
    return bytes(4 * len(names)) + prefix.encode() + toolchain.build_object(renames + text, target)


@dataclass(frozen=True)
class Definition:
    name: str
    text: str
    headers: Sequence[str]
    shared: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    """The shared function that does a kernel's work."""


@dataclass
class SourceTables(Tables):
    """Collects the C of every native region of a plan, for someone else to compile. Entries count across backends."""

    kernels: dict[str, Definition] = field(default_factory=dict)
    entries: list[Definition] = field(default_factory=list)


@dataclass
class NativeSource:
    """The C of some regions: an `inta_entry` for each, and every distinct kernel once."""

    generators: Generators
    tables: Tables
    kernels: dict[str, Definition] = field(default_factory=dict)
    """The distinct kernels, keyed by their text without the name."""
    entries: list[Definition] = field(default_factory=list)
    source_kind: type[KernelSource] = KernelSource

    def add_region(self, region: Function) -> str:
        """Adds a region's kernels and entry function, and returns that function's name."""
        name = f"inta_entry_{len(self.entries)}"
        kernels = [op for op in region.block.ops if isinstance(op, Kernel)]
        starts = range(0, len(kernels), _LAUNCHES_IN_A_FUNCTION)
        parts = [self._launches(kernels[start : start + _LAUNCHES_IN_A_FUNCTION]) for start in starts]
        text, body = "", "".join(parts)
        if len(parts) > 1:
            for number, part in enumerate(parts):
                text += f"__attribute__((noinline)) static void {name}_{number}(inta_frame *frame) {{\n{part}}}\n\n"
            body = "".join(f"  {name}_{number}(frame);\n" for number in range(len(parts)))
        text += f"void {name}(inta_frame *frame) {{\n{body or '  (void)frame;'}}}\n"
        self.entries.append(Definition(name, text, ["prelude.h"]))
        return name

    def units(self) -> list[str]:
        """Splits the code into translation units that take about equally long to compile."""
        kernels = list(self.kernels.values())
        bodies = {body: number for number, body in enumerate(dict.fromkeys(kernel.body for kernel in kernels))}
        count = min(len(bodies) // _KERNELS_IN_A_UNIT + 1, _MAX_UNITS)
        own, *others = ([kernel for kernel in kernels if bodies[kernel.body] % count == unit] for unit in range(count))
        # Without hidden visibility, Arm and RISC-V would reach a kernel of another unit through the GOT.
        declarations = "".join(f'__attribute__((visibility("hidden"))) inta_kernel {k.name};\n' for k in kernels)
        first = [Definition("", declarations, ["prelude.h"]), *own, *self.entries]
        return [unit_of(first), *map(unit_of, others)]

    def _launches(self, kernels: Iterable[Kernel]) -> str:
        entry = Source(self.tables)
        for kernel in kernels:
            source = self.source_kind(kernel, self.tables)
            self.generators[type(kernel)](kernel, source)
            if source.tasks == 0:
                continue
            name, scratch = self._define(source), host.scratch_of(kernel) if kernel.scratch else None
            with entry.block():
                entry.line(f"void *const operands[] = {{{', '.join(map(self._operand, source.operands)) or 'NULL'}}};")
                tasks = (
                    str(source.tasks) if isinstance(source.tasks, int) else f"(int32_t)({entry.index(source.tasks)})"
                )
                entry.line(f"frame->launch(frame, {name}, operands, {tasks}, {self._address(scratch)});")
        return entry.statements() or "  (void)frame;\n"

    def _define(self, source: KernelSource) -> str:
        body, call = source.functions("\0", "\1")
        body_name = f"inta_body_{xxhash.xxh64_hexdigest(body.encode())}"
        if (text := call.replace("\1", body_name)) not in self.kernels:
            name = f"inta_kernel_{len(self.kernels)}"
            shared = {**source.shared, body_name: body.replace("\1", body_name)}
            self.kernels[text] = Definition(name, text.replace("\0", name), source.headers, shared, body_name)
        return self.kernels[text].name

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand.target, int):
            return _in_weights(operand.target)
        return self._address(host.location_of(operand.target))

    def _address(self, location: host.Location | None) -> str:
        if location is None:
            return "NULL"
        if location.constant is not None:
            return _in_weights(self.tables.weights.add(location.constant) + location.offset)
        base = "frame->arena" if location.place == "arena" else f"(uint8_t *)frame->arguments[{location.index}]"
        return f"{base} + {location.offset}" if location.offset else base


def _in_weights(offset: int) -> str:
    return f"(void *)(frame->weights + {offset})"


def unit_of(definitions: Sequence[Definition]) -> str:
    headers = dict.fromkeys(header for definition in definitions for header in definition.headers)
    shared = {name: text for definition in definitions for name, text in definition.shared.items()}
    for body, callers in Counter(definition.body for definition in definitions if definition.body).items():
        if callers > 1:  # Inlining would compile it again for each.
            shared[body] = shared[body].replace("INTA_KERNEL_BODY", "static __attribute__((noinline))")
    texts = (*shared.values(), *(definition.text for definition in definitions))
    return "".join(f'#include "{header}"\n' for header in headers) + "".join(f"\n{text}" for text in texts)
