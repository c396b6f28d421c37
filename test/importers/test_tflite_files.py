"""The ways in which a .tflite file stores things, and what happens when it is not usable."""

import logging

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from kit.tflite_cases import net_of, window
from kit.tflite_files import Net, Type, assert_same, weighted

import intarsia
from intarsia import importers
from intarsia.dialects.evaluator import evaluate


def evaluated(net, folder):
    return evaluate(importers.load(net.save(folder)).body.block.first_op, net.feed)


def test_sparse_weights(tmp_path):
    def dense(size):
        return schema.DimensionMetadataT(denseSize=size)

    compressed = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    compressed.arraySegmentsType, compressed.arraySegments = 1, schema.Int32VectorT(values=[0, 2, 2, 3])
    compressed.arrayIndicesType, compressed.arrayIndices = 3, schema.Uint8VectorT(values=[0, 2, 1])
    net = Net()
    for shape, count, sparsity in [
        ((3, 4), 3, schema.SparsityParametersT([0, 1], None, [dense(3), compressed])),
        ((6, 12), 24, schema.SparsityParametersT([0, 1, 2, 3], [0, 1], [dense(3), compressed, dense(2), dense(4)])),
    ]:
        weight = net.op(
            "DENSIFY", [net.constant(np.arange(count, dtype="float32") + 1, None, shape, sparsity=sparsity)], keep=False
        )
        net.op("FULLY_CONNECTED", [net.input("float32", (2, shape[1])), weight, None], None, "FullyConnected")
    assert_same(evaluated(net, tmp_path), *net.expected())


def test_four_bit_weights(tmp_path):
    net = Net()
    weight = net.constant(net.rng.integers(0, 256, 18).astype("uint8"), Type("int4", [0.1, 0.2, 0.3]), (3, 2, 2, 3))
    x = net.input(Type("int8", 0.5), (1, 5, 5, 3))
    bias = net.constant([5, -5, 0], Type("int32", [0.05, 0.1, 0.15]))
    net.op("CONV_2D", [x, weight, bias], Type("int8", 3.0), "Conv2D", **window())
    assert_same(evaluated(net, tmp_path), *net.expected())


def free_net():
    net = Net()
    x = net.input("int8", (1, 1, 6, 3), shapeSignature=[-1, -1, 6, 3])
    *weights, to = weighted(net, x, (4, 3, 3, 3))
    y = net.op("CONV_2D", [x, *weights], to, "Conv2D", **window((2, 2)))
    y = net.op("MAX_POOL_2D", [y], None, "Pool2D", **window((2, 1), filterHeight=3, filterWidth=1))
    shape = net.op("SHAPE", [y], "int32", "Shape", outType=2, keep=False)
    batch = net.op("STRIDED_SLICE", [shape, [0], [1], [1]], None, "StridedSlice", shrinkAxisMask=1, keep=False)
    net.op("RESHAPE", [y, net.op("PACK", [batch, -1, 4], None, "Pack", valuesCount=3, keep=False)])
    return net


def test_free_dimensions(tmp_path):
    net = free_net()
    options = {"shapes": {"t0": ("batch", "time", 6, 3)}, "dims": {"batch": "1..3", "time": "1..20"}}
    session = intarsia.load(bytes(intarsia.compile(net.save(tmp_path), **options)))
    for shape in [(1, 1), (3, 20), (2, 7)]:
        feed = {"t0": net.rng.integers(-128, 128, (*shape, 6, 3)).astype("int8")}
        assert_same(session.run(feed), *net.expected([feed]))


def test_a_free_dimension_names_its_flag(tmp_path):
    with pytest.raises(intarsia.Error, match="--shape t0=SIZExSIZEx6x3"):
        importers.load(free_net().save(tmp_path))


def test_a_free_batch_is_one(tmp_path, caplog):
    net = Net()
    net.op("TANH", [net.input("float32", (1, 6), shapeSignature=[-1, 6])])
    with caplog.at_level(logging.WARNING, "intarsia"):
        assert_same(evaluated(net, tmp_path), *net.expected())
    assert "--dim batch=" in caplog.text


def test_every_missing_operator_is_listed(tmp_path):
    net = Net()
    for kind in ("LSH_PROJECTION", "FlexErf", "FlexErf"):
        net.op(kind, [net.input("float32", (2,))])
    with pytest.raises(intarsia.Error, match=r"(?s)2 operators.*FlexErf \(node 't3' and 1 more\).*LSH_PROJECTION"):
        importers.load(net.save(tmp_path))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda n: n.op("REDUCE_PROD", [n.input("int8", (2, 3)), [1]]),
            "'t2' .REDUCE_PROD. is not supported.*LiteRT's bits",
        ),
        (lambda n: n.op("RESHAPE", [n.input("int8", (6,)), n.input("int32", (2,))]), "known only at run time"),
        (lambda n: n.op("RESHAPE", [n.input("int8", (6,)), [4]]), "cannot be reshaped"),
        (lambda n: n.op("TANH", [n.argument("string")]), "holds string"),
        (lambda n: n.op("TANH", [n.tensor("float32", (2,))]), "nothing computes tensor 't0'"),
        (lambda n: n.op("TANH", [n.input(Type("int8", -1.0), (2,))]), "has a scale of -1"),
        (lambda n: n.op("IF", [*[n.input("bool", (1,))] * 2], None, "If"), "calls itself"),
    ],
)
def test_refusals(build, message, tmp_path):
    net = Net()
    build(net)
    with pytest.raises(intarsia.Error, match=message):
        importers.load(net.save(tmp_path))


@pytest.mark.parametrize("name", ["convolutions-int8", "control_flow-float32", "variables-int8", "detection-uint8"])
def test_a_damaged_file_is_refused_or_gives_valid_ir(name, tmp_path):
    contents, rng, path = net_of([name]).contents(), np.random.default_rng(0), tmp_path / "damaged.tflite"
    refused = 0
    for attempt in range(50):
        damaged = np.frombuffer(contents, np.uint8).copy()
        damaged[rng.integers(8, len(damaged), 2)] = rng.choice([0, 1, 2, 127, 128, 255], 2)
        path.write_bytes(damaged[: rng.integers(8, len(damaged)) if attempt % 10 == 0 else None].tobytes())
        try:
            importers.load(path).verify()
        except intarsia.Error:
            refused += 1
    assert 0 < refused < 50


def test_the_names_of_a_signature_work_beside_those_of_its_tensors(tmp_path):
    net = Net()
    x = net.input("float32", (1, 3), shapeSignature=[-1, 3])
    results = {"boxes": net.op("NEG", [x]), "x": net.op("ABS", [x]), "t1": net.op("SQUARE", [x])}
    model = schema.ModelT.InitFromPackedBuf(net.contents())
    maps = ([schema.TensorMapT(name, ref.index) for name, ref in side.items()] for side in ({"x": x}, results))
    model.signatureDefs = [schema.SignatureDefT(*maps, signatureKey="detect")]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (path := tmp_path / "m.tflite").write_bytes(builder.Output())

    session = intarsia.load(bytes(intarsia.compile({"first": path}, shapes={"x": (2, 3)})))
    assert [tensor.aliases for tensor in (*session.inputs, *session.outputs)] == [("x",), ("boxes",), ("x",), ()]
    assert session.metadata["signature/first/output/boxes"] == "t1"
    array = np.full((2, 3), -3, "float32")
    for got in (session.run({"x": array}), session.run({"t0": array}), session.submit({"x": array}).result()):
        assert list(got) == ["t1", "t2", "t3"] and "boxes" in got and got.get("scores") is None
        assert got["boxes"] is got["t1"] and got["x"] is got["t2"] and (got["t3"] == 9).all()
    with pytest.raises(intarsia.Error, match="name one input twice"):
        session.run({"x": array, "t0": array})
