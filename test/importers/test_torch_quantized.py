"""PyTorch's quantized exports give eager PyTorch's answers, on integer kernels."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from kit.needs import needs_module
from kit.onnx_models import imported

import intarsia
from intarsia.dialects import evaluator, nn
from intarsia.dialects.base import tensor
from intarsia.importers.refusals import Unsupported
from intarsia.importers.torch import subclasses

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
ao = pytest.importorskip("torchao.quantization", reason="needs torchao: `make .venv/test-torch.done`")
layers = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")


class Network(layers.Module):
    def __init__(self):
        super().__init__()
        self.stem = layers.Sequential(layers.Conv2d(3, 8, 3, padding=1), layers.BatchNorm2d(8), layers.ReLU())
        self.block = layers.Sequential(
            layers.Conv2d(8, 8, 3, padding=1, groups=8), layers.ReLU6(), layers.Conv2d(8, 8, 1)
        )
        self.head = layers.Sequential(
            layers.MaxPool2d(2), layers.AdaptiveAvgPool2d(1), layers.Flatten(), layers.Linear(8, 5)
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


def pt2e(module, x, **config):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
    prepared = prepare_pt2e(torch.export.export(module.eval(), (x,)).module(), quantizer)
    prepared(x)
    converted = convert_pt2e(prepared)
    return torch.export.export(converted, (x,)), converted(x).detach().numpy()


def products(program):
    """Lists the element type that each layer reads, once the model is optimized."""
    module = intarsia.compile(program, emit="optimize").module
    return [tensor(op.x).dtype.name for op in module.walk() if isinstance(op, nn.Conv | nn.MatMul)]


def run(program, x, **options):
    session = intarsia.load(bytes(intarsia.compile(program, **options)))
    (y,) = session.run({session.inputs[0].name: x.numpy()}).values()
    return y


@pytest.fixture(scope="module")
def static():
    torch.manual_seed(0)
    x = torch.randn(1, 3, 16, 16)
    return *pt2e(Network(), x, is_per_channel=True), x


@pytest.mark.parametrize("decompose", [False, True])
def test_a_static_model_is_wholly_integer(static, decompose):
    program, want, x = static
    program = program.run_decompositions() if decompose else program
    assert products(program) == ["int8"] * 4
    step = [node.args[1] for node in program.graph.nodes if "dequantize_per_tensor" in str(node.target)][-1]
    np.testing.assert_allclose(run(program, x), want, rtol=0, atol=1.01 * step)


@needs_module("ethosu", "ethos-u-vela")
def test_a_static_model_reaches_the_npu(static):
    report = intarsia.compile(static[0], backends=["npu", "cpu"], partitioner="priority").report()
    assert sum(region["macs"] for region in report["regions"] if region["backend"] == "npu") == report["macs"]


def mlp():
    torch.manual_seed(0)
    return layers.Sequential(layers.Linear(32, 64), layers.GELU(), layers.Linear(64, 8)).eval(), torch.randn(2, 3, 32)


@pytest.mark.parametrize("decompose", [False, True])
def test_a_dynamic_model_multiplies_integers(decompose):
    module, x = mlp()
    program, want = pt2e(module, x, is_per_channel=True, is_dynamic=True)
    program = program.run_decompositions() if decompose else program
    assert products(program) == ["int8"] * 2
    np.testing.assert_allclose(run(program, x), want, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "is_integer"),
    [
        (ao.Int8WeightOnlyConfig(), False),
        (ao.Int8DynamicActivationInt8WeightConfig(), True),
        (ao.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int8, weight_granularity=ao.PerAxis(0)), True),
        (ao.IntxWeightOnlyConfig(granularity=ao.PerGroup(16), mapping_type=ao.MappingType.ASYMMETRIC), False),
    ],
    ids=lambda item: type(item).__name__,
)
def test_torchao(config, is_integer):
    module, x = mlp()
    ao.quantize_(module, config)
    program = torch.export.export(module, (x,))
    assert not is_integer or products(program) == ["int8"] * 2
    np.testing.assert_allclose(run(program, x), module(x).detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
def test_torchao_int4_stays_packed(mapping):
    module, ids = layers.Sequential(layers.Embedding(40, 64), layers.Linear(64, 48)), torch.tensor([[3, 39, 0]])
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType[mapping])
    ao.quantize_(module, config, lambda layer, _: hasattr(layer, "weight"))
    program = torch.export.export(module, (ids,))
    optimized = intarsia.compile(program, emit="optimize").module
    packed = [(op.kind, op.bits, op.tensor.shape) for op in optimized.walk() if isinstance(op, nn.Packed)]
    assert packed == [("packed_gather", 4, (1, 3, 64)), ("packed_matmul", 4, (1, 3, 48))]
    np.testing.assert_allclose(run(program, ids), module(ids).detach().numpy(), atol=1e-5)


def test_a_pickled_weight_runs_nothing(tmp_path):
    class Hostile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with zipfile.ZipFile(saved := io.BytesIO(), "w") as zipped:
        zipped.writestr("archive/data.pkl", pickle.dumps(Hostile()))
    with pytest.raises(Unsupported, match="never loaded"):
        subclasses.parts_of(np.frombuffer(saved.getvalue(), np.uint8))
    assert not (tmp_path / "made").exists()


def test_each_operator():
    import torch.ao.quantization.fx._decomposed

    qd, int8 = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
    scales, zeros, on = torch.tensor([0.02, 0.01, 0.3, 0.05]), torch.tensor([3, -5, 0, 9]), torch.tensor([1])

    observed = (torch.tensor([0]), on, -70 * scales, 40 * scales.flip(0))

    class Operators(layers.Module):
        def forward(self, x):
            token, group = qd.choose_qparams_per_token_asymmetric(x, torch.int8), (x[:, :2].abs() / 50, x[:, :2] * 0)
            whole = qd.choose_qparams_symmetric.tensor(x, -127, 127, 1e-5, torch.int8)
            stored = (torch.ones(4), torch.zeros(4).int(), 0.01, -128, 127, 0, True)
            return (
                *(*token, *whole, *qd.choose_qparams_per_token(x, torch.int8)),
                qd.dequantize_per_token(qd.quantize_per_token(x, *token, *int8), *token, *int8, torch.float32),
                qd.quantize_per_tensor(x, 0.013, 60, 0, 127, torch.uint8),
                qd.quantize_per_channel(x.T, scales, zeros, 1, -8, 7, torch.int8),
                qd.dequantize_per_channel_group(
                    qd.quantize_per_channel_group(x, *group, *int8, 4), *group, *int8, 4, x.dtype
                ),
                torch.fake_quantize_per_tensor_affine(x, 0.013, 100, 0, 255),
                torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0].int(), -(2**15), 2**15 - 1),
                torch.fake_quantize_per_channel_affine(x, scales, zeros.int(), 0, -100, 100),
                *(
                    torch.fused_moving_avg_obs_fake_quant(x, *observed, *stored, is_symmetric)
                    for is_symmetric in (False, True)
                ),
            )

    x = torch.randn((4, 8), generator=torch.Generator().manual_seed(0))
    got = evaluator.evaluate(imported(torch.export.export(Operators(), (x,))), {"x": x.numpy()})
    for (name, y), want in zip(got.items(), Operators()(x), strict=True):
        assert y.shape == want.shape
        np.testing.assert_allclose(y, want.numpy(), rtol=1e-6, err_msg=name)
