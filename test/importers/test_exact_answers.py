"""Answers that an overflow or a careless rounding would get wrong, against exact arithmetic or the source framework."""

import itertools

import numpy as np
import pytest
from kit.needs import needs_library, needs_program
from kit.onnx_models import imported, model_of, oracle
from kit.tflite_files import VALID, Net, Type, assert_same

import intarsia
from intarsia.dialects import evaluator


def compiled(model, feed, **options):
    return intarsia.load(bytes(intarsia.compile(model, **options))).run(feed)


def optimized(model):
    return intarsia.compile(model, emit="optimize").module.body.block.first_op


def test_quantized_sums_of_a_photo_do_not_overflow():
    model = model_of("""(uint8[1,1,3024,4032] x) => (uint8[] mean, uint8[] total, uint8[] pooled, uint8[] fine)
        <float s = {0.125}, float half = {0.11}, float huge = {2e6}, uint8 z = {0}> {
        f = DequantizeLinear(x, s, z)
        a = GlobalAveragePool(f)
        mean = QuantizeLinear(a, s, z)
        b = ReduceSum(f)
        total = QuantizeLinear(b, huge, z)
        c = AveragePool<kernel_shape=[3024,4031]>(f)
        pooled = QuantizeLinear(c, s, z)
        d = AveragePool<kernel_shape=[3023,4032]>(f)
        fine = QuantizeLinear(d, half, z)
    }""")
    got = compiled(model, {"x": np.full((1, 1, 3024, 4032), 200, np.uint8)})
    assert {name: set(y.flat) for name, y in got.items()} == {
        "mean": {200},
        "total": {152},
        "pooled": {200},
        "fine": {227},
    }


@pytest.mark.parametrize("backend", ["cpu", pytest.param("dsp", marks=needs_program("qemu-hexagon", "qemu-user"))])
def test_narrow_accumulators_are_not_given_wide_windows(backend, tmp_path):
    net, want = Net(), []
    for dtype, value, side in [("uint8", 255, 20), ("int8", -128, 17), ("int16", -30000, 300)]:
        x = net.input(Type(dtype, 0.5), values=np.full((1, side, side + 1, 16), value))
        window = {"strideW": 1, "strideH": 1, "filterWidth": side, "filterHeight": side}
        net.op("AVERAGE_POOL_2D", [x], None, "Pool2D", padding=VALID, **window)
        net.op("MEAN", [x, [1, 2]], None, "Reducer")
        want += [{value}] * 2
    artifact = intarsia.compile(net.save(tmp_path), backends=[backend, "portable"], partitioner="priority")
    assert {"pool", "reduce"} <= {op["op"] for op in artifact.report()["ops"] if op["backend"] == backend}
    assert [set(y.flat) for y in intarsia.load(bytes(artifact), fallback=False).run(net.feed).values()] == want


def test_sums_of_16_bit_samples_do_not_overflow(tmp_path):
    net = Net()
    x = net.input(Type("int16", 0.5), values=np.full((1, 160000), -30000))
    net.op("MEAN", [x, [1]], Type("int16", 1.0), "Reducer")
    net.op("SUM", [x, [1]], Type("int16", 1e5), "Reducer")
    assert [y.item() for y in evaluator.evaluate(imported(net.save(tmp_path)), net.feed).values()] == [-15000, -24000]


def test_a_mean_of_plain_integers_does_not_overflow():
    graph = imported(model_of("(int32[4] x) => (int32[] y) { y = ReduceMean(x) }"))
    assert evaluator.evaluate(graph, {"x": np.full(4, 2**30, np.int32)})["y"] == 2**30


@pytest.mark.parametrize("bias", [0.02, -0.013, 0.26])
def test_a_bias_that_is_finer_than_the_sums(bias):
    model = model_of(f"""(int8[1,1,1,256] x) => (int8[] y)
        <float sx = {{0.1}}, float sw = {{0.5}}, float sy = {{0.005}}, int8 z = {{0}},
         int8[2,1,1,1] w = {{1, -127}}, float[2] b = {{{bias}, 0.01}}> {{
        f = DequantizeLinear(x, sx, z)
        k = DequantizeLinear(w, sw, z)
        c = Conv(f, k, b)
        y = QuantizeLinear(c, sy, z)
    }}""")
    feed, graph = {"x": np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 1, -1)}, optimized(model)
    assert all(value.type.data.dtype.kind != "f" for op in graph.walk() for value in op.results)
    assert_same(evaluator.evaluate(graph, feed), oracle(model, feed))


def test_int8_tables_at_scales_that_make_ties(tmp_path):
    net = Net()
    for source, target, zero in itertools.product((1 / 32, 1 / 8, 0.1, 0.5), (1 / 16, 0.25, 0.2, 1.0), (-128, 0)):
        x, to = net.input(Type("int8", source, zero), values=np.arange(-128, 128)), Type("int8", target, zero)
        for approximate in (False, True):
            net.op("GELU", [x], to, "Gelu", approximate=approximate)
        for kind in ("ELU", "EXP", "HARD_SWISH", "ABS"):
            net.op(kind, [x], to)
        net.op("TANH", [x], Type("int8", 1 / 128, 0))
        net.op("LOGISTIC", [x], Type("int8", 1 / 256, -128))
    assert_same(evaluator.evaluate(imported(net.save(tmp_path)), net.feed), net.expected()[0])


@pytest.mark.parametrize(
    "between",
    [
        "m = CumSum(q, last)",
        "m = MaxPool<kernel_shape=[1]>(q)",
        "m = ScatterElements<axis=2>(q, first, one)",
        "m = Conv(q, one)",
        """m = If(go) <then_branch = a () => (float[] r) { r = Div(x, d) },
                       else_branch = b () => (float[] s) { s = Neg(x) }>""",
    ],
)
def test_a_quotient_that_reaches_an_integer_cast_stays_exact(between):
    model = model_of(f"""(float[1,1,200] x, bool go) => (int32[] y)
        <float d = {{41}}, int64 last = {{2}}, int64[1,1,1] first = {{0}}, float[1,1,1] one = {{1}}> {{
        q = Div(x, d)
        {between}
        y = Cast<to=6>(m)
    }}""")
    feed = {"x": 41 * np.arange(200, dtype=np.float32).reshape(1, 1, -1), "go": np.array(True)}
    assert_same(evaluator.evaluate(optimized(model), feed), oracle(model, feed))


@pytest.mark.parametrize("name", ["Sinh", "Cosh", "Asinh", "Acosh"])
def test_hyperbolic_functions_reach_the_end_of_their_range(name):
    x = np.array([0, 1e-30, 1e-3, 1, 1.001, 20, 88.8, 89.4, 89.5, 1e10, 1e19, 2e19, 3e38, np.inf, np.nan], np.float32)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        want = getattr(np, name.lower())(x.astype(float)).astype(np.float32)
        got = evaluator.evaluate(imported(model_of(f"(float[30] x) => (float[] y) {{ y = {name}(x) }}")), {"x": x})
    np.testing.assert_allclose(got["y"], want, rtol=1e-6)


@pytest.mark.parametrize("mode", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
def test_nearest_resize_decides_ties_exactly(mode, coordinates):
    how = f'mode="nearest", coordinate_transformation_mode="{coordinates}", nearest_mode="{mode}"'
    for source, size in [(20, 6), (26, 64), (6, 20), (14, 4), (33, 22), (46, 28), (600, 180), (230, 92), (58, 14)]:
        model = model_of(
            f"(float[1,1,1,{source}] x) => (float[] y) {{ y = Resize<{how}>(x, , , n) }}", n=[1, 1, 1, size]
        )
        half = coordinates == "half_pixel"
        over = (2 * np.arange(size) + half) * source - half * size  # the place, in units of 1 / (2 * size)
        want = (over + size - (mode == "round_prefer_floor")) // (2 * size)
        got = evaluator.evaluate(imported(model), {"x": np.arange(source, dtype=np.float32).reshape(1, 1, 1, -1)})
        np.testing.assert_array_equal(got["y"].ravel(), want.clip(0, source - 1))


@pytest.mark.filterwarnings("ignore")
def test_nearest_resize_picks_what_pytorch_picks():
    torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")

    class Resizes(torch.nn.Module):
        def forward(self, x):
            sizes = [{"size": size} for size in range(1, 90, 3)] + [{"scale_factor": f} for f in (0.3, 1.1, 1.7, 2.6)]
            choices = itertools.product((26, 42), ("nearest", "nearest-exact"), sizes)
            return [torch.nn.functional.interpolate(x[..., :n], mode=mode, **how) for n, mode, how in choices]

    x = torch.arange(42.0).reshape(1, 1, -1)
    got = evaluator.evaluate(imported(torch.export.export(Resizes(), (x,))), {"x": x.numpy()})
    for y, want in zip(got.values(), Resizes()(x), strict=True):
        np.testing.assert_array_equal(y, want)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=needs_library("OpenCL", "ocl-icd-libopencl1"))])
def test_float_sums_over_a_4k_image_keep_their_precision(backend):
    model = model_of("""(float[1,1,2160,3840] x) => (float[] pool, float[] mean, float[] dot, float[] conv)
        <int64[2] row = {1,-1}, int64[2] column = {-1,1}, int64[2] pairs = {-1,2}, int64[1] down = {0}> {
        pool = AveragePool<kernel_shape=[2160,3839]>(x)
        p = Reshape(x, pairs)
        mean = ReduceMean(p, down)
        r = Reshape(x, row)
        c = Reshape(x, column)
        dot = MatMul(r, c)
        conv = Conv(x, x)
    }""")
    x = np.full((1, 1, 2160, 3840), 200.7, np.float32)
    got = compiled(model, {"x": x}, backends=[backend, "portable"], partitioner="priority")
    for y, want in zip(got.values(), [200.7, 200.7, *[200.7**2 * x.size] * 2]):
        np.testing.assert_allclose(y, want, rtol=1e-4)
