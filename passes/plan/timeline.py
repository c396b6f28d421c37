"""Flattens a program and its native regions into one sequence of steps, and finds each buffer's live range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.nn.bands import inputs_outside
from intarsia.dialects.types import U8, Tensor
from intarsia.passes.plan.base import Regions
from intarsia.support.errors import ModelError

FOREVER = 2**31 - 1


@dataclass(eq=False)
class LiveBuffer:
    """The bytes of a value and its reshapes, live from step `start` to step `end`, both included."""

    tensor: Tensor
    start: int
    end: int
    is_written: bool = True
    """Whether the step at `start` writes the buffer. A view's bytes are already there."""
    overwrites: LiveBuffer | None = None
    """The buffer that this one's kernel may overwrite in place."""
    source: LiveBuffer | None = None
    """The buffer that this one copies. If both get the same place, the copy is erased."""
    home: host.Location | None = None
    """The buffer's fixed location, if the planner may not choose one."""
    lodgings: set[LiveBuffer] = field(default_factory=set)
    """The scratch buffers that this one lies inside, each at the offset that the scratch's kernel asks for."""


@dataclass
class Timeline:
    """The live ranges of one memory space. A loop's body appears once, and a branch's two sides one after the other."""

    regions: Regions
    now: int = 0
    buffers: list[LiveBuffer] = field(default_factory=list)
    of: dict[Value, LiveBuffer] = field(default_factory=dict)
    scratch: dict[Kernel, LiveBuffer] = field(default_factory=dict)
    ties: list[tuple[LiveBuffer, LiveBuffer]] = field(default_factory=list)
    """The pairs of buffers that must have the same location."""
    copies: list[host.Copy] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    downloads: set[LiveBuffer] = field(default_factory=set)
    call_results: set[LiveBuffer] = field(default_factory=set)
    _loops: list[tuple[int, list[LiveBuffer]]] = field(default_factory=list)
    """The loops around the current step, each as its first step and the older buffers that it reads."""

    def add_program(self, program: host.Program, io_in_arena: bool) -> None:
        inputs, outputs = len(program.inputs), len(program.outputs)
        arguments = [self._define(value) for value in program.block.args]
        self._add_block(program.block)
        results = [self._use(value, FOREVER) for value in nn.yielded(program.block)]
        for index, (old, new) in enumerate(zip(arguments[inputs:], results[outputs:])):
            old.home = host.Location("state", index=index)
            self.ties.append((old, new))
        for index, buffer in enumerate(arguments[: inputs_outside(program, io_in_arena)]):
            buffer.home, buffer.end = host.Location("input", index=index), FOREVER
        if not io_in_arena:
            for index, buffer in enumerate(results[:outputs]):
                buffer.home = host.Location("output", index=index)

    def add_device_region(self, region: host.Region, resident: Mapping[int, LiveBuffer]) -> list[LiveBuffer]:
        """Adds a device region, and returns the buffers of its arguments and results. `resident` has the arguments
        that earlier regions left behind, by position.

        A device that shares the host's memory uses those in place, wherever they lie. So each gets a `home` of its own,
        which keeps `Sharing` from aliasing one with another.
        """
        self.now += 1
        self.of |= {region.block.args[position]: buffer for position, buffer in resident.items()}
        edges = [self._use(v) if v in self.of else self._define(v, is_written=False) for v in region.block.args]
        for result, argument in host.appended(region).items():
            self.of[_computed_results(region)[result]] = edges[argument]
        self._add_block(region.block)
        edges += [self._use(value) for value in _computed_results(region)]
        for index, buffer in enumerate(edges):
            buffer.home = host.Location("argument", index=index)
        return edges

    def _add_block(self, block: Block) -> None:
        for op in ops(block)[:-1]:
            if isinstance(op, nn.Reshape):
                self.of[op.value] = self.of[op.x]
            elif isinstance(op, nn.Constant):
                self._define(op.value, is_written=False).home = host.Location("constant")
            else:
                self.now += 1
                self._add_step(op)

    def _add_step(self, op: Op) -> None:
        match op:
            case Kernel():
                self._add_kernel(op)
            case host.CallDelegate() if self.regions[op.callee].is_native:
                self._add_call(op)
            case host.Copy():
                source = self._use(op.x)
                self._define(op.value).source = source
                self.copies.append(op)
            case host.Submit():
                appended = host.appended(self.regions[op.callee])
                self.of |= {op.homes[result]: self.of[op.sources[argument]] for result, argument in appended.items()}
                self.downloads |= {self._define(home) for home in op.homes if home not in self.of}
            case host.Upload() | host.Download():
                pass  # They are part of the submit, and the wait keeps their sources live.
            case host.Wait():
                self._add_wait(op)
            case nn.If():
                self._add_if(op)
            case nn.Loop():
                self._add_loop(op)
            case nn.Fail():
                for result in op.results:
                    self._define(result)
            case host.CallDelegate():
                raise ModelError(f"The call of @{op.callee} has no transfers. Run overlap-devices first.")
            case _:
                raise ModelError(f"{op.name} is in no kernel. Lower every region before planning.")

    def _add_kernel(self, kernel: Kernel) -> None:
        inputs = [self._use(value) for value in kernel.inputs]
        results = [self._use(value) if value in self.of else self._define(value) for value in kernel.results]
        if kernel.in_place is not None and results and inputs.count(inputs[kernel.in_place]) == 1:
            results[0].overwrites = inputs[kernel.in_place]
        if kernel.scratch:
            self.scratch[kernel] = self._new(Tensor((kernel.scratch,), U8))
        self.kernels.append(kernel)

    def _add_call(self, call: host.CallDelegate) -> None:
        region = self.regions[call.callee]
        self._enter(region, call.inputs)
        self._add_block(region.block)
        for result, inner in zip(call.results, nn.yielded(region.block)):
            if isinstance(host.viewed(inner).owner, nn.Constant):
                raise _not_computed(region)
            self.of[result] = self.of[inner]
            self.call_results.add(self.of[inner])

    def _add_wait(self, wait: host.Wait) -> None:
        sources = wait.submit.sources
        if (symbol := self.regions[wait.submit.callee].fallback) is not None:
            fallback = self.regions[symbol]
            self._enter(fallback, sources)
            for inner, download in zip(_computed_results(fallback), wait.downloads):
                self.of[inner] = self.of[download]
            self._add_block(fallback.block)
            self.now += 1
        for value in sources:
            self._use(value)
        for result, download in zip(wait.results, wait.downloads):
            self.of[result] = self._use(download)

    def _enter(self, region: host.Region, inputs: Sequence[Value]) -> None:
        if any(value in self.of for value in region.block.args):
            raise ModelError(f"@{region.symbol} is called from two places. Give each call a region of its own.")
        self.of |= {argument: self._use(value) for argument, value in zip(region.block.args, inputs)}

    def _add_if(self, op: nn.If) -> None:
        self._use(op.condition)
        sides = []
        for region in op.regions:
            self._add_block(region.block)
            sides.append([self._use(value) for value in nn.yielded(region.block)])
            self.now += 1
        for result, *given in zip(op.results, *sides):
            joined = self._define(result, is_written=False)
            self.ties += [(joined, buffer) for buffer in given]

    def _add_loop(self, loop: nn.Loop) -> None:
        first = [self._use(value) for value in loop.operands]
        self.now += 1
        self._loops.append((self.now, []))
        self.ties += zip(first[1:], [self._define(value, is_written=False) for value in loop.body.block.args])
        self._add_block(loop.body.block)
        self.now += 1
        self.ties += zip(first, [self._use(value) for value in nn.yielded(loop.body.block)])
        for buffer in self._loops.pop()[1]:
            self._extend(buffer, self.now)
        self.now += 1
        self.ties += zip(first[1:], [self._define(value, is_written=False) for value in loop.results])

    def _new(self, of: Tensor, is_written: bool = True) -> LiveBuffer:
        self.buffers.append(buffer := LiveBuffer(of, self.now, self.now, is_written))
        return buffer

    def _define(self, value: Value, is_written: bool = True) -> LiveBuffer:
        self.of[value] = self._new(tensor(value), is_written)
        return self.of[value]

    def _use(self, value: Value, until: int = 0) -> LiveBuffer:
        self._extend(self.of[value], max(self.now, until))
        return self.of[value]

    def _extend(self, buffer: LiveBuffer, end: int) -> None:
        buffer.end = max(buffer.end, end)
        if self._loops and buffer.start < self._loops[-1][0]:
            self._loops[-1][1].append(buffer)


def _computed_results(region: host.Region) -> list[Value]:
    """Returns the values that a region yields, and raises unless each is a distinct result of a kernel."""
    results = [host.viewed(value) for value in nn.yielded(region.block)]
    if len(set(results)) < len(results) or not all(isinstance(value.owner, Kernel) for value in results):
        raise _not_computed(region)
    return results


def _not_computed(region: host.Region) -> ModelError:
    return ModelError(f"@{region.symbol} yields a value that it does not compute. Run convert-nn-to-host again.")
