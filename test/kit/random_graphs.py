"""Seeded random ONNX graphs, many to a model, so that one compilation checks them all against ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
from kit.random_ops import ANY_SIZE_MOTIFS, MOTIFS, SIZES
from onnx import helper, numpy_helper

import intarsia
from intarsia.dialects.evaluator import evaluate
from intarsia.passes.outline import graphs
from intarsia.tools.verification.oracles import run_onnx

MAX_ELEMENTS = 6000
TOLERANCE = 2e-4
"""The error allowed, as a share of an output's largest magnitude, or of 1 if that is more."""
LOTS = "abcd"
"""Each node's name ends in one, and a placement denies some lots to each backend."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    is_exact: bool = False
    """Whether every implementation has the same bits here, so that it may be rounded or compared."""

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


@dataclass
class Graph:
    seed: int
    nodes: list = field(default_factory=list)
    constants: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    slack: dict = field(default_factory=dict)
    """The outputs, each with the error that quantization steps may add to it."""
    values: list = field(default_factory=list)
    names: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.values.append(self.input(self._first_shape()))
        for _ in range(self.pick(3, 5, 8)):
            self._grow()
        for value in {self.values[-1], self.pick(*self.values[1:] or self.values)}:
            self.output(value)

    @property
    def varies(self):
        """Whether its first input is compiled for a range of sizes on every axis but the channels."""
        return self.seed % 8 == 7

    def _first_shape(self):
        rank = self.pick(3, 4, 4) if self.varies else self.pick(1, 2, 3, 3, 4, 4, 4, 4, 4, 5)
        while True:
            shape = [self.pick(1, 1, 2) if axis == 0 < rank - 2 else self.pick(*SIZES) for axis in range(rank)]
            if np.prod(shape) <= MAX_ELEMENTS // 2:
                return shape

    def declared(self, name):
        """The shape of an input. A variable size is named by its range, around the size that it has in the run."""
        varies = self.varies and name == self.values[0].name
        return [
            f"{name}_{axis}:{max(size - self.seed // 8 % 3, 1)}..{size + 1 + self.seed % 5}"
            if varies and axis != 1
            else size
            for axis, size in enumerate(self.inputs[name].shape)
        ]

    def beside(self, x):
        """A shape that broadcasts to that of `x`."""
        return [self.pick(1, size) if axis == 1 or not self.varies else 1 for axis, size in enumerate(x.shape)]

    def _grow(self):
        x = self.values[-min(self.rng.geometric(0.8), len(self.values))]
        for _ in range(20):
            if (
                made := self.pick(*(ANY_SIZE_MOTIFS if self.varies else MOTIFS))(self, x)
            ) and made.size <= MAX_ELEMENTS:
                self.values.append(made)
                return

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def fresh(self):
        self.names += 1
        return f"g{self.seed}_{self.names}"

    def input(self, shape):
        self.inputs[name := self.fresh()] = np.asarray(self.rng.standard_normal(shape), np.float32)
        return Value(name, tuple(shape), True)

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(array := np.asarray(values, dtype), name := self.fresh()))
        return Value(name, array.shape, True)

    def integers(self, values):
        return self.constant(values, np.int64)

    def weights(self, shape, fan_in=1):
        return self.constant(self.rng.standard_normal(shape) / np.sqrt(fan_in))

    def node(self, kind, *operands, shape=None, moves=False, **attributes):
        """`moves` says that it rounds nothing. Its shape is by default that of its first operand."""
        names, name = [each.name if each else "" for each in operands], self.fresh()
        self.nodes.append(helper.make_node(kind, names, [name], f"{name}{self.pick(*LOTS)}", **attributes))
        is_exact = moves and all(each.is_exact for each in operands if each)
        return Value(name, tuple(map(int, operands[0].shape if shape is None else shape)), is_exact)

    def output(self, value, slack=0.0):
        self.slack[value.name] = slack


def model_of(parts):
    inputs = [helper.make_tensor_value_info(name, 1, g.declared(name)) for g in parts for name in g.inputs]
    outputs = [helper.make_empty_tensor_value_info(name) for g in parts for name in sorted(g.slack)]
    nodes, constants = ([item for g in parts for item in getattr(g, kind)] for kind in ("nodes", "constants"))
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def faults(seeds, run):
    """A line for each output of these graphs on which `run(model, inputs)` differs from ONNX Runtime."""
    parts = [Graph(seed) for seed in seeds]
    model, inputs = model_of(parts), {name: x for graph in parts for name, x in graph.inputs.items()}
    slack = {name: slack for graph in parts for name, slack in graph.slack.items()}
    actual, found = run(model, inputs), []
    for name, expected in zip(slack, run_onnx(model, inputs, list(slack))):
        assert np.isfinite(expected).all(), f"{name} is not finite, so it would check nothing"
        if (actual[name].shape, actual[name].dtype) != (expected.shape, expected.dtype):
            found.append(f"{name} is {actual[name].dtype}{actual[name].shape}, not {expected.dtype}{expected.shape}")
        elif not (error := np.abs(actual[name] - expected).max()) <= slack[name] + TOLERANCE * max(
            1, abs(expected).max()
        ):
            found.append(f"{name} is off by {error:.3g}")
    return found


def _ranges(model):
    names = [dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim]
    return {name: name.partition(":")[2] for name in names if name}


def evaluated(script):
    """A `run` that takes the model through a pipeline, and then evaluates it in NumPy."""

    def run(model, inputs):
        module = intarsia.compile(
            model, dims=_ranges(model), pipeline=intarsia.Pipeline(script), emit="optimize"
        ).module
        module.verify()
        return evaluate(graphs(module)[0], inputs)

    return run


def compiled(backends, placement=None):
    """A `run` that prefers these backends in order. With a seed for `placement`, each is denied random nodes."""
    rules = []
    if placement is not None:
        rng = np.random.default_rng(placement)
        rules = [f'deny "g*{lot}" on {backend}' for backend in backends for lot in LOTS if rng.random() < 0.4]

    def run(model, inputs):
        pipeline = intarsia.Pipeline(*(rule for rule in rules if not rule.endswith(" portable")))
        artifact = intarsia.compile(
            model, dims=_ranges(model), backends=backends, partitioner="priority", pipeline=pipeline, fallback=False
        )
        with intarsia.load(bytes(artifact), threads=2, fallback=False) as session:
            return session.run(inputs)

    return run
