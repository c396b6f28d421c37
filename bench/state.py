"""Times a step of two models with large state, to show that it costs what it touches.

    python bench/state.py [--keep FOLDER]

It prints the figures of docs/state.md. The decoder is the attention of SmolLM2-135M's 30 layers, with random weights,
as ONNX with past and present tensors. Run it with nothing else running.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx_runtime import Feed, open_session

import intarsia

LAYERS, HEADS, GROUPS, DEPTH, CONTEXT = 30, 9, 3, 64, 2048
WIDTH, PASTS = HEADS * DEPTH, (1, 1024)
CACHES = [f"{kind}{layer}" for layer in range(LAYERS) for kind in ("key", "value")]

TABLE = """
nn.graph @main(%at: tensor<1xi64>, %row: tensor<1x1024xf32>, %table: tensor<16384x1024xf32>) with {states = 1} {
  %written = nn.scatter(%table, %at, %row) : tensor<16384x1024xf32>
  %read = nn.gather(%written, %at) {axis = 0} : tensor<1x1024xf32>
  nn.yield(%read, %written)
}
"""
LENGTHS = """
  shape = Shape<start=1>(attention_mask)
  total = Cast<to=6>(shape)
  one = Constant<value=int32 {1}>()
  last = Sub(total, one)
"""
LAYER = """
  qkv{0} = MatMul(x{0}, inward{0})
  mixed{0}, present_key{0}, present_value{0} = com.microsoft.GroupQueryAttention<num_heads={2}, kv_num_heads={3}>(
    qkv{0}, "", "", past_key{0}, past_value{0}, last, total)
  change{0} = MatMul(mixed{0}, outward{0})
  x{1} = Add(x{0}, change{0})
"""


def decoder() -> onnx.ModelProto:
    inputs = [f"float[1,tokens,{WIDTH}] x0", "int64[1,total] attention_mask"]
    inputs += [f"float[1,{GROUPS},past,{DEPTH}] past_{name}" for name in CACHES]
    outputs = [f"x{LAYERS}", *(f"present_{name}" for name in CACHES)]
    body = LENGTHS + "".join(LAYER.format(layer, layer + 1, HEADS, GROUPS) for layer in range(LAYERS))
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}")
    rng = np.random.default_rng(0)
    for layer in range(LAYERS):
        for name, columns in (("inward", WIDTH + 2 * GROUPS * DEPTH), ("outward", WIDTH)):
            weight = rng.standard_normal((WIDTH, columns), np.float32) / 64
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"{name}{layer}"))
    return model


def prepare(folder: Path) -> None:
    (folder / "table.mlir").write_text(TABLE)
    intarsia.compile(folder / "table.mlir").save(folder / "table.inta")
    onnx.save(decoder(), folder / "decoder.onnx")
    sizes = {"tokens": 1, "past": f"0..{CONTEXT - 1}", "total": f"1..{CONTEXT}"}
    intarsia.compile(folder / "decoder.onnx", dims=sizes).save(folder / "passed.inta")
    intarsia.compile(folder / "decoder.onnx", context=CONTEXT).save(folder / "kept.inta")


def milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def feed_of(tokens: np.ndarray, pasts: list[np.ndarray]) -> Feed:
    mask = np.ones((1, pasts[0].shape[2] + tokens.shape[1]), np.int64)
    return {"x0": tokens, "attention_mask": mask} | {f"past_{name}": past for name, past in zip(CACHES, pasts)}


def step(session: intarsia.Session, past: int, token: np.ndarray) -> np.ndarray:
    session.rewind(past)
    return session.run({"x0": token})[f"x{LAYERS}"]


def measure(folder: Path) -> None:
    table, passed, kept = (intarsia.load(folder / f"{name}.inta", 1) for name in ("table", "passed", "kept"))
    row = {"at": np.array([7]), "row": np.ones((1, 1024), np.float32)}
    print(f"One row of 64 MiB: {1e3 * milliseconds(partial(table.run, row)):.1f} microseconds\n")
    peer = open_session(folder / "decoder.onnx")
    print(
        "| past | with `--context` | present in bound buffers | present in new arrays | ONNX Runtime |\n"
        + "|---" * 5
        + "|"
    )
    for past in PASTS:
        tokens = np.random.default_rng(1).standard_normal((1, past + 1, WIDTH), np.float32)
        prompt, token = np.split(tokens, [past], axis=1)
        feed = feed_of(
            token, peer.run(None, feed_of(prompt, [np.zeros((1, GROUPS, 0, DEPTH), np.float32)] * len(CACHES)))[1:]
        )
        kept.reset()
        kept.run({"x0": prompt})
        for found in (step(kept, past, token), passed.run(feed)[f"x{LAYERS}"]):
            np.testing.assert_allclose(found, peer.run(None, feed)[0], atol=1e-3)
        ours = (partial(step, kept, past, token), passed.bind(feed, passed.run(feed)).run, partial(passed.run, feed))
        runs = (*ours, partial(peer.run, None, feed))
        print(f"| {past:,} |", *(f"{milliseconds(run):.1f} ms |" for run in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the compiled models for the next run")
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        if not (folder / "kept.inta").exists():
            prepare(folder)
        measure(folder)


if __name__ == "__main__":
    main()
