"""Writes C. Indices are `dims` expressions, with a bounded symbol for each loop, so their arithmetic simplifies."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from intarsia.codegen.weights import Weights
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import BOOL, F16, F32, F64, Array, DType

_NAMED_TYPES: Mapping[DType, str] = {BOOL: "uint8_t", F16: "inta_half", F32: "float", F64: "double"}
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_LOCAL = "\0"
"""Begins the symbols of C variables. No name from a model does: the artifact could not hold it."""


def c_type(dtype: DType) -> str:
    """The type in which an element is stored. inta_half holds the bits of a float16."""
    return _NAMED_TYPES.get(dtype) or f"{dtype.name}_t"


def c_literal(number: float, dtype: DType) -> str:
    """Exactly this value of the type. A float16 is written as the float that equals it."""
    if dtype.kind != "f":
        whole, wide = int(number), dtype.itemsize == 8
        if dtype.kind == "i" and whole == np.iinfo(dtype).min:
            return f"INT{8 * dtype.itemsize}_MIN"
        text = f"{dtype.name.upper()}_C({whole})" if wide else f"{whole}u" if dtype == np.uint32 else str(whole)
    else:
        with np.errstate(over="ignore"):
            exact = float(dtype.type(number))
        if math.isfinite(exact):
            text = repr(exact) if dtype == F64 else f"{np.float32(exact)!s}f"
        else:
            text = "INTA_NAN" if math.isnan(exact) else "INTA_INF" if exact > 0 else "-INTA_INF"
            text = f"((double){text})" if dtype == F64 else text
    return f"({text})" if text.startswith("-") else text


@dataclass
class Tables:
    """What all the kernels of one plan refer to by number. Generating code adds to each."""

    weights: Weights = field(default_factory=Weights)
    symbols: list[dims.Symbol] = field(default_factory=list)
    """In the order of `inta_frame.dims`."""
    messages: list[str] = field(default_factory=list)

    def symbol(self, symbol: dims.Symbol) -> int:
        if symbol not in self.symbols:
            self.symbols.append(symbol)
        return self.symbols.index(symbol)

    def fault(self, message: str) -> int:
        """The value of `inta_frame.fault` that reports the message."""
        if message not in self.messages:
            self.messages.append(message)
        return self.messages.index(message) + 1


class Source:
    """The statements of one C function."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.headers: list[str] = ["prelude.h"]
        self._lines: list[tuple[str, str | None]] = []  # each with the name that it defines, if that is all it does
        self._scopes: list[dict[Hashable, str]] = [{}]
        self._counts: Counter[str] = Counter()

    def include(self, header: str) -> None:
        """A header by its path under codegen/, such as "loops/math.h"."""
        if header not in self.headers:
            self.headers.append(header)

    def fresh(self, prefix: str = "v") -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def line(self, text: str) -> None:
        self._lines.append(("  " * len(self._scopes) + text, None))

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line("}")

    def recall(self, key: Hashable) -> str | None:
        """What was remembered under `key`, in this block or one around it."""
        return next((scope[key] for scope in reversed(self._scopes) if key in scope), None)

    def remember(self, key: Hashable, text: str) -> str:
        self._scopes[-1][key] = text
        return text

    def define(self, type_name: str, text: str, prefix: str = "v") -> str:
        """Names the value that an expression has here. The line is dropped if nothing uses the name."""
        name = self.fresh(prefix)
        declaration = f"{type_name}const {name}" if type_name.endswith("*") else f"const {type_name} {name}"
        self._lines.append(("  " * len(self._scopes) + f"{declaration} = {text};", name))
        return name

    def variable(self, type_name: str, initial: str, prefix: str = "v") -> str:
        self.line(f"{type_name} {(name := self.fresh(prefix))} = {initial};")
        return name

    def let(self, value: Dim | str, low: int | None = None, high: int | None = None) -> Dim:
        """An index that is worked out here. The bounds are a promise, and C text needs both."""
        if not isinstance(value, str):
            low = dims.lower(value) if low is None else max(low, dims.lower(value))
            high = dims.upper(value) if high is None else min(high, dims.upper(value))
        assert low is not None and high is not None
        if isinstance(value, int):
            return value
        return self.local(self.define("inta_index", self._text(value), "i"), low, high)

    @staticmethod
    def local(name: str, low: int, high: int) -> Dim:
        """A C variable of type inta_index, as an index. Empty bounds mean that the code is never reached."""
        return dims.symbol(_LOCAL + name, low, max(low, high))

    @contextmanager
    def loop(self, start: Dim, stop: Dim, step: int = 1) -> Iterator[Dim]:
        """A loop that is sure to run once is a plain block, and its index is `start`."""
        if dims.at_most(start + 1, stop) and dims.at_most(stop, start + step):
            with self.block():
                yield start
            return
        name, last = self.fresh("i"), dims.upper(stop) - 1
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        with self.block(f"for (inta_index {name} = {self.index(start)}; {name} < {self.index(stop)}; {advance})"):
            yield self.local(name, dims.lower(start), last - (last - start) % step if isinstance(start, int) else last)

    @contextmanager
    def loops(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """A nest over every index of `shape`, in row-major order."""
        with ExitStack() as nest:
            yield tuple(0 if size == 1 else nest.enter_context(self.loop(0, size)) for size in shape)

    def unravel(self, flat: Dim, shape: Sequence[Dim]) -> Shape:
        """The index of element number `flat`, which must lie within `shape`."""
        index: list[Dim] = []
        for axis, size in enumerate(shape):
            stride = dims.product(shape[axis + 1 :])
            if size == 1 or size == 0 or stride == 0:
                index.append(0)
                continue
            whole = flat // stride
            index.append(self.named(whole if dims.product(shape[:axis]) == 1 else whole % size, size))
        return tuple(index)

    def named(self, index: Dim, size: Dim) -> Dim:
        """An index below `size`, given a name if it takes a division or a comparison to work out."""
        if not any(isinstance(atom, dims.Call) for monomial, _ in dims.terms(index) for atom in monomial):
            return index
        high, key = dims.upper(size) - 1, ("index", index)
        name = self.recall(key) or self.remember(key, self.define("inta_index", self.index(index), "i"))
        return self.local(name, max(dims.lower(index), 0), min(dims.upper(index), high))

    def index(self, dim: Dim) -> str:
        """C text, which may be a sum: put it in parentheses before multiplying it."""
        return dims.render(dim, self._symbol_text, _call_text)

    def _text(self, value: Dim | str) -> str:
        return value if isinstance(value, str) else self.index(value)

    def _symbol_text(self, symbol: dims.Symbol) -> str:
        if symbol.name.startswith(_LOCAL):
            return symbol.name.removeprefix(_LOCAL)
        return self.size_text(self.tables.symbol(symbol))

    def size_text(self, number: int) -> str:
        """The value of one of the model's symbols."""
        return f"(inta_index)frame->dims[{number}]"

    def statements(self) -> str:
        kept: list[str] = []
        used: set[str] = set()
        for text, name in reversed(self._lines):
            if name is None or name in used:
                kept.append(text)
                used.update(_IDENTIFIER.findall(text))
        return "".join(f"{text}\n" for text in reversed(kept))


def _call_text(call: dims.Call, left: str, right: str) -> str:
    if call.function in ("floordiv", "mod") and dims.lower(call.left) >= 0 and dims.lower(call.right) > 0:
        dividend, divisor = (text if text.isalnum() else f"({text})" for text in (left, right))
        return f"({dividend} {'/' if call.function == 'floordiv' else '%'} {divisor})"
    return f"inta_{call.function}({left}, {right})"


@dataclass(frozen=True)
class Operand:
    """A pointer that a kernel is given: to a value of its region, or to an offset in the weights."""

    name: str
    dtype: DType
    target: Value | int
    is_written: bool = False


class KernelSource(Source):
    """One `inta_kernel`, which does the tasks from `first` up to `last` and has `scratch` to itself.

    Addresses are not part of its text, so kernels that differ only in their data are compiled once.
    """

    def __init__(self, kernel: Kernel, tables: Tables) -> None:
        super().__init__(tables)
        self.kernel = kernel
        self.tasks: Dim = 1
        self.operands: list[Operand] = []
        self._sizes: dict[int, str] = {}

    def pointer(self, value: Value) -> str:
        """The elements of an argument, a result or a constant of the kernel's body."""
        if value in self.kernel.outputs and value.owner is not self.kernel.block and nn.constant_of(value) is None:
            return self.result(self.kernel.outputs.index(value))
        if (array := nn.constant_of(value)) is not None:
            return self.constant(array)
        return self._operand(tensor(value).dtype, self.kernel.inputs[self.kernel.block.args.index(value)])

    def result(self, position: int) -> str:
        result = self.kernel.results[position]
        return self._operand(tensor(result).dtype, result, is_written=True)

    def constant(self, array: Array) -> str:
        """A pointer to these elements, 64-byte aligned among the artifact's weights."""
        return self._operand(array.dtype, self.tables.weights.add(array))

    def _operand(self, dtype: DType, target: Value | int, is_written: bool = False) -> str:
        for operand in self.operands:
            if (operand.dtype, operand.target) == (dtype, target):
                return operand.name
        self.operands.append(Operand(self.fresh("p"), dtype, target, is_written))
        return self.operands[-1].name

    @contextmanager
    def task_loop(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Makes each index of `shape` a task, and loops over this thread's."""
        self.tasks = dims.product(shape)
        name = self.fresh("i")
        with self.block(f"for (inta_index {name} = first; {name} < last; {name}++)"):
            yield self.unravel(self.local(name, 0, dims.upper(self.tasks) - 1), shape)

    def fail(self, message: str) -> None:
        """Ends the run with an error."""
        self.line(f"frame->fault = {self.tables.fault(message)};")
        self.line("return;")

    def set_size(self, symbol: dims.Symbol, text: str) -> None:
        """Gives a symbol its value, for the rest of this kernel and of the run."""
        number = self.tables.symbol(symbol)
        self._sizes[number] = self.define("inta_index", f"(inta_index){text}", "i")
        self.line(f"frame->dims[{number}] = {self._sizes[number]};")

    def size_text(self, number: int) -> str:
        return self._sizes.setdefault(number, f"size{number}")

    def parameter(self, operand: Operand, type_name: str, name: str) -> str:
        """Declares a pointer to an operand, which aliases no other unless the kernel works in place."""
        kernel = self.kernel
        shared = () if kernel.in_place is None else (kernel.inputs[kernel.in_place], kernel.results[0])
        return f"{'const ' * (not operand.is_written)}{type_name} *{'restrict ' * (operand.target not in shared)}{name}"

    def text(self, name: str) -> str:
        """The definition of `void name(...)`. Its pointers become parameters, where compilers heed `restrict`."""
        statements = self.statements()
        used = set(_IDENTIFIER.findall(statements))
        passed = [(slot, operand) for slot, operand in enumerate(self.operands) if operand.name in used]
        parameters = ["inta_frame *frame", "inta_index first", "inta_index last", "void *restrict scratch"]
        parameters += [self.parameter(operand, c_type(operand.dtype), operand.name) for _, operand in passed]
        arguments = ["frame", "first", "last", "scratch"] + [f"operands[{slot}]" for slot, _ in passed]
        sizes = "".join(
            f"  const inta_index {size} = {super(KernelSource, self).size_text(number)};\n"
            for number, size in self._sizes.items()
            if size in used and size == f"size{number}"
        )
        return (
            f"INTA_INLINE void {name}_body({', '.join(parameters)}) {{\n"
            f"  (void)frame, (void)first, (void)last, (void)scratch;\n{sizes}{statements}}}\n\n"
            f"void {name}(inta_frame *frame, void *const *operands, int32_t first, int32_t last, void *scratch) {{\n"
            f"  (void)operands;\n  {name}_body({', '.join(arguments)});\n}}\n"
        )
