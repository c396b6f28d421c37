"""Times Intarsia in turn with ONNX Runtime and OpenVINO, on models that it builds or downloads by name.

    pip install ".[bench]"
    python bench/peers.py [MODEL...] [--threads 2] [--chart docs/speed.svg]

It prints the table of docs/speed.md. Each engine is timed from arrays in to arrays out, after its answer is checked
against ONNX Runtime with the optimizer off. Run it with nothing else running.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import openvino
from huggingface_hub import hf_hub_download
from networks import NETWORKS
from onnx_runtime import Feed, open_session, quantize

import intarsia
from intarsia.tools.profiling.profile import fraction_of_limit, profiled

Run = Callable[[], list[np.ndarray]]
MINILM = {"minilm": "onnx/model.onnx", "minilm_int8": "onnx/model_quantized.onnx"}
MODELS = (*NETWORKS, "mobilenet_v2_int8", "resnet50_int8", *MINILM)


@dataclass(frozen=True)
class Row:
    model: str
    milliseconds: dict[str, float]
    fraction: float

    @property
    def ratio(self) -> float:
        ours, *peers = self.milliseconds.values()
        return min(peers) / ours


def prepared(name: str, folder: Path) -> tuple[Path, Feed]:
    rng = np.random.default_rng(0)
    if name in MINILM:
        ones = np.ones((1, 128), np.int64)
        feed = {"input_ids": rng.integers(1000, 30000, (1, 128)), "attention_mask": ones, "token_type_ids": 0 * ones}
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", MINILM[name])), feed
    model = NETWORKS[name.removesuffix("_int8")]()
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    feed, path = {"image": rng.standard_normal(shape, np.float32)}, folder / f"{name}.onnx"
    if name.endswith("_int8"):
        quantize(model, path, [feed])
    else:
        onnx.save(model, path)
    return path, feed


def with_onnxruntime(path: Path, feed: Feed, threads: int, optimize: bool = True) -> Run:
    session = open_session(path, threads, optimize)
    return lambda: session.run(None, feed)


def with_openvino(path: Path, feed: Feed, threads: int) -> Run:
    core = openvino.Core()
    graph = core.read_model(path)
    graph.reshape({name: list(array.shape) for name, array in feed.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", options).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def median_milliseconds(runs: dict[str, Run], threads: int) -> dict[str, float]:
    """Times the engines in short turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(15):
        for name, run in runs.items():
            time.sleep(0.1 if threads > 1 else 0)  # until the last engine's threads stop spinning
            run()
            end = time.perf_counter() + 0.04
            while (start := time.perf_counter()) < end:
                run()
                samples[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(name: str, folder: Path, threads: int) -> Row:
    path, feed = prepared(name, folder)
    artifact = intarsia.compile(path, shapes={key: array.shape for key, array in feed.items()})
    artifact.save(saved := folder / "model.inta")
    session = intarsia.load(saved, threads=threads)
    # A step of rounding in one quantized layer grows through the others, in every engine.
    allowed = 0.25 if name.endswith("_int8") else 1e-4
    for ours, right in zip(session.run(feed).values(), with_onnxruntime(path, feed, 1, optimize=False)(), strict=True):
        if not np.linalg.norm(ours - right) <= allowed * np.linalg.norm(right):
            raise SystemExit(f"{name}: the answer is wrong.")
    runs = {
        "Intarsia": lambda: list(session.run(feed).values()),
        "ONNX Runtime": with_onnxruntime(path, feed, threads),
        "OpenVINO": with_openvino(path, feed, threads),
    }
    milliseconds = median_milliseconds(runs, threads)
    kernels = profiled(intarsia.load(saved, threads=threads, profile=True), artifact.report(), feed, 0.3, threads)
    return Row(name, milliseconds, fraction_of_limit(kernels))


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "intarsia"}
    figure, axes = pyplot.subplots(figsize=(7, 1 + 0.42 * len(rows)), layout="constrained")
    for index, (engine, colour) in enumerate(zip(rows[0].milliseconds, ("#b45309", "#64748b", "#cbd5e1"))):
        speeds = [row.ratio * row.milliseconds["Intarsia"] / row.milliseconds[engine] for row in rows]
        axes.barh(np.arange(len(rows)) + 0.27 * (index - 1), speeds, 0.25, label=engine, color=colour)
    axes.set_yticks(range(len(rows)), [row.model for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xlabel("speed, where the faster peer is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    logging.disable(logging.WARNING)
    print("| model | Intarsia | ONNX Runtime | OpenVINO | ratio | fraction of the limit |\n|---|--:|--:|--:|--:|--:|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            rows.append(row := measure(name, Path(folder), arguments.threads))
            times = " | ".join(f"{each:.3g} ms" for each in row.milliseconds.values())
            print(f"| {name} | {times} | {row.ratio:.2f} | {row.fraction:.0%} |", flush=True)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(row.ratio for row in rows):.2f}.")
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
