"""ONNX models from their text form, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from kit.graphs import random_array
from onnx import numpy_helper

from intarsia import importers
from intarsia.dialects import evaluator


def model_of(graph, opset=21, **constants):
    """`graph` starts at the list of inputs, and functions may follow it. A constant is an array, or a shape to fill."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    rng = np.random.default_rng(1)
    for name, value in constants.items():
        array = random_array(rng, value, "float32") if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def feed_for(model, seed=0, **sizes):
    rng, feed = np.random.default_rng(seed), {}
    for value in model.graph.input:
        of = value.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in of.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(of.elem_type)
        is_index = dtype.kind == "i" and dtype.itemsize > 1
        feed[value.name] = np.asarray(rng.integers(0, 3, shape), dtype) if is_index else random_array(rng, shape, dtype)
    return feed


def oracle(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed)))


def imported(model, **options):
    module = importers.load(model, **options)
    module.verify()
    return module.body.block.first_op


def assert_same(got, want):
    assert list(got) == list(want)
    for name, expected in want.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got[name], expected, rtol=1e-4, atol=1e-5, strict=True, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, strict=True, err_msg=name)


def check(model, seeds=(0,)):
    """Compares the imported graph with ONNX Runtime, and gives it."""
    graph = imported(model)
    for seed in seeds:
        feed = feed_for(model, seed)
        assert_same(evaluator.evaluate(graph, feed), oracle(model, feed))
    return graph


def kinds(graph):
    return {op.kind for op in graph.walk()} - {"graph", "yield", "constant"}
