"""Runs integer .tflite models on every emulated target, against LiteRT's reference kernels, and prints their RAM.

PYTHONPATH=test python test/targets/measure.py MODEL.tflite... [--max-ram 48KiB] [--only cortex-m4]
"""

import argparse
import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from kit.graphs import random_array
from kit.targets import Firmware, Linux, through_runner, wasi_command

import intarsia

LINUX = {
    "aarch64": ("aarch64-linux-gnu", "cortex-a53"),
    "aarch64-dotprod": ("aarch64-linux-gnu", "cortex-a76"),
    "arm": ("arm-linux-gnueabihf", "cortex-a7"),
    "riscv64": ("riscv64-linux-gnu", "sifive-u54"),
}
TARGETS = (*LINUX, "wasm32", "cortex-m4", "cortex-m55")


def reference(path):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    inputs = []
    for each in interpreter.get_input_details():
        inputs.append(random_array(np.random.default_rng(0), each["shape"], each["dtype"]))
        interpreter.set_tensor(each["index"], inputs[-1])
    interpreter.invoke()
    return inputs, [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def on_target(target, path, inputs, expected, folder, **options):
    """The outputs, and a word on memory."""
    if target.startswith("cortex-m"):
        firmware = Firmware(path, inputs, expected, folder, target="thumb", cpu=target, **options)
        outputs, report = firmware.on_cortex_m(target), firmware.sources.report()
        memory = report["memory"]
        extra = memory["extra_macs"] / (report["macs"] - memory["extra_macs"])
        return outputs, f"arena {memory['arena_bytes']}, RAM {firmware.ram}, code {firmware.code}, extra {extra:.1%}"
    if target == "wasm32":
        artifact = intarsia.compile(path, target=target, **options)
        command = wasi_command(artifact, folder)
    else:
        triple, cpu = LINUX[target]
        artifact = intarsia.compile(path, target=triple, cpu=cpu, **options)
        if not (folder / triple).exists():
            Linux(triple).build(folder / triple)
        command = Linux(triple).command(folder / triple, cpu)
    outputs = through_runner(command, artifact, inputs, len(expected), folder)
    return outputs, f"arena {artifact.report()['memory']['arena_bytes']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--max-ram")
    parser.add_argument("--input-band", type=int)
    parser.add_argument("--only", action="append", choices=TARGETS)
    arguments, wrong = parser.parse_args(), 0
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        for path in arguments.models:
            inputs, expected = reference(path)
            for target in arguments.only or TARGETS:
                options = {"max_ram": arguments.max_ram, "input_band": arguments.input_band}
                outputs, memory = on_target(target, path, inputs, expected, Path(folder), **options)
                is_right = all(map(np.array_equal, outputs, expected))
                wrong += not is_right
                print(f"{path.stem:18} {target:16} {'same bits' if is_right else 'WRONG':10} {memory}", flush=True)
    return wrong


if __name__ == "__main__":
    sys.exit(main())
