"""Control flow, variable shapes and sizes that depend on data, compiled and against ONNX Runtime."""

import numpy as np
import pytest
from kit.onnx_models import assert_same, check, feed_for, imported, kinds, model_of, oracle

import intarsia
from intarsia.dialects import evaluator

NUMBERS = {
    **{name: np.array(value) for name, value in {"i0": 0, "i1": 1, "i2": 2, "i5": 5}.items()},
    **{name: np.array([value]) for name, value in {"v0": 0, "v1": 1, "v2": 2, "v5": 5, "last": -1}.items()},
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "three": np.float32(3),
    "yes": np.array(True),
}


def branches(then, otherwise):
    return f"<then_branch = t () => (float[] t) {{ {then} }}, else_branch = e () => (float[] e) {{ {otherwise} }}>"


def compiled(model, **options):
    return intarsia.load(bytes(intarsia.compile(model, **options)), fallback=False)


def test_a_condition_on_shapes_folds():
    graph = f"""(float[2,3] x) => (float[] y) {{ n = Size(x) c = Equal(n, i5)
        y = If(c) {branches("t = Neg(x)", "e = Relu(x)")} }}"""
    assert kinds(check(model_of(graph, **NUMBERS))) == {"clamp"}


def test_an_invalid_branch_fails_only_the_runs_that_take_it(caplog):
    graph = (
        f"(float[2,3] x, bool c) => (float[] y) {{ y = If(c) {branches('[square] t = MatMul(x, x)', 'e = Neg(x)')} }}"
    )
    session, x = compiled(model_of(graph)), np.ones((2, 3), "float32")
    assert not caplog.text
    assert_same(session.run({"x": x, "c": np.array(False)}), {"y": -x})
    with pytest.raises(intarsia.Error, match="'square'"):
        session.run({"x": x, "c": np.array(True)})


CONTROL = f"""(float[6,3] x, int64 n, bool c) => (float[] a, float[] total, float[] rows, float[] grown, float[] kept,
        float[] w, float[] ws, float[] state, float[] scanned) {{
    a = If(c) {branches("t = Concat<axis=0>(x, x)", "e = Slice(x, v0, v2, v1)")}
    total, rows = Loop(i5, yes, zero) <body = b (int64 i, bool go, float s) => (bool again, float s2, float[] row) {{
        start = Unsqueeze(i, v0) end = Add(start, v1) row = Slice(x, start, end, v0)
        r = ReduceSum<keepdims=0>(row) s2 = Add(s, r) again = Identity(go) }}>
    grown = Loop(i2, "", x) <body = b (int64 i, bool go, float[] s) => (bool again, float[] s2) {{
        s2 = Concat<axis=1>(s, x) again = Identity(go) }}>
    kept = Loop(n, "") <body = b (int64 i, bool go) => (bool again, float[] row) {{
        row = Gather(x, i) again = Identity(go) }}>
    w, ws = Loop("", yes, half) <body = b (int64 i, bool go, float s) => (bool again, float s2, float seen) {{
        s2 = Add(s, s) again = LessOrEqual(i, n) seen = Identity(s) }}>
    first = Gather(x, i0)
    state, scanned = Scan(first, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
        body = b (float[3] s, float[3] item) => (float[3] s2, float[3] out) {{ s2 = Max(s, item) out = Neg(s2) }}>
}}"""


def test_branches_and_loops():
    model = model_of(CONTROL, **NUMBERS)
    session = compiled(model, dims={"unbounded": 5})
    for n, c in ((1, True), (3, False)):
        feed = feed_for(model) | {"n": np.array(n), "c": np.array(c)}
        assert_same(session.run(feed), oracle(model, feed))
    with pytest.raises(intarsia.Error, match=r"needs more than its room of 5 entries.*--dim unbounded="):
        session.run(feed | {"n": np.array(4)})


DETECTOR = """(float[12,4] boxes, float[12] scores, int64[1] k) => (float[] best, int64[] chosen, float[] tail) {
    good = Greater(scores, zero) found = NonZero(good) at = Squeeze(found, v0)
    b = Gather(boxes, at) again = Compress(scores, good) twice = Gather(scores, at) s = Add(again, twice)
    count = Shape(s) both = Concat<axis=0>(count, v5) most = ReduceMin(both)
    top, order = TopK(s, most) tb = Gather(b, order)
    b3 = Unsqueeze(tb, v0) s2 = Unsqueeze(top, v0) s3 = Unsqueeze(s2, v0)
    chosen = NonMaxSuppression(b3, s3, v5, low) index = Gather<axis=1>(chosen, i2) best = Gather(tb, index)
    tail = Slice(best, k, v5, v0)
}"""


def test_a_detector_gives_results_of_their_true_size():
    model = model_of(DETECTOR, low=np.float32(0.05), **NUMBERS)
    session, sizes = compiled(model), set()
    for seed in range(8):
        feed = feed_for(model, seed)
        assert_same(results := session.run(feed), oracle(model, feed))
        sizes.add(len(results["best"]))
    assert len(sizes) > 1
    assert session.run(feed | {"scores": -np.ones(12, "float32")})["best"].shape == (0, 4)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, v1, last, v2, v2)",
        "y = Slice(x, last, v1, v2, last)",
        "n = Shape<start=2, end=3>(x) m = Sub(n, v5) y = Slice(x, m, n, v2)",
        'y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)',
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, u)",
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        'y = Resize<mode="linear">(x, "", scales)',
        """s = Shape(x) f = Cast<to=1>(s) g = Mul(f, scales) h = Floor(g) t = Cast<to=7>(h)
           y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", "", t)""",
        """s = Shape<start=2, end=3>(x) f = Cast<to=1>(s) g = Div(f, three) h = Ceil(g) t = Cast<to=7>(h)
           y = ConstantOfShape(t)""",
        "s = Shape(x) n = Gather(s, i2) r = Range(i1, n, i2) y = Gather<axis=2>(x, r)",
        """s = Shape(x) n = Gather(s, i2) f = Cast<to=1>(n) r = Range(zero, f, half) t = Reshape(r, pairs)
           c = ReduceSum(t, v1) y = Add(x, c)""",
        "t = Squeeze(x, v0) s = Transpose<perm=[1,0,2]>(t) y = GRU<hidden_size=2>(s, gw, gr)",
        "s = Shape<start=2, end=3>(x) t = Concat<axis=0>(s, last) y = Reshape(x, t)",
    ],
)
def test_one_graph_is_right_at_every_size(nodes):
    weights = {"w": (3, 2, 3, 3), "u": (2, 3, 3, 3), "gw": (1, 6, 4), "gr": (1, 6, 2)}
    graph = f"(float[1,2,height,4] x) => (float[] y) {{ {nodes} }}"
    model = model_of(graph, scales=np.float32([1, 1, 1.5, 2]), pairs=np.array([-1, 2]), **weights, **NUMBERS)
    graph = imported(model, dims={"height": "1..9"})
    for height in (1, 2, 3, 6, 9):
        feed = feed_for(model, height=height)
        assert_same(evaluator.evaluate(graph, feed), oracle(model, feed))


def test_a_slice_of_an_input_passes_between_regions_and_an_input_may_be_empty():
    graph = """(float[4] x, float[2,0] none) => (float[] y, float[] total) {
        y = Pad<mode="wrap">(x, pads) total = ReduceL1(none, v1) }"""
    model = model_of(graph, pads=np.array([-1, 2]), **NUMBERS)
    feed = feed_for(model)
    assert_same(compiled(model).run(feed), {"y": feed["x"][[1, 2, 3, 1, 2]], "total": np.zeros((2, 1), "float32")})


@pytest.mark.parametrize(
    ("node", "least"),
    [
        ("y = Gather<axis=2>(x, i5)", 6),
        ("back = Neg(i5) y = Gather<axis=2>(x, back)", 5),
        ("y, i = TopK(x, v5)", 5),
        ("c = Conv(x, w) y = GlobalAveragePool(c)", 4),
        ("p = MaxPool<kernel_shape=[3]>(x) y = ReduceMax(p)", 3),
    ],
)
def test_a_size_in_range_that_is_too_small_for_a_node_fails_the_run(node, least):
    model = model_of(f"(float[1,2,n] x) => (float[] y) {{ {node} }}", w=np.ones((3, 2, 4), "float32"), **NUMBERS)
    session, x = compiled(model, dims={"n": range(1, 9)}), np.arange(16, dtype="float32").reshape(1, 2, 8)
    with pytest.raises(intarsia.Error, match=f"n must be at least {least}"):
        session.run({"x": x[..., : least - 1]})
    assert_same(session.run(feed := {"x": x[..., :least]}), oracle(model, feed))


def test_an_index_into_a_result_that_is_empty_fails_the_run():
    session = compiled(model_of("(float[4] x) => (int64[] y) { i = NonZero(x) y = Gather<axis=1>(i, i0) }", **NUMBERS))
    with pytest.raises(intarsia.Error, match="reads outside"):
        session.run({"x": np.zeros(4, "float32")})
    assert session.run({"x": np.float32([0, 0, 1, 1])})["y"] == 2


def test_a_slice_that_is_clamped_needs_no_guard():
    model = model_of("(float[n] x) => (float[] y) { y = Slice(x, v2, v5) }", **NUMBERS)
    assert kinds(imported(model, dims={"n": range(1, 9)})) == {"slice"}


def test_indices_wider_than_a_varying_operand_fail_the_run():
    model = model_of("(float[3,n] x) => (float[] y) { y = GatherElements(x, i) }", i=np.array([[0, 1, 2, 0]]))
    session, x = compiled(model, dims={"n": range(1, 9)}), np.arange(12, dtype="float32").reshape(3, 4)
    with pytest.raises(intarsia.Error, match="index"):
        session.run({"x": x[:, :3]})
    assert session.run({"x": x})["y"].tolist() == [[0, 5, 10, 3]]


def test_a_loop_may_carry_one_value_twice():
    graph = """(float[9,9] x) => (float[] y) { r = Tanh(x)
        a, b = Loop(i5, yes, r, r) <body = g (int64 i, bool go, float[9,9] p, float[9,9] q) =>
            (bool again, float[9,9] u, float[9,9] v) { again = Identity(go) u = MatMul(p, q) v = Identity(u) }>
        y = Concat<axis=0>(a, b) }"""
    model, feed = model_of(graph, **NUMBERS), {"x": np.eye(9, dtype="float32") * 3}
    assert_same(compiled(model).run(feed), oracle(model, feed))


def test_sizes_and_scales_may_come_from_data():
    graph = """(float[1,2,9,8] x, float[4] scales, int64[2] size)
        => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        a = Resize(x, , scales)
        b = Resize<mode="cubic", antialias=1, exclude_outside=1>(x, , scales)
        sizes = Concat<axis=0>(v1, v2, size)
        c = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes)
        d = Resize<mode="linear", antialias=1>(x, , , sizes)
        e = ConstantOfShape<value=float[1] {3}>(sizes) }"""
    model = model_of(graph, **NUMBERS)
    session, feed = compiled(model, dims={"unbounded": 64}), feed_for(model)
    for scales, size in [((0.4, 2.5), (3, 20)), ((3, 0.3), (17, 2))]:
        feed |= {"scales": np.float32([1, 1, *scales]), "size": np.array(size)}
        assert_same(session.run(feed), oracle(model, feed))
    with pytest.raises(intarsia.Error, match=r"needs more than its room .* --dim unbounded"):
        session.run(feed | {"size": np.array([3, 500])})
    with pytest.raises(intarsia.Error, match="resizes axis 1"):
        session.run(feed | {"scales": np.float32([1, 2, 1, 1])})
