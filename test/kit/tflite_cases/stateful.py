"""Recurrences, control flow, variables and detection."""

import numpy as np
from flatbuffers import flexbuffers
from kit.graphs import random_array
from kit.tflite_cases.table import FLOAT, case
from kit.tflite_files import ACTIVATION, Net, Type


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
