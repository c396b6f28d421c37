"""Exported PyTorch programs, against eager PyTorch."""

import contextlib
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from kit.onnx_models import imported

import intarsia
from intarsia.dialects import evaluator

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_matches(results, module, *inputs):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*(x.clone() for x in inputs)))
    for (name, got), want in zip(results.items(), expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-4, atol=2e-5, strict=True, err_msg=name)


def check(module, x, decompose=False):
    program = torch.export.export(module.eval(), (x.clone(),))
    graph = imported(program.run_decompositions() if decompose else program)
    assert_matches(evaluator.evaluate(graph, {graph.inputs[0]: x.numpy()}), module, x)


def arithmetic(x):
    n, unit = (x * 4).to(torch.int32), x.sigmoid()
    return (
        *(torch.add(x, x[0], alpha=10), torch.sub(x, 2, alpha=3), torch.rsub(x, 1, alpha=2), n / 3, n * 0.5, 2**x),
        *(torch.div(n, -3, rounding_mode="floor"), torch.div(x, 0.3, rounding_mode="trunc"), n % -3, x.fmod(0.7)),
        *(x // 0.3, n > 1.5, n.long() == n, (x > 0) & (n != 1), (x > 0) + (x < -1), ~(x <= 0), n << 2, n.sin()),
        *(x.half() * 3.3, x.double() + n, torch.where(x > 0, 1, x), x.masked_fill(x < 0, -torch.inf), x.round()),
        *(x.clamp(min=x[0]), x.clamp(-0.5, 0.2), torch.atan2(x, x.flip(0)), torch.addcmul(x, x, unit, value=2)),
        *(unit.log2(), unit.log1p(), unit.rsqrt(), unit.acos(), x.asinh(), x.expm1(), x.log().nan_to_num(), x.ceil()),
        *(F.gelu(x, approximate="tanh"), F.silu(x), F.hardswish(x), F.hardsigmoid(x), F.relu6(x * 9), F.elu(x, 0.3)),
        *(F.softplus(x, 2, 1), F.logsigmoid(x), F.glu(x, 1), F.mish(x), F.selu(x), F.threshold(x, 0.1, 7)),
        *(F.leaky_relu(x, 0.2), F.prelu(x, x[0, :, 0]), torch.lerp(x, unit, 0.3), torch.maximum(n, x)),
    )


def movement(x):
    return (
        *(x.permute(2, 0, 1).reshape(-1, 2), x.mT, x.movedim((0, 1), (2, 0)), x.flatten(1).t().unflatten(0, (-1, 2))),
        *(x[:, 1:-1:2, None, -1], x.narrow(2, -3, 2), *x.split(3, 2), *x.chunk(3, 1), *x.unbind(0), x[:1].squeeze()),
        *(x[:1].expand(2, 3, -1, -1), x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1), x.roll((1, -2), (1, 2))),
        *(torch.cat([x, x.long()], 1), torch.stack([x, -x], -1), F.pad(x, (1, -2, 0, 3), value=2), x.tril(1)),
        *(F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")),
        *(x.unfold(2, 3, 2), x.diagonal(1, 1, 2), x.diff(dim=1), *torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy")),
        *(F.pixel_shuffle(x.transpose(0, 1), 2), F.unfold(x[None], 2, 2, 1), F.fold(x, (3, 6), 2, stride=(2, 1))),
        *(torch.arange(1, 2, 0.3), torch.arange(5, -4, -3), x.new_ones(2), torch.full_like(x, 3), torch.eye(2, 3)),
    )


def indexing(x):
    i, j = torch.tensor([[1], [0]]), torch.tensor([0, -1, 2])
    order = x.argsort(1, descending=True)
    return (
        *(
            x[i, :, j],
            x[:, j, j],
            x[:, :, j],
            x.gather(1, order[:, :2]),
            x.scatter(1, order[:, :1], 5.0),
            *x.topk(2, 1),
        ),
        *(
            x.scatter_add(1, order[:, :2] // 2, x),
            x.index_put((i, j), x[0, 0]),
            x.index_add(1, j.abs(), x[:, :3], alpha=2),
        ),
        *(x[x > 0.5], (x > 1).nonzero(), x.masked_select(x[0] < 0), F.one_hot(order, 5), F.embedding(order, x[0])),
    )


def reductions(x):
    return (
        *(x.sum((0, -1), keepdim=True), (x > 0).sum(), x.mean(1, dtype=torch.float64), x.prod(1), x.amax((1, 2))),
        *(*x.max(1), x.min(), x.argmax(), x.argmin(-1, keepdim=True), (x > 2).any(1), (x > -2).all(), x.cumsum(1)),
        *(
            x.var(1),
            x.std((1, 2), correction=0),
            x.var(unbiased=False),
            x.logsumexp(1),
            x.norm(dim=1),
            F.normalize(x, 1),
        ),
        *(x.softmax(0), x.log_softmax(1), torch.einsum("abc,dbe->adce", x, x), x @ x[0, 0], x.mT.bmm(x)),
        torch.addmm(x[0, 0], x[0].T, x[1], beta=0.5, alpha=3),
    )


def writes(x):
    y = x * 2
    row, flat, copy = y[0], y.view(-1), y.transpose(1, 2).reshape(-1)
    y[:, 1:3, ::2] = 7
    y.permute(2, 0, 1)[1].mul_(x[:, :, 0])
    with torch.no_grad():
        row.relu_()
    flat[-1] += 1
    copy.add_(100)
    y[y < -1] = 0.5
    y.chunk(2, 1)[1].float().contiguous().sub_(3)
    y[:, torch.tensor([0, 2])] *= 2
    mask = x > 0
    seen = mask[0]
    mask &= x < 1
    return y, row, flat, copy, seen, x.add_(1)


def attention(x):
    q, blind = x.reshape(1, 2, 4, 5), (torch.arange(4)[:, None] > 0) & (x[0, :, :4] > -1)
    return (
        F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(q, q[:, :1], q[:, 1:], blind, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, x[0, :, :4]),
    )


def resizing(x):
    x = x[None]
    return (
        *(
            F.interpolate(x, scale_factor=1.7, mode=mode)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
        ),
        *(F.interpolate(x, (7, 3), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")),
        *(F.interpolate(x, (3, 2), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")),
        F.grid_sample(x, x[..., :2], padding_mode="reflection", align_corners=False),
        *(F.adaptive_avg_pool2d(x, (2, 3)), F.adaptive_max_pool2d(x[0], (3, 1)), F.avg_pool1d(x[0], 2)),
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        *(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3)),
    )


def control(x):
    chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
    return chosen, *torch.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, x * x), (torch.tensor(0), x))


@pytest.mark.parametrize("function", [arithmetic, movement, indexing, reductions, writes, attention, resizing, control])
def test_functions(function):
    check(Lambda(function), noise(2, 4, 5))


def with_statistics(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    nn.init.normal_(norm.weight)
    return norm


@pytest.mark.parametrize("decompose", [False, True])
def test_a_channels_last_network(decompose):
    torch.manual_seed(0)
    layers = (
        *(nn.Conv2d(3, 8, 3, 2, 1), with_statistics(nn.BatchNorm2d(8)), nn.ReLU(inplace=True), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(8, 8, (2, 4), padding="same", dilation=(1, 2), groups=4), nn.GroupNorm(2, 8), nn.Dropout2d()),
        *(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2), nn.InstanceNorm2d(4), nn.LayerNorm((8, 8)), nn.RMSNorm(8)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    )
    last = {"memory_format": torch.channels_last}
    check(nn.Sequential(*layers).to(**last), noise(2, 3, 9, 10).to(**last), decompose)


def test_sequence_layers():
    torch.manual_seed(0)
    layers = (
        nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=3),
        nn.GRU(4, 3),
        nn.RNN(4, 3, nonlinearity="relu", bias=False),
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    )
    module = Lambda(lambda x, cell, *layers: (cell(x[0]), [layer(x) for layer in layers]), nn.LSTMCell(4, 3), *layers)
    check(module, noise(2, 6, 4))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, x = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU()), noise(1, 3, 8, 8)
    torch.export.save(torch.export.export(module, (x,)), path := tmp_path_factory.mktemp("torch") / "model.pt2")
    return path, module, x


def test_a_file_compiles_without_torch_or_pickle(saved):
    path, module, x = saved
    script = """
import sys
sys.modules["torch"] = None
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
import intarsia
intarsia.compile(sys.argv[1]).save(sys.argv[2])
"""
    home = intarsia.__path__[0].removesuffix("intarsia")
    subprocess.run([sys.executable, "-c", script, path, path.with_suffix(".inta")], check=True, cwd=home)
    assert_matches(intarsia.load(path.with_suffix(".inta")).run({"input": x.numpy()}), module, x)


def test_a_mutated_file_is_imported_or_refused(saved, tmp_path):
    with zipfile.ZipFile(saved[0]) as original:
        entries = {name: original.read(name) for name in original.namelist()}
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        name = rng.choice([name for name in entries if name.endswith(".json")])
        mutant = bytearray(entries[name])
        place = rng.choice([index for index, byte in enumerate(mutant) if chr(byte).isalnum()])
        mutant[place] = rng.choice(b"0129" if chr(mutant[place]).isdigit() else b"aeit")
        with zipfile.ZipFile(path := tmp_path / "mutant.pt2", "w") as archive:
            for key, contents in (entries | {name: mutant}).items():
                archive.writestr(key, contents)
        with contextlib.suppress(intarsia.Error):
            imported(path)
            accepted += 1
    assert 20 < accepted < 280
    path.write_bytes(saved[0].read_bytes()[:-100])
    with pytest.raises(intarsia.Error, match="cut short"):
        imported(path)


def test_a_dynamic_export_is_right_at_every_length():
    def function(x):
        n = x.shape[1]
        return {"flat": (x + torch.arange(n)[:, None]).reshape(n * 2, -1), "parts": [x[:, : (n + 1) // 2] / n]}

    length = {"x": {1: torch.export.Dim.DYNAMIC(max=16)}}
    program = torch.export.export(module := Lambda(function), (noise(1, 6, 4),), dynamic_shapes=length)
    session = intarsia.load(bytes(intarsia.compile(program, shapes={"x": "1,n,4"}, dims={"n": "3..16"})))
    for x in (noise(1, 3, 4), noise(1, 16, 4)):
        assert_matches(results := session.run({"x": x.numpy()}), module, x)
    assert list(results) == ["flat", "parts.0"]
    with pytest.raises(intarsia.Error, match=r"was exported for sizes \d\.\.16"):
        imported(program, shapes={"x": (1, 17, 4)})


def test_sizes_that_only_the_run_works_out():
    def function(x):
        counts = (2 * x[0, 0].abs()).long()
        return F.interpolate(x, scale_factor=0.7), x.repeat_interleave(counts, 2)

    length = {"x": {2: torch.export.Dim.AUTO}}
    program = torch.export.export(module := Lambda(function), (noise(1, 2, 20),), dynamic_shapes=length)
    graph = imported(program, shapes={"x": "1,2,n"}, dims={"n": "3..200", "unbounded": 300})
    for x in (noise(1, 2, n) for n in (3, 89, 90, 170)):  # In doubles, 90 × 0.7 is just under 63.
        assert_matches(evaluator.evaluate(graph, {"x": x.numpy()}), module, x)
    with pytest.raises(intarsia.Error, match="needs more than its room of 300 entries"):
        evaluator.evaluate(graph, {"x": np.ones((1, 2, 151), "float32")})


@pytest.mark.parametrize("decompose", [False, True])
def test_a_buffer_that_changes_is_state(decompose):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.tensor([1.0, 2.0]))

        def forward(self, x):
            return self.total.add_(x) * 2

    program = torch.export.export(Total(), (x := noise(2),))
    session, eager = (
        intarsia.load(bytes(intarsia.compile(program.run_decompositions() if decompose else program))),
        Total(),
    )
    for _ in range(3):
        assert_matches(session.run({"x": x.numpy()}), eager, x)
    session.reset()
    assert_matches(session.run({"x": x.numpy()}), Total(), x)


def test_errors_name_the_module_and_the_line():
    x = (noise(4, 4),)
    with pytest.raises(intarsia.Error, match=r"'layers.0/dropout' \(aten.dropout, .*test_torch.py:\d+\).*eval"):
        imported(torch.export.export(Lambda(lambda x, drop: drop(x), nn.Dropout()), x))
    with pytest.raises(intarsia.Error, match=r"(?s)2 operators.*aten.digamma.*test_torch.py:\d+.*aten.linalg_inv"):
        imported(torch.export.export(Lambda(lambda x: x.digamma() + torch.linalg.inv(x)), x))


def test_a_graph_is_refused_at_sizes_that_export_ruled_out():
    module = Lambda(lambda x: x + 1 if x.shape[0] % 3 else x - 1)
    program = torch.export.export(module, (noise(6),), dynamic_shapes={"x": {0: torch.export.Dim.AUTO}})
    assert_matches(evaluator.evaluate(imported(program, shapes={"x": (9,)}), {"x": noise(9).numpy()}), module, noise(9))
    with pytest.raises(intarsia.Error, match=r"on the condition .* % 3.* fails when x_axis0 is 7"):
        imported(program, shapes={"x": (7,)})
    graph = imported(program, shapes={"x": "n"}, dims={"n": "4..13"})
    assert_matches(evaluator.evaluate(graph, {"x": noise(9).numpy()}), module, noise(9))
    with pytest.raises(intarsia.Error, match="n must be a multiple of 3"):
        evaluator.evaluate(graph, {"x": noise(7).numpy()})
