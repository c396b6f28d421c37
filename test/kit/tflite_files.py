"""Writes .tflite files, and runs them on LiteRT's reference kernels."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from kit.graphs import random_array

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
ACTIVATION = schema.ActivationFunctionType


@dataclass(frozen=True)
class Type:
    dtype: str
    scale: object = None
    zero: object = 0
    axis: int = 0


@dataclass(frozen=True)
class Ref:
    index: int
    type: Type


class Net:
    """A subgraph. Unless it is given its `outputs`, they are the results of all its operators."""

    def __init__(self, seed=0, parent=None):
        self.rng = parent.rng if parent else np.random.default_rng(seed)
        self.nets = parent.nets if parent else []
        self.codes, self.buffers = (parent.codes, parent.buffers) if parent else ([], [schema.BufferT()])
        self.index, self.prefix = len(self.nets), ""
        self.nets.append(self)
        self.tensors, self.operators, self.inputs, self.outputs, self.feed = [], [], [], [], {}

    def type(self, dtype, reach=4.0):
        """Returns a tensor type. An integer type of activations gets a random scale and zero point."""
        if dtype not in ("int8", "uint8", "int16"):
            return Type(dtype)
        zero = 0 if dtype == "int16" else int(self.rng.integers(-30, 30)) + 128 * (dtype == "uint8")
        return Type(dtype, 2 * reach * self.rng.uniform(0.7, 1.4) / 256 ** np.dtype(dtype).itemsize, zero)

    def tensor(self, of, shape=(), **fields):
        of = Type(of) if isinstance(of, str) else of
        tensor = schema.TensorT(name=f"{self.prefix}t{len(self.tensors)}", shape=list(shape), **fields)
        tensor.type = getattr(schema.TensorType, of.dtype.upper())
        if of.scale is not None:
            scales, zeros = np.broadcast_arrays(np.ravel(of.scale), np.ravel(of.zero))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.tolist(), zeroPoint=zeros.tolist(), quantizedDimension=of.axis
            )
        self.tensors.append(tensor)
        return Ref(len(self.tensors) - 1, of)

    def input(self, of, shape=None, values=None, **fields):
        of = self.type(of) if isinstance(of, str) else of
        values = random_array(self.rng, shape, of.dtype) if values is None else np.asarray(values, of.dtype)
        ref = self.tensor(of, values.shape, **fields)
        self.inputs.append(ref)
        self.feed[self.tensors[-1].name] = values
        return ref

    def argument(self, of, shape=()):
        self.inputs.append(self.tensor(of, shape))
        return self.inputs[-1]

    def constant(self, values, of=None, shape=None, **fields):
        """Lists of integers are int32, and of other numbers float32."""
        if not isinstance(values, np.ndarray):
            values = np.asarray(values)
            values = values.astype({"i": "int32", "f": "float32", "b": "bool"}[values.dtype.kind])
        self.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        shape = values.shape if shape is None else shape
        return self.tensor(of or values.dtype.name, shape, buffer=len(self.buffers) - 1, **fields)

    def variable(self, of, shape):
        return self.tensor(of, shape, isVariable=True)

    def op(self, kind, inputs, results=None, options=None, shape=(), keep=True, custom=None, between=(), **fields):
        """`results` is a type or a list of them, by default that of the first input. Other inputs become constants."""
        refs = [item if item is None or isinstance(item, Ref) else self.constant(item) for item in inputs]
        results = refs[0].type if results is None else results
        outputs = [self.tensor(of, shape) for of in (results if isinstance(results, list) else [results])]
        if kind not in self.codes:
            self.codes.append(kind)
        operator = schema.OperatorT(
            opcodeIndex=self.codes.index(kind),
            inputs=[-1 if ref is None else ref.index for ref in refs],
            outputs=[ref.index for ref in outputs],
            intermediates=[ref.index for ref in between],
            customOptions=None if custom is None else list(custom),
        )
        if options:
            second = "" if hasattr(schema.BuiltinOptions, f"{options}Options") else "2"
            union = getattr(schema, f"BuiltinOptions{second}")
            setattr(operator, f"builtinOptions{second}Type", getattr(union, f"{options}Options"))
            setattr(operator, f"builtinOptions{second}", getattr(schema, f"{options}OptionsT")(**fields))
        self.operators.append(operator)
        self.outputs += outputs if keep else []
        return outputs if isinstance(results, list) else outputs[0]

    def contents(self):
        def code(kind):
            number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
            version = 2 if kind == "BROADCAST_TO" or "Transform" in kind else 1
            return schema.OperatorCodeT(min(number, 127), kind, version, number)

        def subgraph(net):
            inputs, outputs = ([ref.index for ref in refs] for refs in (net.inputs, net.outputs))
            return schema.SubGraphT(tensors=net.tensors, inputs=inputs, outputs=outputs, operators=net.operators)

        model = schema.ModelT(version=3, buffers=self.buffers)
        model.operatorCodes, model.subgraphs = [*map(code, self.codes)], [*map(subgraph, self.nets)]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.contents())
        return path

    def expected(self, feeds=None, kernels="BUILTIN_REF"):
        """LiteRT's outputs for each feed in turn."""
        interpreter = Interpreter(model_content=self.contents(), experimental_op_resolver_type=OpResolverType[kernels])
        runs = []
        for feed in feeds or [self.feed]:
            for details in interpreter.get_input_details():
                if tuple(details["shape"]) != feed[details["name"]].shape:
                    interpreter.resize_tensor_input(details["index"], feed[details["name"]].shape)
            interpreter.allocate_tensors()
            for details in interpreter.get_input_details():
                interpreter.set_tensor(details["index"], feed[details["name"]])
            interpreter.invoke()
            runs.append({d["name"]: interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()})
        return runs


def assert_same(got, expected, tolerance=2e-5):
    """Integers are equal, and floats within `tolerance` of the largest."""
    assert list(got) == list(expected)
    for name, want in expected.items():
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        bound = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        if bound:
            np.testing.assert_allclose(got[name], want, rtol=0, atol=bound, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)


def weighted(net, x, shape, axis=0, hybrid=None, bias="int64", channels=None):
    """Weights, a bias and a result type that suit `x`. `hybrid` is "channel" or "tensor"."""
    rng, dtype, channels = net.rng, x.type.dtype, channels or shape[axis]
    gain = (channels / np.prod(shape)) ** 0.5
    if dtype == "float32" and not hybrid:
        return gain.astype(dtype) * random_array(rng, shape, dtype), random_array(rng, [channels], dtype), x.type
    per_channel = dtype != "uint8" and hybrid != "tensor"
    scales = np.float32(gain / 64 * rng.uniform(0.5, 1, channels if per_channel else 1))
    if dtype == "uint8":
        weight = net.constant(random_array(rng, shape, dtype), Type(dtype, scales, 120))
    else:
        weight = net.constant(rng.integers(-127, 128, shape).astype("int8"), Type("int8", scales, 0, axis))
    if dtype == "float32":
        return weight, random_array(rng, [channels], dtype), x.type
    units, wide = scales * np.float32(x.type.scale), bias if dtype == "int16" else "int32"
    values = (rng.standard_normal(channels) / units).astype(wide)
    return weight, net.constant(values, Type(wide, units)), net.type(dtype, 6)
