"""Quantizes an ImageNet classifier, and compares it with ONNX Runtime's float run and its `quantize_static`.

    python bench/quantization.py resnet18.onnx PHOTOS [--ranges min-max]

Both quantizers are calibrated on the same random crops of the photos, and judged on other crops. One thread each.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx_runtime import open_session, quantize
from onnxruntime.quantization import quant_pre_process
from PIL import Image

import intarsia
from intarsia.tools.profiling.timing import time_runs

Crop = NDArray[np.float32]
Classifier = Callable[[Crop], NDArray[np.float32]]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(folder: Path, count: int, size: int, seed: int) -> Iterator[Crop]:
    photos = [Image.open(p).convert("RGB") for p in sorted(folder.iterdir()) if p.suffix.lower() in (".jpg", ".png")]
    rng = np.random.default_rng(seed)
    for index in range(count):
        photo = photos[index % len(photos)]
        side = int(min(photo.size) * rng.uniform(0.3, 1))
        left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
        pixels = np.asarray(photo.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))
        yield np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def milliseconds(classifiers: dict[str, Classifier], crop: Crop) -> dict[str, float]:
    """Medians of runs that take turns, so that a busy moment falls on all alike."""
    times: dict[str, list[float]] = {label: [] for label in classifiers}
    for _ in range(30):
        for label, classify in classifiers.items():
            times[label] += time_runs(partial(classify, crop), 0, runs=1)
    return {label: statistics.median(taken) / 1e3 for label, taken in times.items()}


def main(arguments: argparse.Namespace, work: Path) -> None:
    exact = open_session(arguments.model)
    name, size = exact.get_inputs()[0].name, exact.get_inputs()[0].shape[-1]
    calibration = list(crops(arguments.photos, arguments.calibration, size, seed=0))
    intarsia.compile(arguments.model).save(work / "float.inta")
    start = time.perf_counter()
    options = {"quantize": "int8", "calibration": calibration, "ranges": arguments.ranges}
    integer = intarsia.compile(arguments.model, emit="optimize", **options)
    print(f"Intarsia quantized in {time.perf_counter() - start:.1f} s.")
    intarsia.compile(integer).save(work / "int8.inta")
    quant_pre_process(arguments.model, work / "folded.onnx", skip_symbolic_shape=True)
    start = time.perf_counter()
    quantize(work / "folded.onnx", work / "int8.onnx", ({name: crop} for crop in calibration))
    print(f"ONNX Runtime quantized in {time.perf_counter() - start:.1f} s.")
    ours, theirs = intarsia.load(work / "int8.inta", threads=1), open_session(work / "int8.onnx")
    # Without VNNI, ONNX Runtime's integer kernels saturate. Its QDQ model run in float is its quantizer at its best.
    simulated = open_session(work / "int8.onnx", optimize=False)
    classifiers: dict[str, Classifier] = {
        "ONNX Runtime float": lambda crop: exact.run(None, {name: crop})[0],
        "ONNX Runtime int8": lambda crop: theirs.run(None, {name: crop})[0],
        "ONNX Runtime QDQ": lambda crop: simulated.run(None, {name: crop})[0],
        "Intarsia int8": lambda crop: next(iter(ours.run({name: crop}).values())),
    }

    large, small = ((work / file).stat().st_size for file in ("float.inta", "int8.inta"))
    print(f"The artifact has {large:,} bytes in float and {small:,} in int8: {large / small:.2f} times smaller.")
    print(f"The model's own file has {arguments.model.stat().st_size:,}.")
    judged = list(crops(arguments.photos, arguments.judged, size, seed=1))
    tops = {label: np.array([classify(crop).argmax() for crop in judged]) for label, classify in classifiers.items()}
    times = milliseconds(classifiers, judged[0])
    for label in classifiers:
        agreement, speed = (
            np.mean(tops[label] == tops["ONNX Runtime float"]),
            times["ONNX Runtime float"] / times[label],
        )
        print(f"{label:20} top class agrees {agreement:6.1%}  {times[label]:7.2f} ms  {speed:.2f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--ranges", default="least-error")
    parser.add_argument("--calibration", type=int, default=50, help="how many crops to calibrate on")
    parser.add_argument("--judged", type=int, default=200, help="how many other crops to judge on")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
