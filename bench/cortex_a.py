"""Counts the instructions of one inference on an emulated Cortex-A, on one thread.

    python bench/cortex_a.py [NETWORK | MODEL ...] [--types int8,float32,float16] [--cores cortex-a53,cortex-a76]

It prints a table of docs/speed.md. The networks are those of cortex_m.py and networks.py, with random weights.
`float16` is the float32 network with `--precision float16`. Each answer is first checked against the evaluator.
It needs Debian's qemu-user.
"""

import argparse
import itertools
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "test"))

import cortex_m
import networks
import numpy as np
from counting import counted
from kit.graphs import random_array
from kit.targets import CORTEX_A, Linux, through_runner
from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.dialects.base import tensor
from intarsia.passes.outline import graphs
from intarsia.tools.verification.comparison import TOLERANCE, Reference
from intarsia.tools.verification.precision import REDUCED_TOLERANCE

MACHINE = Linux("aarch64-linux-musl")


def model_of(name: str, dtype: str) -> ModuleOp:
    if name not in networks.NETWORKS:
        return cortex_m.model_of(name, "int8" if dtype == "int8" else "float32")
    model = networks.NETWORKS[name]()
    if dtype != "int8":
        return intarsia.compile(model, emit="import").module
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    samples = [{"image": np.random.default_rng(0).standard_normal(shape, np.float32)}]
    options = {"quantize": "int8", "calibration": samples, "ranges": "min-max", "quantize_io": "int8"}
    return intarsia.compile(model, emit="optimize", **options).module


def counts(name: str, dtype: str, cores: list[str], folder: Path) -> list[str]:
    module, rng = model_of(name, dtype), np.random.default_rng(0)
    (graph,) = graphs(module)
    given = [random_array(rng, of.static_shape, of.dtype) for of in map(tensor, graph.block.args)]
    precision, tolerance = ("float16", REDUCED_TOLERANCE) if dtype == "float16" else ("float32", TOLERANCE)
    reference, found = Reference(graph, dict(zip(graph.inputs, given)), tolerance), []
    for core in cores:
        if dtype == "float16" and core == "cortex-a53":
            found.append("")
            continue
        artifact = intarsia.compile(module, target=MACHINE.triple, cpu=core, precision=precision)
        emulator, *command = MACHINE.command(folder, CORTEX_A[core])
        outputs = through_runner([emulator, *command], artifact, given, len(graph.outputs), folder)
        if differences := reference.differences(dict(zip(graph.outputs, outputs))):
            sys.exit(f"{name} is wrong on {core}: {differences[0]}.")
        # A second run adds one inference, and no loading.
        command += ["model.inta", *(f"in{number}.npy" for number in range(len(given))), "--runs"]
        once, twice = (counted(folder, emulator, *command, runs) for runs in (1, 2))
        found.append(f"{(twice - once) / 1e6:.3g} M")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["ds_cnn", "resnet8", "mobilenet_v1", "mobilenet_v2"])
    for flag, default in (("--types", "int8"), ("--cores", ",".join(CORTEX_A))):
        parser.add_argument(flag, default=default, type=lambda text: text.split(","))
    given = parser.parse_args()
    print(f"| model | type | {' | '.join(given.cores)} |\n|---|---|{'--:|' * len(given.cores)}")
    with TemporaryDirectory() as folder:
        MACHINE.build(Path(folder))
        for name, dtype in itertools.product(given.models, given.types):
            row = " | ".join(counts(name, dtype, given.cores, Path(folder)))
            print(f"| {Path(name).stem} | {dtype} | {row} |", flush=True)


if __name__ == "__main__":
    main()
