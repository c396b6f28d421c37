"""Times a TFLite model under node, in turn with LiteRT.js.

    python bench/web.py MODEL.tflite [--cpu simd128,relaxed-simd] [--keep FOLDER]

It prints a table of docs/speed.md, and installs LiteRT.js with npm. Intarsia's answer is first checked against the
evaluator. The model's inputs are float32, int32 or uint8, since LiteRT.js takes no others.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "test"))

import numpy as np
from kit.graphs import random_array
from kit.web import Site

import intarsia
from intarsia.dialects.base import tensor
from intarsia.passes.outline import graphs
from intarsia.tools.verification.comparison import TOLERANCE, Reference

LITERT = "@litertjs/core@2.5.3"
SCRIPT = 'return (await import("./web.mjs")).race(load, given.inputs, given.artifacts);'


def race(model: Path, processors: list[str], folder: Path) -> dict[str, float]:
    site = Site(folder)
    subprocess.run(["npm", "install", "--silent", LITERT], cwd=folder, check=True)
    shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
    shutil.copyfile(model, folder / "model.tflite")
    module, rng = intarsia.compile(model, emit="import").module, np.random.default_rng(0)
    (graph,) = graphs(module)
    types = dict(zip(graph.inputs, map(tensor, graph.block.args)))
    inputs = {name: random_array(rng, of.static_shape, of.dtype) for name, of in types.items()}
    for processor in processors:
        intarsia.compile(module, target="web", cpu=processor).save(folder / f"{processor}.inta")
    outcome = site.in_node(SCRIPT, inputs=inputs, artifacts=processors)
    reference = Reference(graph, inputs, TOLERANCE)
    for processor, outputs in outcome["outputs"].items():
        if differences := reference.differences(outputs):
            sys.exit(f"The answer for {processor} is wrong: {differences[0]}.")
    return dict(outcome["milliseconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cpu", default="simd128", type=lambda text: text.split(","))
    parser.add_argument("--keep", type=Path, help="a folder to work in, where `node script.mjs` repeats the run")
    given = parser.parse_args()
    with TemporaryDirectory() as temporary:
        (folder := given.keep or Path(temporary)).mkdir(exist_ok=True)
        times = race(given.model, given.cpu, folder)
    print("| model | `--cpu` | Intarsia | LiteRT.js | ratio |\n|---|---|--:|--:|--:|")
    theirs = times.pop("LiteRT.js")
    for processor, ours in times.items():
        print(f"| {given.model.stem} | {processor} | {ours:.3g} ms | {theirs:.3g} ms | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
