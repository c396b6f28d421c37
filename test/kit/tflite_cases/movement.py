"""Rearrangement, shapes, indexing and spectra."""

import numpy as np
from kit.tflite_cases.table import BYTES, FLOAT, case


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
