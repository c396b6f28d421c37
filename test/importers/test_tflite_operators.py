"""Every operator, against LiteRT's reference kernels. Each model runs twice, so that its state shows."""

import numpy as np
import pytest
from kit.tflite_cases import CASES, net_of
from kit.tflite_files import Net, Type, assert_same

import intarsia
from intarsia import importers
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import Evaluator, evaluate
from intarsia.importers.tflite import RULES, noise


def graph_of(net, folder):
    module = importers.load(net.save(folder))
    module.verify()
    return module.body.block.first_op


@pytest.mark.parametrize("name", CASES)
def test_evaluator(name, tmp_path):
    net = net_of([name])
    graph = graph_of(net, tmp_path)
    states = [np.zeros(tensor(value).shape, tensor(value).dtype) for value in graph.block.args[len(graph.inputs) :]]
    for expected in net.expected([net.feed] * 2):
        results = Evaluator().run(graph.block, [*net.feed.values(), *states])
        assert_same(dict(zip(graph.outputs, results)), expected)
        states = results[len(graph.outputs) :]


@pytest.mark.parametrize(
    ("names", "backends"),
    [
        ("control_flow-float32 variables-int8 detection-uint8 integer_recurrences-int8 hybrid-channel", ["portable"]),
        ("convolutions-int8 convolutions-uint8 fully_connected-int8 pools-uint8 resizes-int8 indexing-int8", None),
    ],
)
def test_compiled(names, backends, tmp_path):
    net = net_of(names.split())
    session = intarsia.load(bytes(intarsia.compile(net.save(tmp_path), backends=backends)))
    first, second = net.expected([net.feed] * 2)
    assert_same(session.run(net.feed), first)
    assert_same(session.run(net.feed), second)
    session.reset()
    assert_same(session.run(net.feed), first)


def test_every_rule_has_a_case():
    """The exceptions have tests of their own, here or in test_noise.py."""
    builtin = {kind for kind in RULES if kind.isupper()}
    assert builtin - set(net_of(CASES).codes) == {"LOCAL_RESPONSE_NORMALIZATION", "DENSIFY", *noise.RULES}


def test_local_response_has_a_centred_window(tmp_path):
    """TensorFlow and LiteRT's default kernels centre it. The reference kernel leaves out the window's last channel."""
    net = Net()
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    net.op(
        "LOCAL_RESPONSE_NORMALIZATION",
        [net.input("float32", (1, 2, 2, 6))],
        None,
        "LocalResponseNormalization",
        **options,
    )
    assert_same(evaluate(graph_of(net, tmp_path), net.feed), *net.expected(kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"))


@pytest.mark.parametrize("scale", [0.25, 1 / 3, 0.0123, 0.00271])
def test_fully_connected_rounds_every_sum_as_litert_does(scale, tmp_path):
    net = Net()
    x = net.input(Type("int8", 1.0), values=np.stack(np.mgrid[-128:128, -128:128], -1).reshape(-1, 2))
    weight = net.constant(np.array([[127, 1], [1, 0]], "int8"), Type("int8", scale))
    net.op("FULLY_CONNECTED", [x, weight, None], Type("int8", 1.0, -7), "FullyConnected")
    assert_same(evaluate(graph_of(net, tmp_path), net.feed), *net.expected())


@pytest.mark.parametrize(("scales", "rescales"), [((0.05, 0.06, 0.09), 3), ((0.054, 0.063, 0.096), 5)])
def test_add_is_exact_for_every_pair_of_values(scales, rescales, tmp_path):
    net, values = Net(), np.arange(-128, 128)
    x, y = net.input(Type("int8", scales[0]), values=values), net.input(Type("int8", scales[1]), values=values[:, None])
    net.op("ADD", [x, y], Type("int8", scales[2]), "Add")
    graph = graph_of(net, tmp_path)
    assert sum(op.kind == "rescale" for op in graph.block.ops) == rescales
    assert_same(evaluate(graph, net.feed), *net.expected())
