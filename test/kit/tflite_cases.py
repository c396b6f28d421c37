"""Uses of every TFLite operator. Each case adds a few to a net, for one element type."""

import itertools

import numpy as np
from flatbuffers import flexbuffers
from kit.graphs import random_array
from kit.tflite_files import ACTIVATION, SAME, VALID, Net, Type, weighted

FLOAT, BYTES = ("float32",), ("int8", "uint8")
SIGNED = ("float32", "int8", "int16")
EVERY = (*SIGNED, "uint8")
CASES = {}


def case(*dtypes):
    def enter(function):
        CASES.update({f"{function.__name__}-{dtype}": (function, dtype) for dtype in dtypes})
        return function

    return enter


def net_of(names, seed=0):
    net = Net(seed)
    for name in names:
        function, dtype = CASES[name]
        net.prefix = f"{name}/"
        function(net, dtype)
    return net


def sweep(net, dtype, reach=4.0, positive=False):
    """An input with every 8-bit value, or as many spread over a wider type."""
    of = net.type(dtype, reach)
    if dtype == "float32":
        return net.input(of, values=np.linspace(0.01 if positive else -reach, reach, 256))
    limits = np.iinfo(dtype)
    return net.input(of, values=np.linspace(of.zero if positive else limits.min, limits.max, 256).round())


def fixed(dtype, scale, zero):
    """A type that an operator prescribes, given as for int8."""
    types = {"int8": (scale, zero), "uint8": (scale, zero + 128), "int16": (2**-15, 0)}
    return Type(dtype, *types.get(dtype, ()))


def window(stride=(1, 1), padding=SAME, activation=ACTIVATION.NONE, **more):
    return {
        "strideH": stride[0],
        "strideW": stride[1],
        "padding": padding,
        "fusedActivationFunction": activation,
        **more,
    }


@case(*EVERY)
def convolutions(net, dtype, hybrid=None):
    x = net.input(dtype, (2, 9, 10, 4))
    for shape, options in [
        ((5, 3, 3, 4), window((2, 2), activation=ACTIVATION.RELU6)),
        ((7, 1, 1, 4), window(activation=ACTIVATION.RELU)),
        ((3, 3, 2, 4), window((1, 2), VALID, ACTIVATION.RELU_N1_TO_1, dilationHFactor=2)),
        *[((6, 3, 3, 2), window())] * (not hybrid),
    ]:
        *weights, to = weighted(net, x, shape, hybrid=hybrid)
        net.op("CONV_2D", [x, *weights], to, "Conv2D", **options)
    for multiplier, options in [(1, window((2, 2))), (2, window(dilationWFactor=2, activation=ACTIVATION.RELU))]:
        *weights, to = weighted(net, x, (1, 3, 3, 4 * multiplier), 3, hybrid and "channel")
        net.op("DEPTHWISE_CONV_2D", [x, *weights], to, "DepthwiseConv2D", depthMultiplier=multiplier, **options)


@case("int16")
def narrow_bias(net, dtype):
    x = net.input(dtype, (1, 9, 10, 4))
    *weights, to = weighted(net, x, (5, 3, 3, 4), bias="int32")
    net.op("CONV_2D", [x, *weights], to, "Conv2D", quantizedBiasType=2, **window())
    *weights, to = weighted(net, x, (5, 4), bias="int32")
    net.op("FULLY_CONNECTED", [x, *weights], to, "FullyConnected", quantizedBiasType=2)


@case(*EVERY)
def transposed_convolutions(net, dtype):
    x = net.input(dtype, (1, 4, 5, 3))
    for kernel, size, options in [
        ((3, 3), (8, 10), window((2, 2))),
        ((4, 2), (10, 14), window((2, 3), VALID, ACTIVATION.RELU)),
        ((3, 3), (4, 5), window()),
    ]:
        weight, bias, to = weighted(net, x, (4, *kernel, 3))
        net.op("TRANSPOSE_CONV", [[1, *size, 4], weight, x, bias], to, "TransposeConv", **options)


@case(*FLOAT)
def volumes(net, dtype):
    x, options = net.input(dtype, (1, 4, 5, 6, 2)), window((2, 1), strideD=2)
    net.op("CONV_3D", [x, *weighted(net, x, (2, 3, 3, 2, 3), 4)[:2]], None, "Conv3D", **options)
    weight, bias, to = weighted(net, x, (2, 3, 3, 3, 2), 3)
    net.op("CONV_3D_TRANSPOSE", [[1, 8, 10, 6, 3], weight, x, bias], to, "Conv3D", **options)


@case(*EVERY)
def fully_connected(net, dtype, hybrid=None, **options):
    x = net.input(dtype, (2, 3, 20))
    weight, bias, to = weighted(net, x, (9, 20), hybrid=hybrid)
    net.op("FULLY_CONNECTED", [x, weight, bias], to, "FullyConnected", keepNumDims=True, **options)
    weight, _, to = weighted(net, x, (5, 60), hybrid="tensor" if dtype != "float32" else hybrid)
    relu = ACTIVATION.RELU
    net.op("FULLY_CONNECTED", [x, weight, None], to, "FullyConnected", fusedActivationFunction=relu, **options)


@case("tensor", "channel")
def hybrid(net, granularity):
    convolutions(net, "float32", granularity)
    for asymmetric in (False, True):
        fully_connected(net, "float32", granularity, asymmetricQuantizeInputs=asymmetric)
    x = net.input("float32", (2, 3, 20))
    net.op("BATCH_MATMUL", [x, weighted(net, x, (20, 5), 1, "tensor")[0]], None, "BatchMatMul")
    net.op(
        "EMBEDDING_LOOKUP",
        [net.input("int32", values=[3, 0, 3]), weighted(net, x, (5, 8), 0, granularity)[0]],
        "float32",
    )


@case(*SIGNED)
def batch_matmul(net, dtype):
    x, y = net.input(dtype, (2, 1, 6, 7)), net.input(dtype, (3, 5, 7))
    net.op("BATCH_MATMUL", [x, y], net.type(dtype, 30), "BatchMatMul", adjY=True)
    net.op("BATCH_MATMUL", [x, x], net.type(dtype, 30), "BatchMatMul", adjX=True)


@case(*EVERY)
def pools(net, dtype):
    x = net.input(dtype, (2, 9, 10, 3))
    for kind in ["MAX", "AVERAGE", *["L2"] * (dtype == "float32")]:
        net.op(f"{kind}_POOL_2D", [x], None, "Pool2D", **window((2, 2), filterHeight=3, filterWidth=3))
        options = window((1, 2), VALID, ACTIVATION.RELU6, filterHeight=2, filterWidth=4)
        net.op(f"{kind}_POOL_2D", [x], None, "Pool2D", **options)


@case(*EVERY)
def resizes(net, dtype):
    x = net.input(dtype, (1, 300, 7, 2))
    for size, mode in itertools.product([(224, 17), (1, 14)], [{}, {"alignCorners": True}, {"halfPixelCenters": True}]):
        net.op("RESIZE_BILINEAR", [x, size], None, "ResizeBilinear", **mode)
        net.op("RESIZE_NEAREST_NEIGHBOR", [x, size], None, "ResizeNearestNeighbor", **mode)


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


@case("float32", *BYTES)
def rearrangements(net, dtype):
    x, one = net.input(dtype, (2, 4, 6, 8)), np.ones((), dtype)
    y = net.input(x.type if dtype == "int8" else dtype, (2, 4, 6, 8))
    net.op("RESHAPE", [x, [-1, 12]])
    net.op("RESHAPE", [x], None, "Reshape", newShape=[8, -1])
    net.op("SQUEEZE", [net.op("EXPAND_DIMS", [x, -2])], None, "Squeeze")
    net.op("TRANSPOSE", [x, [3, 0, -2, 1]])
    net.op("CONCATENATION", [x, y, x], None, "Concatenation", axis=-3)
    net.op("PACK", [x, x], None, "Pack", axis=2, valuesCount=2)
    net.op("UNPACK", [x], [x.type] * 4, "Unpack", axis=1, num=4)
    net.op("SPLIT", [-1, x], [x.type] * 2, "Split", numSplits=2)
    net.op("SPLIT_V", [x, [1, -1, 2], 2], [x.type] * 3, "SplitV", numSplits=3)
    amounts = [[0, 0], [1, 2], [0, 1], [2, 0]]
    net.op("PAD", [x, amounts])
    net.op("PADV2", [x, amounts, net.constant(one, x.type)])
    net.op("PADV2", [x, amounts, net.input(x.type, ())])
    for mode in (0, 1):
        net.op("MIRROR_PAD", [x, amounts], None, "MirrorPad", mode=mode)
    net.op("REVERSE_V2", [x, [2]])
    net.op("TILE", [x, [1, 2, 1, 3]])
    net.op("BROADCAST_TO", [net.input(x.type, (3, 1)), [2, 3, 4]])
    net.op("SPACE_TO_DEPTH", [x], None, "SpaceToDepth", blockSize=2)
    net.op("DEPTH_TO_SPACE", [x], None, "DepthToSpace", blockSize=2)
    batches = net.op("SPACE_TO_BATCH_ND", [x, [3, 2], [[1, 1], [0, 2]]])
    net.op("BATCH_TO_SPACE_ND", [batches, [3, 2], [[0, 1], [2, 1]]])
    net.op("MATRIX_DIAG", [net.input(x.type, (2, 3))])
    net.op("MATRIX_SET_DIAG", [x, net.input(x.type, (2, 4, 6))])


@case("int32")
def shapes(net, dtype):
    x = net.input("float32", (2, 3, 4))
    shape = net.op("SHAPE", [x], dtype, "Shape", outType=2)
    net.op("RANK", [x], dtype)
    net.op("FILL", [shape, net.input("float32", ())], "float32")
    net.op("BROADCAST_ARGS", [shape, [5, 1, 1, 4]])
    net.op("RANGE", [9, -2, -3])
    net.op("RANGE", [0.5, 3.0, 0.75])


@case("float32", "int8")
def indexing(net, dtype):
    x, index = net.input(dtype, (3, 4, 5, 6)), lambda values: net.input("int32", values=values)
    net.op("SLICE", [x, [1, 0, 2, 1], [2, -1, 1, 3]])
    start = net.op("PACK", [index(2), 0, 0, 1], None, "Pack", valuesCount=4, keep=False)
    net.op("SLICE", [x, start, [1, -1, -1, 3]])
    for ends, masks in [
        ([[0, -1, 1, 9], [2, 0, 9, -9], [1, -1, 2, -2]], {}),
        ([[1, 2, -1], [0, 3, 0], [1, 1, -1]], {"beginMask": 4, "endMask": 5, "shrinkAxisMask": 2}),
        ([[0, 0, 0, -2], [0, 0, 0, -1], [1, 1, 1, 1]], {"ellipsisMask": 2, "newAxisMask": 5, "shrinkAxisMask": 8}),
        ([[1, 1, 0, 2], [2, 2, 5, 1], [1, 1, 1, 1]], {"offset": True}),
        ([index([2]), index([3]), [1]], {"shrinkAxisMask": 1}),
    ]:
        net.op("STRIDED_SLICE", [x, *ends], None, "StridedSlice", **masks)
    for axis, shared in [(0, 0), (-1, 0), (1, 1), (2, 1)]:
        net.op("GATHER", [x, index([[2, 0], [1, 1], [0, 2]])], None, "Gather", axis=axis, batchDims=shared)
    net.op("GATHER_ND", [x, index([[2, 3], [0, 1]])])
    net.op("EMBEDDING_LOOKUP", [index([2, 0]), x], x.type)
    net.op("SCATTER_ND", [index([[1], [3], [1]]), net.input(x.type, values=np.ones((3, 2))), [5, 2]], x.type)
    net.op(
        "SPARSE_TO_DENSE",
        [index([[0, 1], [2, 0]]), [3, 2], net.input(x.type, (2,)), net.input(x.type, ())],
        x.type,
        "SparseToDense",
    )
    net.op("DYNAMIC_UPDATE_SLICE", [x, net.input(x.type, (1, 2, 5, 6)), index([1, 3, 0, 0])])
    net.op(
        "ONE_HOT", [index([[1, 5], [-1, 0]]), 3, net.input(x.type, ()), net.input(x.type, ())], x.type, "OneHot", axis=1
    )


@case(*FLOAT)
def segments(net, dtype):
    x = net.input(dtype, (4, 3, 2))
    net.op("REVERSE_SEQUENCE", [x, net.input("int32", values=[4, 2, 1])], None, "ReverseSequence", seqDim=0, batchDim=1)
    net.op("SEGMENT_SUM", [x, [0, 0, 1, 2]])
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        net.op(f"UNSORTED_SEGMENT_{kind}", [x, net.input("int32", values=[1, -1, 0, 1]), 2])


@case(*FLOAT)
def spectra(net, dtype):
    net.op(
        "COMPLEX_ABS",
        [
            net.op(
                "RESHAPE",
                [net.op("RFFT2D", [net.input(dtype, (3, 1, 50)), [1, 64]], "complex64", keep=False), [3, 33]],
                keep=False,
            )
        ],
        dtype,
    )
    spectrum = net.op("RFFT2D", [net.input(dtype, (2, 5, 9)), [8, 8]], "complex64", keep=False)
    net.op("REAL", [spectrum], dtype)
    net.op("IMAG", [spectrum], dtype)


def lstm_weights(net, x, cells, kind, coupled=False, peepholes=False, outputs=None):
    """The 17 weights of one direction."""

    def matrix(*shape, absent=False):
        if absent:
            return None
        if kind == "float32":
            return random_array(net.rng, shape, kind) / 2
        return net.constant(
            net.rng.integers(-127, 128, shape).astype("int8"), Type("int8", net.rng.uniform(0.004, 0.008))
        )

    def bias(size, absent=False):
        values = random_array(net.rng, (size,), "float32")
        return None if absent else (values * 3000).astype("int32") if kind == "int8" else values

    gates = [coupled, False, False, False]
    return [
        *(matrix(cells, net.tensors[x.index].shape[-1], absent=absent) for absent in gates),
        *(matrix(cells, outputs or cells, absent=absent) for absent in gates),
        *(matrix(cells, absent=absent or not peepholes) for absent in gates[:3]),
        *(bias(cells, absent) for absent in gates),
        matrix(outputs, cells, absent=not outputs),
        bias(outputs or 1, not outputs),
    ]


@case("float32", "hybrid")
def recurrences(net, kind):
    x, row, tanh = (
        net.input("float32", (2, 6, 3)),
        net.input("float32", (2, 3)),
        {"fusedActivationFunction": ACTIVATION.TANH},
    )

    def states(*sizes, batch=2):
        return [net.variable("float32", (batch, size)) for size in sizes]

    sequence = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    net.op(sequence[0], [x, *lstm_weights(net, x, 4, kind), *states(4, 4)], None, sequence[1], cellClip=0.8, **tanh)
    norms = [None, *(random_array(net.rng, (4,), "float32") for _ in range(3))]
    inputs = [x, *lstm_weights(net, x, 4, kind, True, True, 5), *states(5, 4, batch=6), *norms]
    net.op(sequence[0], inputs, None, sequence[1], timeMajor=True, projClip=0.9, asymmetricQuantizeInputs=True, **tanh)
    net.op("LSTM", [row, *lstm_weights(net, row, 4, kind, peepholes=True), *states(4, 4)], None, "LSTM", **tanh)
    both = [
        x,
        *lstm_weights(net, x, 4, kind),
        *lstm_weights(net, x, 4, kind),
        *states(4, 4, 4, 4, batch=6),
        *[None] * 9,
    ]
    net.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        both,
        None,
        "BidirectionalSequenceLSTM",
        mergeOutputs=True,
        timeMajor=True,
        **tanh,
    )

    def rnn():
        weights = lstm_weights(net, x, 4, kind)
        return [weights[0], weights[4], weights[11], *states(4)]

    net.op("RNN", [row, *rnn()], None, "RNN", fusedActivationFunction=ACTIVATION.RELU)
    net.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn()], None, "SequenceRNN", **tanh)
    net.op(
        "BIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn(), *rnn(), *[None] * 3], [x.type] * 2, "BidirectionalSequenceRNN", **tanh
    )
    weights = lstm_weights(net, x, 4, kind)
    net.op(
        "SVDF",
        [row, weights[0], weights[4], [0.5, -1.0], *states(16)],
        None,
        "SVDF",
        rank=2,
        fusedActivationFunction=ACTIVATION.RELU,
    )


@case("int8")
def integer_recurrences(net, dtype):
    x, hidden = net.input(net.type(dtype, 1), (3, 12, 5)), net.type(dtype, 1)
    for coupled, exponent, clip in [(False, -11, 10.0), (True, -12, 0.6), (False, -15, 0.0)]:
        states = net.variable(hidden, (3, 9)), net.variable(Type("int16", 2.0**exponent), (3, 9))
        inputs = [x, *lstm_weights(net, x, 9, dtype, coupled), *states, *[None] * 4]
        between = [net.tensor(of) for of in ["float32"] * 4 + [hidden]]
        options = {"fusedActivationFunction": ACTIVATION.TANH, "cellClip": clip, "between": between}
        net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, hidden, "UnidirectionalSequenceLSTM", **options)
    row = net.input(dtype, (2, 5))
    ages = net.constant(net.rng.integers(-99, 99, (6, 4)).astype("int16"), Type("int16", 0.01))
    inputs = [
        row,
        lstm_weights(net, row, 6, dtype)[0],
        ages,
        [900, -900, 0],
        net.variable(net.type("int16", 8), (2, 24)),
    ]
    net.op("SVDF", inputs, net.type(dtype), "SVDF", rank=2, fusedActivationFunction=ACTIVATION.RELU)


def _subgraph(net, types, body):
    inner = Net(parent=net)
    inner.outputs = body(inner, *(inner.argument(*of) for of in types))
    return inner.index


@case(*FLOAT)
def control_flow(net, dtype):
    x, pair = net.input(dtype, (2, 3)), [(dtype, (2, 3))] * 2
    then, otherwise = (
        _subgraph(net, pair, lambda n, x, y, k=k: [n.op(k.upper(), [x, y], None, k, (2, 3))]) for k in ("Add", "Mul")
    )
    for condition in (net.input("bool", values=[True]), net.input("bool", values=[False]), [False]):
        net.op("IF", [condition, x, x], dtype, "If", thenSubgraphIndex=then, elseSubgraphIndex=otherwise)
    net.op(
        "STABLEHLO_COMPOSITE",
        [x, x],
        dtype,
        "StableHLOComposite",
        name="sum",
        compositeAttributes=list(flexbuffers.Dumps({})),
        decompositionSubgraphIndex=then,
    )

    def loop(limit, step):
        carried = [("int32", ()), ("int32", ()), (dtype, (2, 3))]
        check = _subgraph(net, carried, lambda n, i, limit, x: [n.op("LESS", [i, limit], "bool")])
        body = _subgraph(net, carried, lambda n, i, limit, x: [n.op("ADD", [i, 1], None, "Add"), limit, step(n, x)])
        results = [Type("int32"), Type("int32"), x.type]
        net.op("WHILE", [0, limit, x], results, "While", condSubgraphIndex=check, bodySubgraphIndex=body)

    for limit in (0, 5):
        loop(net.input("int32", values=limit), lambda n, x: n.op("COS", [x], shape=(2, 3)))
    loop(3, lambda n, x: n.op("CONCATENATION", [x, n.op("SIN", [x])], None, "Concatenation"))


@case("float32", "int8")
def variables(net, dtype):
    of, name = net.type(dtype), f"{net.prefix}history"

    def handle(n):
        return n.op("VAR_HANDLE", [], "resource", "VarHandle", keep=False, sharedName=name)

    start = Net(parent=net)
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(random_array(net.rng, (4,), dtype), of)], [])
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)

    def shift(n, x):
        joined = n.op("CONCATENATION", [n.op("READ_VARIABLE", [handle(n)], of, shape=(4,)), x], None, "Concatenation")
        n.op("ASSIGN_VARIABLE", [handle(n), n.op("SLICE", [joined, [2], [4]], shape=(4,))], [])
        return [joined]

    shift(net, net.input(of, (2,)))
    branch = _subgraph(net, [(of, (2,))], shift)
    net.op(
        "IF",
        [net.input("bool", values=[True]), net.input(of, (2,))],
        of,
        "If",
        thenSubgraphIndex=branch,
        elseSubgraphIndex=branch,
    )


@case("float32", "uint8")
def detection(net, dtype):
    anchors = np.concatenate([net.rng.uniform(0.2, 0.8, (60, 2)), net.rng.uniform(0.2, 0.5, (60, 2))], 1)
    anchors = (
        net.constant((anchors * 255).astype(dtype), Type(dtype, 1 / 255)) if dtype == "uint8" else anchors.astype(dtype)
    )
    scores = net.input(Type(dtype, 1 / 256) if dtype == "uint8" else dtype, (1, 60, 4))
    for regular, threshold, limit, each in [
        (False, 0.5, 6, 1),
        (False, 0.5, 4, 2),
        (True, 0.5, 6, 1),
        (True, 0.95, 40, 1),
    ]:
        options = {
            "max_detections": limit,
            "max_classes_per_detection": each,
            "detections_per_class": 4,
            "num_classes": 3,
        }
        options |= {"use_regular_nms": regular, "nms_score_threshold": threshold, "nms_iou_threshold": 0.3}
        options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
        inputs = [net.input(dtype, (1, 60, 4)), scores, anchors]
        net.op("TFLite_Detection_PostProcess", inputs, [Type("float32")] * 4, custom=flexbuffers.Dumps(options))


@case(*FLOAT)
def suppression(net, dtype):
    inputs, index = [net.input(dtype, (30, 4)), net.input(dtype, (30,)), 20, 0.2, 0.1], Type("int32")
    net.op("NON_MAX_SUPPRESSION_V4", inputs, [index, index])
    net.op("NON_MAX_SUPPRESSION_V5", [*inputs, 0.0], [index, Type(dtype), index])
