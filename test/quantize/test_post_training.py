import numpy as np
import pytest
from kit.graphs import module_of
from xdsl.ir import Region

from intarsia.dialects import dims, nn
from intarsia.dialects.base import new_block, tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F32, I8, I32, U8, Tensor
from intarsia.passes.quantize.post_training import quantize
from intarsia.passes.quantize.ranges import Histogram
from intarsia.passes.quantize.samples import Calibration
from intarsia.passes.quantize.settings import Settings
from intarsia.support.errors import OptionError

IMAGE = Tensor((1, 8, 8, 4), F32)
DATA = np.random.default_rng(0).standard_normal((40, 8, 8, 4)).astype(F32)


def weights(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(F32)


def conv(b, name, x, filters, bias=None):
    b.source = name
    bias = b.constant(weights(len(filters)) / 4 if bias is None else bias, F32)
    y = b.emit(nn.Conv(x, b.constant(filters), bias, "nhwc", before=(1, 1), after=(1, 1)))
    b.source = f"after {name}"
    return y


def network(b, x):
    first = b.clamp(conv(b, "stem", x, weights(8, 3, 3, 4)), 0)
    first = b.emit(nn.Pool(first, "max", "nhwc", (2, 2), (2, 2)))
    second = conv(b, "block", first, weights(8, 3, 3, 8))
    second = b.clamp(b.add(b.mul(second, b.apply(nn.Sigmoid, second)), first), 0)
    features = b.reshape(b.reduce(b.concat([second, first], 3), "mean", [1, 2]), (-1, 16))
    b.source = "head"
    return b.emit(nn.Softmax(b.matmul(features, b.constant(weights(16, 5) * 2)), 1))


def quantized(build=network, data=DATA, x=IMAGE, **settings):
    (graph,) = (module := module_of(build, x=x)).ops
    (report,) = quantize(module, Calibration(data), Settings(**settings))
    module.verify()
    return graph, report


def kinds(graph):
    return [op.kind for op in graph.block.ops if not isinstance(op, nn.Constant | nn.Yield)]


def error(graph, build=network, x=DATA[:1], of=IMAGE):
    exact = evaluate(next(iter(module_of(build, x=of).ops)), {"x": x})["y0"]
    return np.linalg.norm(evaluate(graph, {"x": x})["y0"] - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("ranges", ["min-max", "percentile", "least-error"])
def test_a_network_is_integer_from_its_first_layer_to_its_last(ranges):
    graph, report = quantized(ranges=ranges)
    assert kinds(graph) == [
        *("quantize", "conv", "rescale", "pool", "conv", "rescale", "table"),
        *("rescale", "rescale", "add", "rescale", "concat", "rescale", "reduce", "rescale", "reshape"),
        *("matmul", "rescale", "dequantize", "softmax"),
    ]
    assert error(graph) < 0.03
    assert (report["samples"], report["measured_samples"]) == (40, 32)
    assert all(0.001 < layer["error"] < 0.03 and layer["float_because"] is None for layer in report["layers"])
    assert 0.001 < report["outputs"][0]["error"] < 0.03 and report["outputs"][0]["agreement"] > 0.9


def test_weights_are_symmetric_for_each_channel():
    graph, _ = quantized()
    stem = next(op for op in graph.block.ops if isinstance(op, nn.Conv))
    assert tensor(stem.weight).quant.zeros == (0,) * 8 and tensor(stem.weight).quant.axis == 0
    assert np.abs(nn.constant_of(stem.weight)).max((1, 2, 3)).tolist() == [127] * 8


@pytest.mark.parametrize("dtype", [I8, U8], ids=str)
def test_integer_inputs_and_outputs_leave_no_float(dtype):
    graph, report = quantized(io=dtype.name)
    assert all(tensor(value).dtype != F32 for op in graph.block.ops for value in op.operands)
    assert tensor(graph.block.args[0]).dtype == tensor(nn.yielded(graph.block)[0]).dtype == dtype
    assert report["outputs"][0]["error"] < 0.03


def test_a_named_layer_stays_in_float():
    graph, report = quantized(keep_float=("blo*",))
    assert [op.tensor.dtype for op in graph.block.ops if isinstance(op, nn.Conv)] == [I32, F32]
    assert [layer["name"] for layer in report["layers"] if layer["float_because"] == "--keep-float names it"] == [
        "block"
    ]
    with pytest.raises(OptionError, match=r"blok matches no op.*block"):
        quantized(keep_float=("blok",))
    with pytest.raises(OptionError, match="No layer can be quantized"):
        quantized(keep_float=("*",))


def test_the_worst_layer_is_found_and_kept_in_float():
    def lopsided(b, x):
        """`delicate` reads a huge channel with tiny weights, beside ordinary ones."""
        x = b.mul(x, b.constant([300, 1, 1, 1], F32))
        x = conv(b, "delicate", x, weights(4, 3, 3, 4) / np.array([300, 1, 1, 1], F32))
        return conv(b, "sturdy", x, weights(4, 3, 3, 4))

    assert error(quantized(lopsided)[0], lopsided) > 0.3
    graph, report = quantized(lopsided, keep_worst=1)
    assert [(layer["name"], layer["error"] > 0.3) for layer in report["layers"] if layer["float_because"]] == [
        ("delicate", True)
    ]
    assert error(graph, lopsided) < 0.03


def test_a_bias_takes_back_what_rounding_the_weights_loses():
    def build(b, x):
        """Beside the weight of 1, each of the others is under half a step, and rounds to 0."""
        return b.matmul(x, b.constant(np.array([[1]] + [[0.003]] * 99, F32)))

    rows, data = Tensor((1, 100), F32), np.random.default_rng(0).uniform(0.9, 1, (20, 100)).astype(F32)
    assert error(quantized(build, data, rows)[0], build, data[:1], rows) < 0.01  # 0.23 if uncorrected


def test_dead_channels_keep_their_bias():
    def dead(b, x):
        filters = weights(4, 3, 3, 4) * np.array([1, 0, 0, 1e-12], F32).reshape(4, 1, 1, 1)
        return conv(b, "dead", x, filters, [0, 0, 1.5, -2])

    graph, report = quantized(dead)
    assert report["layers"][0]["float_because"] is None
    np.testing.assert_allclose(evaluate(graph, {"x": DATA[:1]})["y0"][0, 3, 3, 1:], [0, 1.5, -2], atol=0.03)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [(lambda b, x: b.clamp(x, 0, 0), "nothing but zeros"), (lambda b, x: b.apply(nn.Log, x), "NaN")],
)
def test_a_layer_with_no_range_stays_in_float(middle, reason):
    def build(b, x):
        return conv(b, "second", middle(b, conv(b, "first", x, weights(4, 3, 3, 4))), weights(4, 3, 3, 4))

    first, second = quantized(build)[1]["layers"]
    assert first["float_because"] is None and reason in second["float_because"]


def test_one_calibration_serves_every_length():
    rows = Tensor((1, dims.symbol("n", 1, 64), 4), F32)

    def build(b, x):
        return b.matmul(b.clamp(b.matmul(x, b.constant(weights(4, 9))), 0), b.constant(weights(9, 3)))

    graph, _ = quantized(build, (DATA[n].reshape(1, -1, 4)[:, :n] for n in range(1, 40)), rows)
    assert kinds(graph) == ["quantize", "matmul", "rescale", "matmul", "rescale", "dequantize"]
    assert error(graph, build, DATA[:1, 0], rows) < 0.05


def test_only_the_branch_that_ran_is_quantized():
    def build(b, x):
        branches = []
        for name in ("taken", "never"):
            inner = nn.Builder(block := new_block())
            inner.insert(nn.Yield((conv(inner, name, x, weights(4, 3, 3, 4)),)))
            branches.append(Region(block))
        return b.insert(nn.If(b.less(b.reduce(x, "max", range(4)), 100), *branches))

    graph, report = quantized(build)
    assert [layer["float_because"] for layer in report["layers"]] == [None, "calibration never ran it"]
    assert error(graph, build) < 0.03


def test_ranges_leave_out_an_outlier_that_min_max_keeps():
    seen, bulk = Histogram(), np.random.default_rng(0).uniform(-1, 2, 4_000_000).astype(F32)
    for part in (bulk[:10] / 1000, bulk, np.array([30], F32)):
        seen.add(part)
    assert seen.range(Settings("min-max")) == pytest.approx((-1, 30), abs=1e-4)
    assert seen.range(Settings("percentile", 99)) == pytest.approx((-0.97, 1.97), abs=0.01)
    # Clipping at h costs (30 - h)**2, and rounding 4e6 * ((h + 1) / 255)**2 / 12: the sum is least at 4.06.
    assert seen.range(Settings("least-error")) == pytest.approx((-1, 4.06), abs=0.1)


def test_a_draw_of_a_large_tensor_gives_the_range_that_all_of_it_does():
    """One channel in 64 is wide, which a stride of 64 would either miss or see alone."""
    values = np.random.default_rng(0).laplace(size=(16, 8192, 64)).astype(F32) * np.where(np.arange(64), 1, 4).astype(
        F32
    )
    whole, drawn = Histogram(), Histogram()
    whole.add(values, values.size)
    for sample in values:
        (part := Histogram()).add(sample, 8192)
        drawn.merge(part)
    for settings in (Settings("min-max"), Settings("least-error"), Settings("percentile", 99.9)):
        assert drawn.range(settings) == pytest.approx(whole.range(settings), rel=0.08)
