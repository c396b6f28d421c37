import numpy as np
import pytest
from kit.graphs import module_of, random_array

from intarsia.dialects import nn
from intarsia.dialects.base import ops, tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import BOOL, F32, I8, I32, U8, Payload, Quant, Tensor
from intarsia.passes.contract import QuantizationContract, conform

IMAGE = Tensor((1, 7, 7, 4), U8, Quant.of(0.1, 119))
OTHER = Quant.of(0.3, 5)
SIGNED = QuantizationContract(types=(I8, I32))


def every_kind_of_op(b, x):
    rng = np.random.default_rng(1)
    weight = b.constant(random_array(rng, (4, 3, 3, 4), U8), quant=Quant.of([0.1] * 4, [120, 128, 3, 255], 0))
    sums = b.emit(nn.Conv(x, weight, None, "nhwc", before=(1, 1), after=(1, 1)))
    y = b.emit(nn.Rescale(sums, IMAGE, (1 << 30,), (39,), "double"))
    floats = b.emit(nn.Dequantize(y, IMAGE.with_dtype(F32)))
    return [
        b.clamp(y, 30, 200),
        b.emit(nn.Pad(y, (0, 1, 0, 0), (0, 0, 1, 0), fill=119)),
        *(b.emit(nn.Pool(y, how, "nhwc", (2, 2), before=(1, 1), count_padding=True)) for how in ("max", "average")),
        *(b.emit(nn.Resize(y, "nhwc", (9, 14), mode, "half_pixel")) for mode in ("bilinear", "bilinear_q10")),
        b.emit(nn.Table(y, IMAGE.with_dtype(U8, OTHER), Payload(random_array(rng, 256, U8)))),
        b.emit(nn.Table(y, IMAGE.with_dtype(I32), Payload(random_array(rng, 256, I32)))),
        b.emit(nn.Quantize(floats, IMAGE.with_dtype(U8, OTHER))),
        b.select(b.less(x, y), b.apply(nn.Max, x, 140), y),
        b.reduce(b.concat([b.transpose(y, (0, 2, 1, 3)), x], 3), "min", [1]),
        b.emit(nn.ArgReduce(y, "max", 3)),
        b.cast(y, U8, OTHER),
        *(b.cast(b.cast(y, dtype), U8, OTHER) for dtype in (U8, I8, I32, F32, BOOL)),
        *(b.cast(y, dtype) for dtype in (U8, I8, I32, F32, BOOL)),
        b.cast(sums, U8, OTHER),
        b.cast(b.mul(floats, 40), U8, OTHER),
    ]


def violations(graph, contract):
    return [found for op in ops(graph.block)[:-1] if op.operands and (found := contract.violation(op))]


def test_uint8_becomes_int8_with_the_same_bits():
    (graph,) = (module := module_of(every_kind_of_op, x=IMAGE)).ops
    inputs = {"x": random_array(np.random.default_rng(0), IMAGE.shape, U8)}
    expected = evaluate(graph, inputs)
    assert "it is quantized to uint8, not to int8 or int32" in violations(graph, SIGNED)
    conform(module, [QuantizationContract(), SIGNED])
    module.verify()
    assert violations(graph, SIGNED) == []
    np.testing.assert_equal(evaluate(graph, inputs), expected)


@pytest.mark.parametrize("contracts", [[QuantizationContract()], [SIGNED, QuantizationContract(types=(U8,))]])
def test_nothing_is_converted_without_need_or_at_another_backends_cost(contracts):
    (graph,) = (module := module_of(lambda b, x: b.clamp(x, 3, 9), x=IMAGE)).ops
    conform(module, contracts)
    assert [op.kind for op in ops(graph.block)] == ["clamp", "yield"]


def test_one_scale_becomes_one_for_each_channel():
    module = module_of(lambda b, x: b.matmul(x, b.constant(np.ones((4, 2), U8), quant=OTHER)), x=IMAGE)
    (graph,), contract = module.ops, QuantizationContract(per_tensor_weights=False)
    assert violations(graph, contract) == ["its weights have one scale for all channels"]
    conform(module, [contract])
    assert violations(graph, contract) == []
    assert tensor(ops(graph.block)[-2].weight).quant == Quant.of([0.3, 0.3], 5, 1)
