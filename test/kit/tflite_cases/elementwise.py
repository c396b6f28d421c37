"""Arithmetic, functions, conversions and reductions."""

import itertools

import numpy as np
from kit.graphs import random_array
from kit.tflite_cases.table import BYTES, EVERY, FLOAT, SIGNED, case, fixed, sweep
from kit.tflite_files import ACTIVATION, Type


@case(*EVERY, "int32")
def arithmetic(net, dtype):
    small = np.arange(-128, 128) if dtype == "int32" else None
    x, y = (sweep(net, dtype) if small is None else net.input(dtype, values=small) for _ in range(2))
    y = net.op("RESHAPE", [y, [256, 1]], keep=False)
    for kind, reach in [("Add", 6), ("Sub", 6), ("Mul", 12)]:
        net.op(
            kind.upper(), [x, y], net.type(dtype, reach), kind, **({"potScaleInt16": False} if kind != "Mul" else {})
        )
    net.op("MUL", [x, x], net.type(dtype, 12), "Mul", fusedActivationFunction=ACTIVATION.RELU6)
    if dtype not in ("uint8", "int16"):
        net.op("SQUARED_DIFFERENCE", [x, y], net.type(dtype, 30))
    for kind in ("MAXIMUM", "MINIMUM"):
        net.op(kind, [x, net.input(x.type, (3, 1))])
    for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        net.op(kind, [x, y], "bool")


@case("float32", "int32")
def division(net, dtype):
    x, y = net.input(dtype, values=[[-7.5], [-6], [0], [5], [9.25]]), net.input(dtype, values=[-3, 2, 4])
    for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        net.op(kind, [x, y], None, "Div" if kind == "DIV" else None)
    net.op("POW", [x, net.input(dtype, values=[0, 2, 3])])
    net.op("ADD_N", [x, x, x])
    net.op("SIGN", [x])
    net.op("NEG", [x])


@case(*BYTES, "int16")
def quantized_division(net, dtype):
    x, of = sweep(net, dtype), net.type(dtype)
    steps = np.arange(1, 16)[:, None] * (1 if dtype in BYTES else 2000)  # LiteRT is undefined for far smaller quotients
    y = net.input(of, values=of.zero + np.concatenate([steps, -steps]))
    net.op("DIV", [x, y], net.type(dtype, 10), "Div")


@case("bool")
def logic(net, dtype):
    p, q, x, y = net.input(dtype, (4,)), net.input(dtype, (3, 1)), *(net.input("float32", (4, 2)) for _ in range(2))
    net.op("LOGICAL_AND", [p, q])
    net.op("LOGICAL_OR", [p, q])
    net.op("LOGICAL_NOT", [p])
    net.op("SELECT", [p, x, y], x.type)
    net.op("SELECT_V2", [net.input(dtype, (2,)), x, 1.5], x.type)
    net.op("WHERE", [net.input(dtype, (3, 4))], "int64")
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        net.op(kind, [net.input(dtype, (9, 2)), [1]], None, "Reducer")
    bits = net.input("int32", (5,))
    net.op("BITWISE_XOR", [bits, [1, -1, 77, 3, 0]])
    net.op("RIGHT_SHIFT", [bits, [0, 1, 7, 31, 16]])


@case(*EVERY)
def activations(net, dtype):
    x = sweep(net, dtype, 8)
    for kind in ["RELU", "RELU6", *["RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"] * (dtype != "int16")]:
        net.op(kind, [x], net.type(dtype, 5))
    for slope in (0.2, -0.5):
        net.op("LEAKY_RELU", [x], net.type(dtype, 8), "LeakyRelu", alpha=slope)
    net.op("LOGISTIC", [x], fixed(dtype, 1 / 256, -128))
    net.op("TANH", [x], fixed(dtype, 1 / 128, 0))
    for approximate in (False, True):
        net.op("GELU", [x], net.type(dtype, 8), "Gelu", approximate=approximate)
    if dtype != "int16":
        net.op("HARD_SWISH", [sweep(net, dtype, 1)], net.type(dtype, 1))
    net.op(
        "PRELU",
        [net.input(dtype, (2, 9, 9, 3)), net.input(net.type(dtype.replace("16", "8"), 1), (1, 1, 3))],
        net.type(dtype),
    )


@case(*SIGNED)
def functions(net, dtype):
    x, positive = sweep(net, dtype, 2), sweep(net, dtype, 9, positive=True)
    for kind in ["EXP", "ABS", *["ELU"] * (dtype != "int16")]:
        net.op(kind, [x], net.type(dtype, 7))
    for kind in ("LOG", "RSQRT", "SQRT"):
        net.op(kind, [positive], net.type(dtype, 3))


@case(*FLOAT)
def float_functions(net, dtype):
    x = net.input(dtype, values=np.arange(-12, 12).reshape(1, 2, 2, 6) / 4)
    for kind in ("SIN", "COS", "FLOOR", "CEIL", "ROUND", "SQUARE", "LOG_SOFTMAX", "ZEROS_LIKE"):
        net.op(kind, [x])
    net.op("ATAN2", [x, net.input(dtype, (1, 2, 2, 6))])
    net.op("FAKE_QUANT", [x], None, "FakeQuant", min=-1.1, max=2.3, numBits=8)
    net.op("BUCKETIZE", [x], "int32", "Bucketize", boundaries=[-1.0, 0.0, 0.6])
    for to in ("int32", "int64", "bool"):
        net.op("CAST", [x], to)
    net.op("DEQUANTIZE", [random_array(net.rng, (7,), "float16")], dtype)


@case(*EVERY)
def normalizations(net, dtype):
    for length, reach, beta in [(10, 8, 1.0), (300, 20, 0.7), (1, 2, 1.0), (7, 300, 1.0)]:
        x = net.input(net.type(dtype, reach), (40, length))
        net.op("SOFTMAX", [x], fixed(dtype, 1 / 256, -128), "Softmax", beta=beta)
        if dtype != "int16":
            net.op("L2_NORMALIZATION", [x], fixed(dtype, 1 / 128, 0), "L2Norm")
            net.op("LOG_SOFTMAX", [x], fixed(dtype, 1 / 16, 127))


@case(*BYTES, "int16")
def conversions(net, dtype):
    x = sweep(net, dtype)
    halves = net.input("float32", values=np.arange(-300, 300) / 8)
    net.op("QUANTIZE", [halves], Type(dtype, 0.25, x.type.zero))
    net.op("QUANTIZE", [net.input("float32", (999,))], x.type)
    net.op("DEQUANTIZE", [x], "float32")
    net.op("CAST", [x], "float32")
    for to in {"int8": BYTES, "uint8": BYTES, "int16": ("int8", "int16")}[dtype]:
        net.op("QUANTIZE", [x], net.type(to, 3))
        net.op("QUANTIZE", [x], net.type(to, 13))


@case(*EVERY, "int32")
def reductions(net, dtype):
    x = net.input(dtype, (6, 7, 5, 9), net.rng.integers(-9, 9, (6, 7, 5, 9)) if dtype == "int32" else None)
    for axes, keep in [([1, 2], True), ([-1], False), ([0, 2, 2], False)]:
        for kind, to in [("MEAN", x.type), ("MEAN", net.type(dtype, 1)), ("SUM", x.type), ("SUM", net.type(dtype, 30))]:
            net.op(kind, [x, axes], to, "Reducer", keepDims=keep)
        for kind in ("REDUCE_MAX", "REDUCE_MIN"):
            net.op(kind, [x, axes], None, "Reducer", keepDims=keep)
    net.op("TOPK_V2", [x, 3], [x.type, Type("int32")])
    if dtype != "int16":
        net.op("ARG_MAX", [x, -1], "int32", "ArgMax", outputType=2)
        net.op("ARG_MIN", [x, 1], "int64", "ArgMin", outputType=4)
    if x.type.scale is None:
        net.op("REDUCE_PROD", [x, [2]], None, "Reducer")
        for exclusive, reverse in itertools.product([False, True], repeat=2):
            net.op("CUMSUM", [x, 1], None, "Cumsum", exclusive=exclusive, reverse=reverse)
