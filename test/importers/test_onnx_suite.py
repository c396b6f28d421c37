"""ONNX's own operator tests: many on the imported graph, and a sample compiled, through `onnx.backend`."""

import warnings

import numpy as np
import onnx
import pytest
from kit.onnx_models import imported, model_of
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import intarsia
from intarsia import onnx_backend
from intarsia.dialects import evaluator
from intarsia.dialects.types import DTYPE_NAMES
from intarsia.importers.onnx.functions import NEWEST_OPSET

RANDOM = ("bernoulli", "random", "training_dropout", "multinomial")
REFUSED = (
    "image_decoder",
    "dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "dequantizepacked",
    "nd_mean",
    "elements_mean",
)


@pytest.fixture(scope="module")
def cases():
    """The deterministic ones of the default domain, on tensors of the types that `nn` has."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    found = []
    for test in tests:
        sides = [
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in s] for s in test.data_sets[0]
        ]
        graph = test.model.graph
        if (
            not any(word in test.name for word in RANDOM + REFUSED)
            and all(not opset.domain and opset.version <= NEWEST_OPSET for opset in test.model.opset_import)
            and all(isinstance(x, np.ndarray | np.generic) and x.dtype in DTYPE_NAMES for side in sides for x in side)
            and all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
        ):
            found.append((test, *([np.asarray(x) for x in side] for side in sides)))
    return found


def assert_agrees(test, results, expected):
    for got, want in zip(results, expected, strict=True):
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, strict=True, err_msg=test.name)
            continue
        floor, scale = 2e-3 if want.dtype == np.float16 else 1e-6, float(np.abs(want[np.isfinite(want)]).max(initial=1))
        tolerances = {"rtol": max(test.rtol, floor), "atol": max(test.atol, floor * scale)}
        np.testing.assert_allclose(got, want, **tolerances, strict=True, err_msg=test.name)


def test_the_imported_graphs(cases):
    """Small inputs are constants, as shapes and axes are in exported models. Expansions repeat the other cases."""
    own = [case for case in cases if "expanded" not in case[0].name]
    assert len(own) > 1000
    for test, inputs, expected in own:
        model = onnx.ModelProto.FromString(test.model.SerializeToString())
        feed = dict(zip((value.name for value in model.graph.input), inputs))
        fixed = [name for name, x in list(feed.items())[1:] if x.ndim <= 1 and x.size <= 12]
        if test.name.startswith(("test_constantofshape", "test_melweight")):
            fixed = list(feed)
        model.graph.initializer.extend(numpy_helper.from_array(feed.pop(name), name) for name in fixed)
        graph = imported(model, shapes={name: x.shape for name, x in feed.items()})
        assert_agrees(test, evaluator.evaluate(graph, feed).values(), expected)


def test_a_sample_through_the_whole_toolchain(cases):
    for test, inputs, expected in cases[::60]:
        assert_agrees(test, onnx_backend.prepare(test.model).run(inputs), expected)


def test_the_backend_compiles_for_each_shape_that_an_input_gives():
    prepared = onnx_backend.prepare(model_of("(float[2,n] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }"))
    for n, shape in ((3, (3, 2)), (3, (1, 6)), (4, (4, 2))):
        x = np.arange(2 * n, dtype="float32").reshape(2, n)
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)])["y"], x.reshape(shape), strict=True)


def test_the_backend_runs_a_lone_node():
    node = onnx.helper.make_node("Abs", ["x"], ["y"])
    assert onnx_backend.run_node(node, [np.int32([-2, 3])])[0].tolist() == [2, 3]
    with pytest.raises(intarsia.Error, match="The device cannot be CUDA"):
        onnx_backend.run_node(node, [np.int32([1])], "CUDA")
