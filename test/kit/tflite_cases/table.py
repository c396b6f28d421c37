"""The table of cases, and what they share."""

import numpy as np
from kit.tflite_files import ACTIVATION, SAME, Net, Type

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
