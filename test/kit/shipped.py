"""One model that every platform must run, and its answers from outside oracles."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from kit.decoders import WORDS, causal_model, decoder
from kit.onnx_models import assert_same, feed_for, model_of, oracle
from kit.signing import flipped, key_pair
from kit.targets import run
from kit.tflite_cases import net_of

import intarsia
from intarsia.dialects.evaluator import evaluate
from intarsia.runtime import signing

METADATA = {"version": "1.2", "labels": "chat 🐈\nZoë"}
_BIAS = np.float32([3, 5, 7, 11, 13])
_FLOATS = model_of(
    """(float[n, 3, 9, 9] image, int64[2] picks) => (float[n, 5] scores, float[n, 2] picked) {
        features = Conv<pads = [1, 1, 1, 1]>(image, filters)
        active = Tanh(features)
        flat = Flatten(active)
        scores = Gemm<alpha = 0.1>(flat, dense, bias)
        picked = Gather<axis = 1>(scores, picks)
    }""",
    filters=(8, 3, 3, 3),
    dense=(8 * 9 * 9, 5),
    bias=_BIAS,
)
_INTEGERS = net_of(["convolutions-int8"])
_IDS = np.random.default_rng(1).integers(0, WORDS, (1, 6))

INPUTS = {"floats": feed_for(_FLOATS, n=3), "int8": _INTEGERS.feed, "decode": {"ids": _IDS}}
"""The inputs of each entry. `floats` takes batches of 1 to 4, and `decode` keeps a cache."""


@cache
def expected(entry):
    if entry == "decode":  # The same layers, with no cache.
        graph = causal_model(_IDS.shape[1]).body.block.first_op
        return evaluate(graph, {"ids": _IDS, "position_ids": np.arange(_IDS.shape[1])[None]})
    return oracle(_FLOATS, INPUTS["floats"]) if entry == "floats" else _INTEGERS.expected()[0]


def assert_right(entry, outputs):
    """Integers must be the bits of LiteRT's reference kernels. `outputs` are by name, or in order."""
    assert_same(outputs if isinstance(outputs, dict) else dict(zip(expected(entry), outputs)), expected(entry))


@cache
def compiled(target=None):
    with TemporaryDirectory() as folder:
        models = {"floats": _FLOATS, "int8": _INTEGERS.save(Path(folder)), "decode": decoder()}
        return bytes(intarsia.compile(models, target=target, dims={"n": "1..4"}, metadata=METADATA))


def through_runner(command, entry, folder, artifact="signed.inta"):
    """Runs an entry with `intarsia-run`, and checks its outputs."""
    for number, array in enumerate(INPUTS[entry].values()):
        np.save(folder / f"in{number}.npy", array)
    inputs = (f"in{number}.npy" for number in range(len(INPUTS[entry])))
    run(*command, artifact, *inputs, "--entry", entry, "-o", entry, folder=folder)
    assert_right(entry, [np.load(folder / f"{entry}{number}.npy") for number in range(len(expected(entry)))])


def write_artifacts(folder, target=None):
    """Writes plain.inta, signed.inta, altered.inta (a weight's bit flipped, under a good checksum) and the keys."""
    private, _ = key_pair(folder)
    key_pair(folder, "other")
    signed = signing.signed(compiled(target), signing.private_key(private, input))
    (folder / "plain.inta").write_bytes(compiled(target))
    (folder / "signed.inta").write_bytes(signed)
    (folder / "altered.inta").write_bytes(flipped(signed, signed.index(_BIAS[:4].tobytes()) + 2))
