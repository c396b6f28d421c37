"""The user's own operators and partitioners."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from kit import plugins
from kit.commands import invoke, succeed
from kit.devices import Toy, ToyDriver, board, device
from kit.needs import needs_module, needs_program
from kit.onnx_models import feed_for, model_of, oracle
from kit.targets import Firmware
from kit.tflite_files import Net

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import I32
from intarsia.passes.backend import Reason

X = np.random.default_rng(0).normal(0, 3, (3, 5)).astype(np.float32)
SOFTCLIP = X / (1 + np.abs(X) / 2.5)
KERNEL = """static void softclip(const float *x, float *y, long count, float limit) {
  for (long i = 0; i < count; i++) y[i] = x[i] / (1 + (x[i] < 0 ? -x[i] : x[i]) / limit);
}"""


def decomposed(name):
    return intarsia.Operator(name, decompose=lambda b, x, limit: b.div(x, b.add(b.div(b.apply(nn.Abs, x), limit), 1)))


def in_c(name):
    return intarsia.Operator(name, shapes=lambda x, limit: x, kernel=KERNEL, arguments=lambda x, limit: (x.size, limit))


def onnx_softclip(rows=3):
    return model_of(f"(float[{rows}, 5] x) => (float[{rows}, 5] y) {{ y = local.softclip<limit = 2.5>(x) }}")


def answer(artifact, feed=None, **options):
    return list(intarsia.load(bytes(artifact), **options).run(feed or {"x": X}).values())


def test_the_error_for_an_unknown_operator_says_how_to_define_it():
    with pytest.raises(intarsia.Error, match=r"(?s)local\.softclip.*--operators.*docs/custom\.md"):
        intarsia.compile(onnx_softclip())


@pytest.mark.parametrize("define", [decomposed, in_c])
def test_an_onnx_operator_with_sizes_that_vary_survives_emitted_ir(define, tmp_path):
    ir = intarsia.compile(
        onnx_softclip("n"), dims={"n": range(1, 9)}, operators=define("local.softclip"), emit="optimize"
    )
    ir.save(tmp_path / "model.mlir")
    np.testing.assert_allclose(answer(intarsia.compile(tmp_path / "model.mlir"))[0], SOFTCLIP, rtol=1e-6)


def test_a_tflite_operator_gets_its_options_from_a_file_of_definitions(tmp_path):
    net = Net()
    net.op("softclip", [net.input("float32", values=X)], custom=flexbuffers.Dumps({"limit": 2.5}), shape=X.shape)
    (definitions := tmp_path / "ops.py").write_text(
        f"\ufeffimport intarsia\r\nop = intarsia.Operator('softclip', shapes=lambda x, limit: x, kernel={KERNEL!r}, "
        "arguments=lambda x, limit: (x.size, limit))\r\n",
        "utf-8",
    )
    succeed("compile", net.save(tmp_path), "--operators", definitions, "-o", tmp_path / "a.inta")
    np.testing.assert_allclose(answer((tmp_path / "a.inta").read_bytes(), net.feed)[0], SOFTCLIP, rtol=1e-6)
    definitions.write_text("import intarsia\n")
    assert "defines no operator" in invoke("compile", net.save(tmp_path), "--operators", definitions).output


@needs_module("torch", "torch")
def test_a_pytorch_operator():
    import torch

    @torch.library.custom_op("my::softclip", mutates_args=())
    def softclip(x: torch.Tensor, limit: float) -> torch.Tensor:
        return x / (1 + x.abs() / limit)

    softclip.register_fake(lambda x, limit: torch.empty_like(x))

    class Model(torch.nn.Module):
        def forward(self, x):
            return softclip(x * 2, 2.5).sum(1)

    program = torch.export.export(Model(), (torch.from_numpy(X),))
    for define in (decomposed, in_c):
        got = answer(intarsia.compile(program, operators=[define("my.softclip")]))[0]
        np.testing.assert_allclose(got, Model()(torch.from_numpy(X)).numpy(), atol=1e-5)


def test_a_kernel_with_two_results_and_a_constant_input():
    model = model_of("(float[3, 5] x) => (float[3, 5] y, int32[1] n) { y, n = local.over(x, floor) }", floor=X[0, :1])
    kernel = """static void over(const float *x, const float *floor, float *y, int32_t *count, int size) {
      *count = 0;
      for (int i = 0; i < size; i++) *count += x[i] > *floor, y[i] = x[i] - *floor;
    }"""
    over = intarsia.Operator(
        "local.over", shapes=lambda x, f: (x, f.with_dtype(I32)), kernel=kernel, arguments=lambda x, f: [x.size]
    )
    y, count = answer(intarsia.compile(model, operators=over))
    assert (y.tolist(), count.tolist()) == ((X - X[0, 0]).tolist(), [(X[0, 0] < X).sum()])


def mapping(name, source):
    return intarsia.Operator(name, shapes=lambda x: x, kernel=source, arguments=lambda x: [x.size])


def loop(name, element):
    return f"static void {name}(const float *x, float *y, long n) {{ while (n--) y[n] = {element}; }}\n"


def test_kernels_may_share_a_source_or_reuse_each_others_names():
    model = model_of("(float[3, 5] x) => (float[3, 5] y) { a = local.f(x) b = local.g(a) y = other.f(b) }")
    model.opset_import.append(onnx.helper.make_opsetid("other", 1))
    helper = "static inline __attribute__((always_inline)) float step(float x) {{ return {}; }}\n".format
    both = "/* static, as inta_tanh_f32() is */" + helper("x + 1") + loop("f", "step(x[n])") + loop("g", "x[n] / 4")
    other = helper("inta_tanh_f32(x)") + loop("f", "step(x[n])")
    operators = [mapping("local.f", both), mapping("local.g", both), mapping("other.f", other)]
    np.testing.assert_allclose(answer(intarsia.compile(model, operators=operators))[0], np.tanh((X + 1) / 4), atol=1e-6)


def test_a_model_with_a_kernel_is_quantized_and_verified(tmp_path):
    graph = (
        "(float[n, 5] x) => (float[n, 5] y) { a = MatMul(x, w) b = local.softclip<limit = 2.5>(a) y = MatMul(b, w) }"
    )
    onnx.save(model_of(graph, w=np.eye(5, dtype=np.float32)), path := tmp_path / "model.onnx")
    options = {"operators": in_c("local.softclip"), "dims": {"n": range(1, 4)}}
    artifact = intarsia.compile(path, quantize="int8", calibration=[X], **options)
    assert [op["op"] for op in artifact.report()["ops"]].count("rescale") >= 1
    np.testing.assert_allclose(answer(artifact)[0], SOFTCLIP, atol=0.05)
    (definitions := tmp_path / "ops.py").write_text(
        f"import intarsia\nop = intarsia.Operator('local.softclip', shapes=lambda x, limit: x, kernel={KERNEL!r}, "
        "arguments=lambda x, limit: (x.size, limit))"
    )
    assert "agrees" in succeed("verify", path, "--operators", definitions, "--dim", "n=3")


@needs_program("qemu-system-arm", "qemu-system-arm")
@needs_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
def test_a_kernel_runs_in_firmware(tmp_path):
    options = {"operators": in_c("local.softclip"), "target": "thumb", "cpu": "cortex-m4"}
    (got,) = Firmware(onnx_softclip(), [X], [SOFTCLIP], tmp_path, **options).on_cortex_m("cortex-m4")
    np.testing.assert_allclose(got, SOFTCLIP, rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (intarsia.Operator("local.softclip", shapes=lambda x: x), "Your definition.*node 'y'.*limit"),
        (intarsia.Operator("local.softclip", decompose=lambda b, x, limit: 3), "should give a .* for each result"),
        (intarsia.Operator("local.softclip", shapes=lambda x, limit: x), "No backend in use takes local.softclip"),
        (intarsia.Operator("local.softclip", shapes=lambda x, limit: x, kernel="static oops"), "oops"),
    ],
)
def test_a_wrong_definition_is_named(operator, message):
    with pytest.raises(intarsia.Error, match=message):
        intarsia.compile(onnx_softclip(), operators=operator)


@dataclass(frozen=True, kw_only=True)
class Specialist(Toy):
    """Takes only whole operators, and has its own way to compute one that the CPU lacks."""

    def decline(self, op):
        return None if isinstance(op, nn.Custom | nn.Composite) else Reason("unsupported", "it is no whole operator")

    def lower(self, region):
        for op in [op for op in region.block.ops if isinstance(op, nn.Custom)]:
            (value,) = decomposed("").build(nn.Builder.before(op), op.inputs, dict(op.settings))
            op.value.replace_all_uses_with(value)
            region.block.erase_op(op)
        super().lower(region)


def test_an_operator_can_be_left_to_a_backend():
    operator = intarsia.Operator("local.softclip", shapes=lambda x, limit: x)
    artifact = intarsia.compile(onnx_softclip(), operators=operator, backends=[Specialist(), "cpu"])
    np.testing.assert_allclose(answer(artifact, drivers=[ToyDriver()])[0], SOFTCLIP, rtol=1e-6)
    with pytest.raises(intarsia.Error, match="cannot run region"):
        answer(artifact)


def layers():
    graph = """(float[1, 16, 24, 24] x) => (float[1, 16, 24, 24] y) {
        [wide] a = Conv<pads = [1, 1, 1, 1]>(x, w)
        [odd] b = Mish(a)
        [narrow] c = Conv(b, v)
        [sum] y = Add(c, a)
    }"""
    return model_of(graph, w=(16, 16, 3, 3), v=(16, 16, 1, 1))


def placed(artifact):
    return {(op["name"], op["backend"]) for op in artifact.report()["ops"] if op["op"] != "transpose"}


def assert_right(artifact, **options):
    feed = feed_for(layers())
    np.testing.assert_allclose(answer(artifact, feed, **options)[0], oracle(layers(), feed)["y"], atol=1e-3)


def with_toy(partitioner, toy=None):
    return intarsia.compile(
        layers(), backends=[toy or Toy(), "cpu"], system=board(toy=device()), partitioner=partitioner
    )


def test_tags_that_would_make_a_cycle_give_two_regions():
    def around_odd(ops):
        assert all(op.costs_us.keys() == {"toy", "cpu", "portable"} for op in ops)
        return {op: "toy" for op in ops if op.name != "odd"}

    artifact = with_toy(around_odd)
    assert placed(artifact) == {("wide", "toy"), ("odd", "cpu"), ("narrow", "toy"), ("sum", "toy")}
    assert [region["backend"] for region in artifact.report()["regions"]] == ["toy", "cpu", "toy"]
    assert {entry["reason"] for entry in artifact.report()["declined"]} == {
        "the partitioner around_odd did not tag it for toy"
    }
    assert_right(artifact, drivers=[ToyDriver()], fallback=False)


@pytest.mark.parametrize(
    ("partitioner", "message"),
    [
        (lambda ops: dict.fromkeys(ops, "toy"), "tagged conv 'wide' for toy, but it has no conv"),
        (lambda ops: dict.fromkeys(ops, "toyy"), "Did you mean 'toy'"),
        (lambda ops: {"wide": "toy"}, "must return a dict"),
        (lambda ops: {op: ["toy"] for op in ops}, "must return a dict"),
        ("costs", "Did you mean 'cost'"),
    ],
)
def test_wrong_tags_are_refused(partitioner, message):
    with pytest.raises(intarsia.Error, match=message):
        with_toy(partitioner, Toy(lacks="conv"))


@pytest.mark.parametrize("backend", ["toy", None])
def test_an_operator_that_is_kept_whole_runs_on_the_device_and_on_the_cpu(backend):
    def whole_ones(ops):
        (mish,) = (op for op in ops if "toy" in op.costs_us)
        assert (mish.kind, mish.op.operator) == ("composite", "Mish")
        return {mish: backend}

    whole_ones.keep_whole = ["Mish"]
    artifact = with_toy(whole_ones, Specialist())
    assert ("odd", backend or "cpu") in placed(artifact)
    assert_right(artifact, drivers=[ToyDriver()], fallback=False)
    assert_right(artifact)  # With no driver, the fallback runs its body.


def test_the_example_partitioner_is_found_by_its_entry_point(tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples/partitioner/heavy_layers.py"
    points = {"intarsia.partitioners": {"heavy": "heavy_layers:heavy_layers"}}
    plugins.install(tmp_path, monkeypatch, points, heavy_layers=example.read_text())
    onnx.save(layers(), tmp_path / "model.onnx")
    succeed("compile", tmp_path / "model.onnx", "--backends", "gpu,cpu", "--partitioner", "heavy", "-o", tmp_path / "a")
    assert "by heavy" in succeed("inspect", tmp_path / "a")
    monkeypatch.setattr("sys.argv", ["", tmp_path / "model.onnx", tmp_path / "b"])
    runpy.run_path(str(example), run_name="__main__")
    ops = intarsia.runtime.contents.Contents(tmp_path / "b").report()["ops"]
    assert [op["backend"] for op in ops if op["op"] == "conv"] == ["gpu", "cpu"]
