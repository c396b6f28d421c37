"""How each language spells a kernel's signature and its memory. The body is C, which `wgsl.py` prints as WGSL."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from intarsia.codegen.gpu.library import INCLUDE, definitions, preprocessed, reached
from intarsia.codegen.gpu.source import KernelText, Pointer
from intarsia.codegen.gpu.wgsl import Printer
from intarsia.codegen.gpu.wgsl_types import signedness, spelled
from intarsia.dialects import gpu


@dataclass(frozen=True)
class Language:
    magic: bytes
    texts: Callable[[Mapping[str, KernelText]], list[str]]
    """Gives the code that a blob holds for these named kernels."""


def _opencl_texts(kernels: Mapping[str, KernelText]) -> list[str]:
    """Writes one program that holds every kernel."""
    builtins = (INCLUDE / "opencl.cl").read_text("utf-8")
    library = preprocessed(["gpu.h"], {name: kernel.body for name, kernel in kernels.items()})
    for name in re.findall(r"(?:#define|static inline \w+) (\w+)", builtins):
        library.pop(name, None)
    parts = (
        _opencl_kernel(name, kernels[name], library[name]) if name in kernels else library[name]
        for name in reached(kernels, library)
    )
    return ["\n".join((builtins, *parts, ""))]


def _opencl_kernel(name: str, kernel: KernelText, function: str) -> str:
    """Writes a kernel. Each operand is a buffer and a byte offset, since a sub-buffer would have to be aligned."""
    parameters, lines = [], [f"local {kind} {array}[{length}];" for array, kind, length in kernel.local_arrays]
    for each in kernel.pointers:
        qualifiers = f"global {'const ' * (not each.is_written)}"
        parameters.append(f"{qualifiers}uchar *{each.name}_in, uint {each.name}_at")
        pointer = f"{qualifiers}{each.type_name} *"
        lines.append(
            f"{pointer}{'restrict ' * each.is_alone}{each.name} = ({pointer})({each.name}_in + {each.name}_at);"
        )
    lines.append("const int inta_group = get_group_id(0), inta_item = get_local_id(0);")
    signature = (
        f"kernel __attribute__((reqd_work_group_size({kernel.group}, 1, 1)))\nvoid {name}({', '.join(parameters)})"
    )
    return "\n  ".join((f"{signature} {{", *lines)) + function.partition("{")[2]


_WGSL_CHOICES = (
    "enable f16;\nalias inta_narrow4 = vec4<f16>;\n",
    "alias inta_narrow4 = vec4f;\n",
    "fn inta_dot_bytes(x: u32, y: u32) -> i32 { return dot4I8Packed(x, y); }\n",
    "fn inta_dot_bytes(x: u32, y: u32) -> i32 {\n"
    "  let up = vec4u(24u, 16u, 8u, 0u);\n"
    "  return dot(vec4i(vec4u(x) << up) >> vec4u(24u), vec4i(vec4u(y) << up) >> vec4u(24u));\n}\n",
)
"""These preludes come in pairs. A driver begins each kernel with the first of each pair that compiles."""

_WGSL_STORAGE = "@group(0) @binding({binding}) var<storage, {access}> b{binding}: array<{element}>;"
_WGSL_MAIN = """\
@group(0) @binding(0) var<uniform> offsets: array<vec4u, {rows}>;

@compute @workgroup_size({group})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
        @builtin(local_invocation_index) n: u32) {{
  let inta_group = i32(id.y * grid.x + id.x);
  let inta_item = i32(n);
{body}}}
"""


def _wgsl_texts(kernels: Mapping[str, KernelText]) -> list[str]:
    """Writes a module for each kernel, since the cost of building a pipeline grows with its whole module."""
    builtins = definitions(re.sub("//.*", "", (INCLUDE / "builtins.wgsl").read_text("utf-8")))
    library = preprocessed(["gpu.h", "singles.h"], {name: kernel.body for name, kernel in kernels.items()})
    library = {name: text for name, text in library.items() if name not in builtins}
    printer = Printer([library[name] for name in reached(kernels, library)], builtins)
    functions = builtins | {name: printer.function(name) for name in printer.functions if name not in kernels}
    texts = list(_WGSL_CHOICES)
    for name, kernel in kernels.items():
        arrays = {array: kind for array, kind, _ in kernel.local_arrays}
        body = printer.body(name, {each.name: each.type_name for each in kernel.pointers}, arrays)
        main = _WGSL_MAIN.format(rows=-(-len(kernel.pointers) // 4), group=kernel.group, body=body)
        shared = [f"var<workgroup> {a}: array<{spelled(kind)}, {n}>;" for a, kind, n in kernel.local_arrays]
        own = [*_wgsl_memory(kernel.pointers), *shared, main]
        texts.append("\n".join((*(functions[each] for each in reached(own, functions)), *own)))
    return texts


def _wgsl_memory(pointers: Sequence[Pointer]) -> list[str]:
    """WGSL has no pointers into buffers, so each operand is a function that loads, and perhaps one that stores.

    Memory is 32-bit words. Where neighbouring items store parts of one word, all access to that buffer is atomic.
    """
    lines = []
    for binding in dict.fromkeys(each.binding for each in pointers):
        sharing = {slot: each for slot, each in enumerate(pointers) if each.binding == binding}
        is_written = any(each.is_written for each in sharing.values())
        if any(each.is_uniform for each in sharing.values()):
            lines.append(f"@group(0) @binding({binding}) var<uniform> b{binding}: array<vec4u, {gpu.MAX_SIZES // 4}>;")
            element = "vec4u"
        else:
            element = "vec4u" if not is_written and all(each.size == 16 for each in sharing.values()) else "u32"
            element = "atomic<u32>" if any(each.is_contended for each in sharing.values()) else element
            access = "read_write" if is_written else "read"
            lines.append(_WGSL_STORAGE.format(binding=binding, access=access, element=element))
        for slot, each in sharing.items():
            lines += _wgsl_accessors(each, f"offsets[{slot // 4}].{'xyzw'[slot % 4]}", element)
    return lines


def _wgsl_accessors(pointer: Pointer, offset: str, element: str) -> list[str]:
    kind, size, buffer = spelled(pointer.type_name), pointer.size, f"b{pointer.binding}"
    words = [f"{buffer}[at / 4u + {word}u]" for word in range(max(size // 4, 1))]
    if element == "vec4u":
        words = [f"{buffer}[at / 16u]{'[at / 4u % 4u]' * (size < 16)}"]
    loads = [f"atomicLoad(&{word})" for word in words] if element == "atomic<u32>" else words
    if size < 4:
        word = f"{signedness(pointer.type_name)}32({loads[0]})"
        loaded = f"i32(extractBits({word}, at % 4u * 8u, {8 * size}u))"
        changed = f"insertBits(old, u32(x), at % 4u * 8u, {8 * size}u)"
        stored = f"let old = {loads[0]}; atomicXor(&{words[0]}, old ^ {changed});"
    else:
        bits = "u32" if size == 4 else f"vec{size // 4}u"
        loaded = f"bitcast<{kind}>({bits}({', '.join(loads)}))"
        parts = [f"bitcast<{bits}>(x){f'[{word}]' * (size > 4)}" for word in range(len(words))]
        form = "atomicStore(&{}, {});" if element == "atomic<u32>" else "{} = {};"
        stored = " ".join(map(form.format, words, parts))
    at = f"let at = {offset} + u32(i) * {size}u;"
    store = [f"fn set_{pointer.name}(i: i32, x: {kind}) {{ {at} {stored} }}"] * pointer.is_written
    return [f"fn {pointer.name}(i: i32) -> {kind} {{ {at} return {loaded}; }}", *store]


OPENCL = Language(b"INCL", _opencl_texts)
WGSL = Language(b"INWG", _wgsl_texts)
