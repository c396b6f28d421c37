"""Writes one kernel as a C function: its operands, its tasks and its signature."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from intarsia.codegen.literals import c_type
from intarsia.codegen.source import IDENTIFIER, Source
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import Array, DType

_INNER = "inner_kernel"


@dataclass(frozen=True)
class Operand:
    """A kernel's pointer argument, which points to a value of its region or to an offset in the weights."""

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
        self._faults: dict[int, str] = {}
        self._inner: Sequence[str] = ()

    def pointer(self, value: Value) -> str:
        """Returns a pointer to an argument, a result or a constant of the kernel's body."""
        if value in self.kernel.outputs and value.owner is not self.kernel.block and nn.constant_of(value) is None:
            return self.result(self.kernel.outputs.index(value))
        if (array := nn.constant_of(value)) is not None:
            return self.constant(array)
        return self._operand(tensor(value).dtype, self.kernel.inputs[self.kernel.block.args.index(value)])

    def result(self, position: int) -> str:
        result = self.kernel.results[position]
        return self._operand(tensor(result).dtype, result, is_written=True)

    def constant(self, array: Array) -> str:
        """Adds an array to the artifact's weights, 64-byte aligned, and returns a pointer to it."""
        return self._operand(array.dtype, self.tables.weights.add(array))

    def _operand(self, dtype: DType, target: Value | int, is_written: bool = False) -> str:
        for operand in self.operands:
            if (operand.dtype, operand.target) == (dtype, target):
                return operand.name
        self.operands.append(Operand(self.fresh("p"), dtype, target, is_written))
        return self.operands[-1].name

    @contextmanager
    def task_loop(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Makes each index of `shape` a task, and loops over the tasks of the current thread."""
        self.tasks = dims.product(shape)
        name = self.fresh("i")
        with self.block(f"for (inta_index {name} = first; {name} < last; {name}++)"):
            yield self.unravel(self.local(name, 0, dims.upper(self.tasks) - 1), shape)

    def inner_kernel(self, *statements: str) -> str:
        """Defines a second `inta_kernel`, which a single-task kernel can launch itself, and returns its name."""
        self._inner = statements
        return _INNER

    def fail(self, message: str) -> None:
        """Ends the run with an error."""
        fault = self._faults.setdefault(self.tables.fault(message), f"fault{len(self._faults)}")
        self.line(f"frame->fault = {fault};")
        self.line("return;")

    def set_size(self, symbol: dims.Symbol, text: str) -> None:
        """Gives a symbol its value, for the rest of this kernel and of the run."""
        number = self.tables.symbol(symbol)
        self._sizes[number] = self.define("inta_index", f"(inta_index){text}", "i")
        self.line(f"frame->dims[{number}] = {self._sizes[number]};")

    def size_text(self, number: int) -> str:
        return self._sizes.setdefault(number, f"size{len(self._sizes)}")

    def parameter(self, operand: Operand, type_name: str, name: str) -> str:
        """Declares a pointer to an operand, which aliases no other unless the kernel works in place."""
        kernel = self.kernel
        shared = () if kernel.in_place is None else (kernel.inputs[kernel.in_place], kernel.results[0])
        return f"{'const ' * (not operand.is_written)}{type_name} *{'restrict ' * (operand.target not in shared)}{name}"

    def functions(self, name: str, body: str) -> tuple[str, str]:
        """Returns the definitions of the kernel's body, and of the `inta_kernel` that calls it.

        Pointers become parameters, where compilers heed `restrict`. So do sizes and the numbers of faults, so that
        layers which differ only in those share one body.
        """
        statements = self.statements()
        used = set(IDENTIFIER.findall(statements))
        passed = {"inta_frame *frame": "frame", "inta_index first": "first", "inta_index last": "last"}
        passed["void *restrict scratch"] = "scratch"
        for slot, operand in enumerate(self.operands):
            if operand.name in used:
                passed[self.parameter(operand, c_type(operand.dtype), operand.name)] = f"operands[{slot}]"
        for number, size in self._sizes.items():
            if size in used and size.startswith("size"):
                passed[f"inta_index {size}"] = super().size_text(number)
        passed |= {f"int {fault}": str(number) for number, fault in self._faults.items()}
        signature = "(inta_frame *frame, void *const *operands, int32_t first, int32_t last, void *scratch)"
        inner = "".join(f"  {line}\n" for line in self._inner)
        if inner:
            inner = f"static void {body}_inner{signature} {{\n  (void)frame;\n{inner}}}\n\n"
            statements = f"  inta_kernel *const {_INNER} = {body}_inner;\n{statements}"
        return (
            f"{inner}INTA_KERNEL_BODY void {body}({', '.join(passed)}) {{\n"
            f"  (void)frame, (void)first, (void)last, (void)scratch;\n{statements}}}\n",
            f"void {name}{signature} {{\n  (void)operands;\n  {body}({', '.join(passed.values())});\n}}\n",
        )
