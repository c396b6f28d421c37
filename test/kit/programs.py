"""Random host programs, and a machine that runs a planned one in real bytes, to show whether its plan is sound."""

import random

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.dialects import host, nn
from intarsia.dialects.base import new_block, ops, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import I32, Tensor


def vector(size):
    return Tensor((size,), I32)


def kernel(builder, inputs, build, **schedule):
    """Inserts a portable kernel that computes `build(builder, *inputs)`."""
    block = new_block(map(tensor, inputs))
    inner = nn.Builder(block)
    inner.insert(nn.Yield((build(inner, *block.args),)))
    return builder.insert(host.Kernel(tuple(inputs), Region(block), **schedule))[0]


def resized(b, x, size):
    """A vector of any size, each element of which depends on all of `x`."""
    ramp = b.constant(np.arange(1, tensor(x).size + 1), I32)
    return b.add(b.reduce(b.mul(x, ramp), "sum", [0]), b.constant(np.arange(size), I32))


class RandomProgram:
    """An outlined and lowered module on int32 vectors, with views, branches, loops, states and two devices."""

    SIZES = (4, 16, 20, 48, 100)

    def __init__(self, seed, drivers=("cpu", "cpu", "cpu", "gpu", "dsp")):
        self.rng, self.regions, self.drivers = random.Random(seed), [], drivers
        inputs, states = self.rng.randint(1, 2), self.rng.randint(0, 2)
        block = new_block(vector(self.rng.choice(self.SIZES)) for _ in range(inputs + states))
        b = nn.Builder(block)
        pool = self.steps(b, list(block.args), depth=0)
        outputs = [self.pick(pool) for _ in range(self.rng.randint(1, 3))]
        b.insert(nn.Yield((*outputs, *(self.like(b, pool, state) for state in block.args[inputs:]))))
        names = [f"x{i}" for i in range(inputs)], [f"y{i}" for i in range(len(outputs))]
        self.module = ModuleOp([*self.regions, nn.Graph("main", Region(block), *names, states)])

    def pick(self, pool):
        return self.rng.choice(pool[-3:] if self.rng.random() < 0.7 else pool)

    def like(self, b, pool, model):
        """A value with the type of `model`: often one that exists."""
        same = [value for value in pool if tensor(value) == tensor(model)]
        if same and self.rng.random() < 0.7:
            return self.pick(same)
        return self.compute(b, [self.pick(pool)], lambda b, x: resized(b, x, tensor(model).size))

    def steps(self, b, pool, depth):
        for _ in range(self.rng.randint(1, 3 if depth else 6)):
            match self.rng.choices(["call", "constant", "if", "loop"], [8, 1, depth < 2, depth < 2])[0]:
                case "call":
                    pool = pool + self.call(b, pool)
                case "constant":
                    pool = [*pool, b.constant(np.arange(self.rng.choice(self.SIZES)), I32)]
                case "if":
                    pool = pool + self.branch(b, pool, depth + 1)
                case "loop":
                    pool = pool + self.loop(b, pool, depth + 1)
        return pool

    def region(self, inputs, build, **fields):
        block = new_block(map(tensor, inputs))
        inner = nn.Builder(block)
        inner.insert(nn.Yield(tuple(build(inner, list(block.args)))))
        self.regions.append(host.Region(f"r{len(self.regions)}", Region(block), **fields))
        return self.regions[-1]

    def invoke(self, b, inputs, region):
        return list(b.insert(host.CallDelegate(tuple(inputs), region.symbol, region.signature[1])))

    def compute(self, b, inputs, build, **schedule):
        region = self.region(inputs, lambda b, args: [kernel(b, args, build, **schedule)], backend="portable")
        return self.invoke(b, inputs, region)[0]

    def call(self, b, pool):
        inputs, seed = [self.pick(pool) for _ in range(self.rng.randint(1, 2))], self.rng.random()
        driver = self.rng.choice(self.drivers)

        def build(b, args):
            return self.kernels(random.Random(seed), b, args)

        fallback = self.region(inputs, build, backend="cpu").symbol if driver != "cpu" else None
        region = self.region(inputs, build, backend=driver, driver=driver, fallback=fallback)
        host.KEEPS_TENSORS.set(region, driver == "gpu" or None)
        return self.invoke(b, inputs, region)

    def kernels(self, rng, b, pool):
        for _ in range(rng.randint(1, 5)):
            x, y, size = rng.choice(pool[-2:]), rng.choice(pool), rng.choice(self.SIZES)
            start, scratch = rng.randrange(tensor(x).size), rng.choice([0, 0, 40, 200])
            match rng.choice(["resize", "resize", "update", "update", "concat", "slice", "reshape"]):
                case "resize":
                    made = kernel(b, [x], lambda b, x, size=size: resized(b, x, size), scratch=scratch)
                case "update":
                    made = kernel(b, [x, y], lambda b, x, y: b.add(x, resized(b, y, tensor(x).size)), in_place=0)
                case "concat":
                    made = kernel(b, [x, y], lambda b, x, y: b.concat([x, y], 0))
                case "slice":
                    length = rng.randint(1, tensor(x).size - start)
                    made = kernel(b, [x], lambda b, x, start=start, length=length: b.slice(x, 0, start, length))
                case "reshape":
                    made = b.reshape(b.reshape(x, [1, -1]), [-1])
            pool = [*pool, made]
        return [pool[-1], *rng.sample(pool, rng.randint(0, 1))]

    def branch(self, b, pool, depth):
        models = [self.pick(pool) for _ in range(self.rng.randint(1, 2))]
        condition = self.compute(b, [self.pick(pool)], lambda b, x: b.equal(b.apply(nn.And, resized(b, x, 1), 4), 0))
        sides = [nn.Builder(new_block()) for _ in range(2)]
        for side in sides:
            inner = self.steps(side, pool, depth)
            side.insert(nn.Yield(tuple(self.like(side, inner, model) for model in models)))
        return list(b.insert(nn.If(condition, *(Region(side.block) for side in sides))))

    def loop(self, b, pool, depth):
        trips, carried = self.rng.randint(0, 3), [self.pick(pool) for _ in range(self.rng.randint(1, 3))]
        first = (b.constant([trips], I32), *carried)
        body = nn.Builder(new_block(map(tensor, first)))
        count, *arguments = body.block.args
        inner = self.steps(body, pool + arguments, depth)
        left = self.compute(body, [count], lambda b, x: b.sub(x, 1), in_place=0)
        again = self.compute(body, [left], lambda b, x: b.less(0, x))
        body.insert(nn.Yield((again, left, *(self.like(body, inner, value) for value in carried))))
        return list(b.insert(nn.Loop(b.constant([trips > 0]), first, Region(body.block)))[1:])


class Machine:
    """Reads and writes every value at its planned place. Whatever a step may scribble on, it does.

    Unless devices fail, no resident tensor is copied.
    """

    def __init__(self, program, devices_fail=False):
        self.program, self.regions, self.devices_fail = program, host.regions(program.parent_op()), devices_fail
        states = program.block.args[len(program.inputs) :]
        self.memory = {("state", i): np.zeros(tensor(v).max_bytes, np.uint8) for i, v in enumerate(states)}

    def run(self, inputs):
        block, memory = self.program.block, self.memory
        outputs = nn.yielded(block)[: len(self.program.outputs)]
        memory["arena", 0] = np.full(self.program.arena, 0x55, np.uint8)
        self.spaces = {driver: np.full(size, 0x55, np.uint8) for driver, size in self.program.spaces}
        for place, values in (("input", block.args), ("output", outputs)):
            memory |= {(place, i): np.zeros(tensor(v).max_bytes, np.uint8) for i, v in enumerate(values)}
        self.frame = {key: (buffer, 0) for key, buffer in memory.items()}
        for value, array in zip(block.args, inputs):
            self.view(value, self.frame)[...] = array
        self.steps(block)
        return [self.view(value, self.frame).copy() for value in outputs]

    def address(self, value, frame):
        at = host.location_of(value)
        if at.constant is not None:
            return at.constant.ravel().view(np.uint8), 0
        buffer, offset = frame[at.place, at.index]
        return buffer, offset + at.offset

    def view(self, value, frame):
        buffer, offset = self.address(value, frame)
        return np.ndarray(tensor(value).shape, tensor(value).dtype, buffer, offset)

    def steps(self, block):
        for op in ops(block):
            match op:
                case host.CallDelegate():
                    self.call(self.regions[op.callee], (*op.inputs, *op.results), self.frame, self.memory["arena", 0])
                case host.Copy():
                    self.view(op.value, self.frame)[...] = self.view(op.x, self.frame)
                case host.Submit():
                    for home in op.homes:
                        self.view(home, self.frame)[...] = -1
                case host.Wait():
                    self.wait(op.submit)
                case nn.If():
                    self.steps((op.then if self.view(op.condition, self.frame).item() else op.otherwise).block)
                case nn.Loop():
                    while self.view(op.condition, self.frame).item():
                        self.steps(op.body.block)

    def wait(self, submit):
        region = self.regions[submit.callee]
        if self.devices_fail:
            edges = (*submit.sources, *submit.homes)
            self.call(self.regions[region.fallback], edges, self.frame, self.memory["arena", 0])
            return
        space = self.spaces[region.driver]
        device = {("device", 0): (space, 0)}
        for upload in (upload for upload in submit.uploads if not upload.resident):
            self.view(upload.value, device)[...] = self.view(upload.x, self.frame)
        self.call(region, (*submit.inputs, *submit.results), device, space)
        for download in (download for download in submit.downloads if not download.resident):
            self.view(download.value, self.frame)[...] = self.view(download.x, device)

    def call(self, region, edges, outer, arena):
        frame = {("argument", i): self.address(value, outer) for i, value in enumerate(edges)}
        frame["arena", 0] = arena, 0
        for op in (op for op in region.block.ops if isinstance(op, Kernel)):
            result = self.view(op.value, frame)
            if op.scratch:
                arena[host.SCRATCH_AT.get(op) :][: op.scratch] = 0xAA
            if op.in_place is None or self.address(op.value, frame)[1] != self.address(op.inputs[0], frame)[1]:
                result[...] = 1
            arrays = [self.view(value, frame).copy() for value in op.inputs]
            result[...] = Evaluator().run(op.block, arrays)[0]
