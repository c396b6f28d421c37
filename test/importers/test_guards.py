"""A model compiles for any range that holds a valid size. A run at another size is refused, in plain words."""

import numpy as np
import pytest
from kit.onnx_models import assert_same, feed_for, imported, model_of, oracle
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import intarsia
from intarsia.dialects import dims, evaluator, nn
from intarsia.dialects.base import tensor
from intarsia.importers.valid_sizes import ValidSizes

CONSTANTS = {
    **{f"v{value}": np.array([value]) for value in (0, 1, 2, 3, 7, 8)},
    "end": np.array([np.iinfo("int64").max]),
    "eights": np.array([1, -1, 8]),
    "twice": np.float32([1, 1, 2]),
    "w": (2, 2, 2),
    "k": (2, 2, 3),
}
DOWN = "Conv<strides=[2], pads=[1,1]>"


def signal(nodes):
    return model_of(f"(float[1,2,n] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)


def agrees_at_every_size(model, graph, sizes):
    """Gives the messages of the runs that were refused. ONNX Runtime refuses the same ones."""
    messages = set()
    for size in sizes:
        feed = feed_for(model, **size)
        try:
            expected = oracle(model, feed)
        except (Fail, InvalidArgument, RuntimeException):
            with pytest.raises(intarsia.Error) as refusal:
                evaluator.evaluate(graph, feed)
            messages.add(str(refusal.value))
        else:
            assert_same(evaluator.evaluate(graph, feed), expected)
    return messages


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        ('d = MaxPool<kernel_shape=[2], strides=[2]>(x) u = Resize(d, "", twice) y = Add(x, u)', "a multiple of 2"),
        (
            f"""a = {DOWN}(x, k) b = {DOWN}(a, k) c = {DOWN}(b, k) d = Resize(c, "", twice) e = Concat<axis=1>(b, d)
                f = Resize(e, "", twice) y = Concat<axis=1>(a, f)""",
            "a multiple of 8, or 1 less",
        ),
        (
            "d = Conv<strides=[2]>(x, k) u = ConvTranspose<strides=[2]>(d, k) y = Mul(u, x)",
            "1 more than a multiple of 2",
        ),
        ("t = Slice(x, v0, v1, v1) y = Reshape(t, eights)", "a multiple of 8"),
        ("t = Slice(x, v0, v8, v2) u = Transpose<perm=[0,2,1]>(x) y = MatMul(t, u)", "at most 8"),
    ],
)
def test_what_cannot_be_proved_is_guarded(nodes, rule, caplog):
    model = signal(nodes)
    graph = imported(model, dims={"n": "4..26"})
    assert caplog.messages == [f"The model takes only some of the sizes: n must be {rule}."]
    messages = agrees_at_every_size(model, graph, [{"n": n} for n in range(4, 27)])
    assert {message.partition("cannot take these sizes: ")[2] for message in messages} == {f"n must be {rule}."}


@pytest.mark.parametrize(
    "nodes",
    [
        """n = Shape<start=2>(x) a = Add(n, v7) q = Div(a, v8) m = Mul(q, v8) e = Sub(m, n)
           pads = Concat<axis=0>(v0, e) p = Pad(x, pads, "", v2) y = Reshape(p, eights)""",
        """n = Shape<start=2>(x) m = Neg(n) e = Mod(m, v8)
           pads = Concat<axis=0>(v0, e) p = Pad(x, pads, "", v2) y = Reshape(p, eights)""",
        """a = Conv(x, w) b = Slice(x, v1, end, v2) h = Add(a, b)
           c = Conv<dilations=[2]>(h, w) d = Slice(h, v2, end, v2) y = Add(c, d)""",
        """a = MaxPool<kernel_shape=[2], strides=[2]>(x) b = MaxPool<kernel_shape=[2], strides=[2]>(a)
           c = MaxPool<kernel_shape=[4], strides=[4]>(x) y = Add(b, c)""",
    ],
)
def test_what_holds_at_every_size_needs_no_guard(nodes):
    model = signal(nodes)
    graph = imported(model, dims={"n": "4..20"})
    assert not graph.guards
    assert not agrees_at_every_size(model, graph, [{"n": n} for n in range(4, 21)])


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Less(x, u) y = Where(c, u, x)",
        'y = Einsum<equation="abn,acn->abc">(x, u)',
        """q = Transpose<perm=[2,0,1]>(x) t = Transpose<perm=[2,0,1]>(u) s = Transpose<perm=[1,0,2]>(t)
           p = Transpose<perm=[1,0,2]>(q) y = GRU<hidden_size=2>(p, gates, gates, "", "", s)""",
        """y = Scan(v0, x, u) <num_scan_inputs=2, scan_input_axes=[2,2], body = b (int64[1] s, float[1,2] p,
           float[1,2] q) => (int64[1] t) { d = Sub(p, q) i = ArgMin<axis=1, keepdims=0>(d) t = Add(s, i) }>""",
        """a = Unsqueeze(x, v0) b = Unsqueeze(u, v0) images = Transpose<perm=[3,0,1,2]>(a)
           grid = Transpose<perm=[3,0,1,2]>(b) y = GridSample(images, grid)""",
        """q = Transpose<perm=[0,2,1]>(x) t = Transpose<perm=[0,2,1]>(u) m = MatMul(t, u) mask = Unsqueeze(m, v0)
           y = com.microsoft.MultiHeadAttention<num_heads=1>(q, q, q, "", "", mask)""",
    ],
)
def test_every_kind_of_operand_is_fitted(nodes):
    even = 'half = MaxPool<kernel_shape=[2], strides=[2]>(x) u = Resize(half, "", twice)'
    model = model_of(f"(float[1,2,n] x) => (y) {{ {even} {nodes} }}", gates=(1, 6, 2), **CONSTANTS)
    graph = imported(model, dims={"n": "2..9"})
    assert_same(evaluator.evaluate(graph, feed := feed_for(model, n=6)), oracle(model, feed))
    with pytest.raises(intarsia.Error, match="n must be a multiple of 2"):
        evaluator.evaluate(graph, feed_for(model, n=7))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x)",
        """n = Shape<start=2>(x) c = Equal(n, v1) y = If(c) <then_branch = t () => (float[] t) { t = Squeeze(x, v2) },
           else_branch = e () => (float[] e) { e = Neg(x) }>""",
    ],
)
def test_the_one_size_that_changes_a_rank_is_refused(nodes):
    graph = imported(model := signal(nodes), dims={"n": "1..9"})
    assert not agrees_at_every_size(model, graph, [{"n": 2}, {"n": 9}])
    with pytest.raises(intarsia.Error, match="n must be at least 2"):
        evaluator.evaluate(graph, feed_for(model, n=1))


def test_a_size_that_must_be_fixed_names_the_flag():
    with pytest.raises(intarsia.Error, match=r"\(DFT\) is not supported.*Give --dim one size, or a list"):
        imported(signal("t = Transpose<perm=[0,2,1]>(x) y = DFT(t)"), dims={"n": "2..9"})


def test_sizes_of_two_inputs_that_must_agree():
    model = model_of("(float[m] a, float[n] b) => (float[] y) { t = Slice(b, v2, end) y = Add(a, t) }", **CONSTANTS)
    graph = imported(model, dims={"m": "2..6", "n": "4..8"})
    (message,) = agrees_at_every_size(model, graph, [{"m": m, "n": n} for m in (2, 4, 6) for n in (4, 5, 6, 8)])
    assert message.endswith("m must equal n - 2.")


def test_a_range_with_no_valid_size_blames_the_range():
    with pytest.raises(intarsia.Error, match=r"No size in n=9\.\.15 suits the model.*Give --dim a range"):
        imported(signal("t = Slice(x, v0, v1, v1) y = Reshape(t, eights)"), dims={"n": "9..15"})


def test_a_refused_run_writes_nothing():
    model = model_of(
        """(float[1,1,h,w] x) => (float[] first, float[] y) { first = Neg(x)
           d = MaxPool<kernel_shape=[4,2], strides=[4,2]>(x) u = Resize(d, "", s) [join] y = Add(x, u) }""",
        s=np.float32([1, 1, 4, 2]),
    )
    session = intarsia.load(bytes(intarsia.compile(model, dims={"h": "4..16", "w": "4..16"})), fallback=False)
    assert_same(session.run(feed := feed_for(model, h=8, w=6)), oracle(model, feed))
    outputs = {name: np.full((1, 1, 6, 6), 7, "float32") for name in ("first", "y")}
    with pytest.raises(intarsia.Error, match="Node 'join' cannot take these sizes: h must be a multiple of 4"):
        session.run(feed_for(model, h=6, w=6), outputs)
    assert all((array == 7).all() for array in outputs.values())


def test_formulas_do_not_grow_with_the_depth_of_a_model():
    rolls = (
        f"a{i} = Slice(h{i}, v3, end, v2) b{i} = Slice(h{i}, v0, v3, v2) h{i + 1} = Concat<axis=2>(a{i}, b{i})"
        for i in range(30)
    )
    model = signal(f"h0 = Neg(x) {' '.join(rolls)} y = Neg(h30)")
    graph = imported(model, dims={"n": "1..1024"})
    assert max(len(list(dims.atoms(tensor(v).size))) for op in graph.walk() for v in op.results) <= 8
    assert not agrees_at_every_size(model, graph, [{"n": n} for n in (1, 2, 3, 4, 50)])


def test_a_loop_that_writes_row_i_stays_a_loop():
    graph = """(float[1,4] x) => (float[] y) { empty = ConstantOfShape(size)
        last, y, count = Loop(most, go, x, empty, v0) <body = b (int64 t, bool c, float[1,4] h, float[90,4] out,
            int64[1] i) => (bool more, float[1,4] h2, float[90,4] out2, int64[1] j) {
            a = Add(h, x) h2 = Sin(a) j = Add(i, v1) stop = Min(j, rows)
            old = Slice(out, i, stop, v0) s = Shape(old) new = Expand(h2, s)
            low = Squeeze(i) high = Squeeze(stop) r = Range(low, high, one) column = Unsqueeze(r, v1)
            at = Tile(column, times) out2 = ScatterElements(out, at, new) l = Less(j, rows) more = Squeeze(l) }> }"""
    numbers = {"size": [90, 4], "rows": [90], "times": [1, 4], "one": 1, "go": True, "most": np.iinfo("int64").max}
    model = model_of(graph, **CONSTANTS, **{name: np.array(value) for name, value in numbers.items()})
    members = list(imported(model).walk())
    assert sum(isinstance(op, nn.Loop) for op in members) == sum(isinstance(op, nn.Sin) for op in members) == 1
    session = intarsia.load(bytes(intarsia.compile(model)), fallback=False)
    assert_same(session.run(feed := feed_for(model)), oracle(model, feed))


@pytest.mark.parametrize(
    ("is_valid", "rule"),
    [
        (lambda n: n % 32 == 0, "a multiple of 32"),
        (lambda n: n % 32 in (0, 29, 30, 31), "a multiple of 32, or up to 3 less"),
        (lambda n: n % 8 in (0, 6) and n > 20, "0 or 6 more than a multiple of 8, and at least 22"),
        (lambda n: n % 8 != 4, "anything but 4 more than a multiple of 8"),
        (lambda n: (n + 10) % 40 < 20, "from 10 less to 9 more than a multiple of 40"),
        (lambda n: 10 <= n <= 50, "at least 10 and at most 50"),
        (lambda n: n in (4, 9, 16, 25), "one of 4, 9, 16, 25"),
    ],
)
def test_valid_sizes_in_words(is_valid, rule):
    symbol = dims.Symbol("n", 1, 200)
    valid = ValidSizes({symbol: np.array([n for n in range(1, 201) if is_valid(n)])})
    assert valid.rule(symbol) == f"n must be {rule}"


def test_layers_that_differ_only_in_their_sizes_and_faults_share_their_code(tmp_path):
    graph = """(float[m] a, float[n] b, int32[9] i, int32[9] j) => (float[] y, float[] z) {
        [first] y = Gather(a, i) [second] z = Gather(b, j) }"""
    model, sizes = model_of(graph), {"m": "3..40", "n": "3..40"}
    intarsia.compile(model, dims=sizes, emit="c").save(tmp_path / "model.c")
    assert (tmp_path / "model.c").read_text().count("void inta_body_") == 1
    session, feed = intarsia.load(bytes(intarsia.compile(model, dims=sizes))), feed_for(model, m=5, n=9)
    assert_same(session.run(right := feed | {"j": np.arange(9, dtype="int32")}), oracle(model, right))
    for name, node in (("i", "first"), ("j", "second")):
        with pytest.raises(intarsia.Error, match=f"'{node}' is out of range"):
            session.run(feed | {name: np.full(9, 9, "int32")})
