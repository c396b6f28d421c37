"""Convolutions, products, pools and resizes."""

import itertools

from kit.tflite_cases.table import EVERY, FLOAT, SIGNED, case, window
from kit.tflite_files import ACTIVATION, VALID, weighted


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
