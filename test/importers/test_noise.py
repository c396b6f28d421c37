"""Random operators draw the right distributions, anew in each run, and reproducibly."""

import numpy as np
import pytest
from kit.onnx_models import imported, model_of
from kit.tflite_files import Net
from scipy import stats

import intarsia
from intarsia import importers
from intarsia.dialects import evaluator

DRAWS = """(float[20000] x) => (float[] n, float[] m, double[] u, float[] coin, int32[] pick, float[] kept)
    <float[1,3] logits = {0, -1000, 1.0986123}, float ratio = {0.2}, bool training = {1}> {
    n = RandomNormalLike<mean=3.0, scale=2.0>(x)
    m = RandomNormal<shape=[20000], seed=5.0>()
    u = RandomUniform<shape=[100,200], low=-1.0, high=4.0, dtype=11>()
    coin = Bernoulli(x)
    pick = Multinomial<sample_size=20000>(logits)
    kept = Dropout(x, ratio, training)
}"""
FEED = {"x": np.full(20000, 0.3, np.float32)}


@pytest.fixture(scope="module")
def session():
    return intarsia.load(bytes(intarsia.compile(model_of(DRAWS))))


def test_distributions(session):
    got = session.run(FEED)
    assert stats.kstest(got["n"], stats.norm(3, 2).cdf).pvalue > 0.001
    assert stats.kstest(got["u"].ravel(), stats.uniform(-1, 5).cdf).pvalue > 0.001
    assert abs(np.corrcoef(got["n"], got["m"])[0, 1]) < 0.03
    assert abs(np.corrcoef(got["n"][1:], got["n"][:-1])[0, 1]) < 0.03
    assert got["coin"].mean() == pytest.approx(0.3, abs=0.015)
    assert np.bincount(got["pick"][0]) / 20000 == pytest.approx([0.25, 0, 0.75], abs=0.015)
    assert np.unique(got["kept"]) == pytest.approx([0, 0.375])
    assert got["kept"].mean() == pytest.approx(0.3, abs=0.005)


def test_each_run_draws_anew_and_a_reset_replays(session):
    session.reset()
    first, second = session.run(FEED)["n"].copy(), session.run(FEED)["n"].copy()
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    session.reset()
    np.testing.assert_array_equal(session.run(FEED)["n"], first)


def test_the_seed_changes_all_but_nodes_with_their_own():
    one, other = (
        evaluator.evaluate(intarsia.compile(model_of(DRAWS), seed=seed, emit="import").module.ops.first, FEED)
        for seed in (0, 1)
    )
    assert not (one["u"] == other["u"]).any()
    np.testing.assert_array_equal(one["m"], other["m"])


def test_each_iteration_of_a_loop_draws_anew():
    model = model_of("""(bool go) => (float[] rows) <int64 n = {50}, bool yes = {1}> {
        rows = Loop(n, yes) <body = body (int64 i, bool c) => (bool d, float[4] row) {
            d = Identity(c)
            row = If(go) <
                then_branch = a () => (float[4] r) { r = RandomUniform<shape=[4]>() },
                else_branch = b () => (float[4] s) { s = RandomNormal<shape=[4]>() }>
        }>
    }""")
    graph = imported(model)
    assert "loop" in {op.kind for op in graph.walk()}
    assert np.unique(evaluator.evaluate(graph, {"go": np.array(True)})["rows"]).size == 200


def test_a_draw_that_nothing_reads_leaves_no_state():
    assert imported(model_of("(float[2] x) => (float[] y) { n = RandomNormalLike(x)  y = Neg(x) }")).states == 0


def test_tflite(tmp_path):
    net = Net()
    for kind in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
        net.op(kind, [[5000]], "float32", "Random", seed=3, seed2=4)
    logits = net.input("float32", values=np.log([[1, 6, 3]]))
    net.op("MULTINOMIAL", [logits, np.array(5000, np.int32)], "int64", "Random", seed=3, seed2=4)
    got = evaluator.evaluate(importers.load(net.save(tmp_path)).ops.first, net.feed)
    for name, want in net.expected()[0].items():
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
        assert stats.ks_2samp(got[name].ravel(), want.ravel()).pvalue > 1e-4, name


@pytest.mark.filterwarnings("ignore")
def test_pytorch():
    torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")

    class Draws(torch.nn.Module):
        def forward(self, x):
            weights = torch.tensor([1.0, 0.0, 3.0]).expand(len(x), 3)
            return (
                *(torch.rand(len(x)), torch.rand_like(x), torch.empty_like(x).uniform_(-2, 5), torch.randn(len(x))),
                *(torch.randn_like(x), torch.normal(x, 3.0), torch.empty_like(x).normal_(1, 2), torch.bernoulli(x)),
                *(torch.randint(7, x.shape), torch.randint(-3, 2, x.shape), torch.empty_like(x).exponential_(4)),
                *(torch.randperm(len(x)), torch.multinomial(weights, 1), torch.multinomial(weights, 2)[:, 1]),
                torch.empty_like(x).bernoulli_(0.8),
            )

    torch.manual_seed(0)
    x = torch.full((5000,), 0.3)
    got = evaluator.evaluate(imported(torch.export.export(Draws(), (x,))), {"x": x.numpy()})
    for (name, drawn), want in zip(got.items(), Draws()(x), strict=True):
        assert (drawn.shape, drawn.dtype) == (want.shape, want.numpy().dtype)
        assert stats.ks_2samp(drawn.ravel(), want.ravel()).pvalue > 1e-4, name
