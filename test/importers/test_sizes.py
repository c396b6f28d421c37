"""`--shape` and `--dim`."""

import pytest
from kit.onnx_models import model_of

import intarsia
from intarsia import importers
from intarsia.dialects import dims
from intarsia.importers.sizes import Input, variants

TEXT = [Input("ids", ("batch", "length")), Input("mask", ("batch", "length"))]
IMAGE = [Input("x", (None, 3, None, None))]
LENGTH = dims.symbol("length", 1, 512)


def resolved(inputs, shapes=None, dims=None):
    return [sizes.resolve(inputs) for sizes in variants(shapes or {}, dims or {})]


@pytest.mark.parametrize("shape", ["1x3x8x9", "1,3,8,9", "[1, 3, 8, 9]", "1X3×8x9", (1, 3, 8, 9)])
def test_spellings_of_a_shape(shape):
    assert resolved(IMAGE, {"x": shape}) == [[(1, 3, 8, 9)]]


@pytest.mark.parametrize(
    ("value", "sizes"),
    [(7, [7]), ("7", [7]), ("1..512", [LENGTH]), (range(1, 513), [LENGTH]), ("1, 8", [1, 8]), ([8, 1, 8], [8, 1])],
)
def test_spellings_of_a_dimension(value, sizes):
    assert resolved(TEXT, dims={"length": value}) == [[(1, size)] * 2 for size in sizes]


def test_a_shape_sets_the_dimensions_that_other_inputs_share():
    assert resolved(TEXT, {"mask": "4x9"}) == [[(4, 9), (4, 9)]]


def test_a_shape_may_name_a_dimension():
    assert resolved(IMAGE, {"x": "1,3,length,4"}, {"length": "1..512"}) == [[(1, 3, LENGTH, 4)]]


def test_the_batch_is_1_with_one_note(caplog):
    resolved(TEXT, dims={"length": 4})
    assert caplog.messages == [
        "The batch dimension of input 'ids' is free, and is taken to be 1. Set it with --dim batch=SIZE."
    ]


@pytest.mark.parametrize(
    ("inputs", "shapes", "dims", "message"),
    [
        (TEXT, {}, {}, "Set them with --dim length=SIZE"),
        ([Input("x", ("seq_len", 8))], {}, {}, "--dim seq_len=SIZE"),
        (IMAGE, {}, {}, "--shape x=SIZEx3xSIZExSIZE"),
        ([Input("x", None)], {}, {}, "--shape x=SHAPE"),
        (IMAGE, {"y": "1"}, {}, "the model's inputs are 'x'"),
        (IMAGE, {"x": "1x4x8x8"}, {}, r"does not fit the model, where it is \[\?, 3, \?, \?\]"),
        (IMAGE, {"x": "1x3x-1x8"}, {}, "is not a shape"),
        (IMAGE, {"x": (1, 3, 8.5, 8)}, {}, "is not a shape"),
        (TEXT, {}, {"size": 3}, "named dimensions are 'batch', 'length'"),
        (TEXT, {}, {"length": "9..1"}, "a rising range"),
        (TEXT, {"ids": "1x8"}, {"length": 9}, "makes 'length' 8, and --dim makes it 9"),
        (TEXT, {}, {"length": list(range(1, 100))}, "over 64 combinations"),
    ],
)
def test_messages_name_the_flag(inputs, shapes, dims, message):
    with pytest.raises(intarsia.Error, match=message):
        resolved(inputs, shapes, dims)


def test_a_list_gives_a_graph_for_each_size():
    module = importers.load(model_of("(float[n,2] x) => (float[] y) { y = Relu(x) }"), dims={"n": "1,8"})
    assert [(graph.symbol, graph.block.args[0].type.data.shape) for graph in module.ops] == [
        ("main", (1, 2)),
        ("main_1", (8, 2)),
    ]
