"""Asks llvm-mca how many cycles the inner loops of 64-bit Arm take, since fewer instructions need not be fewer cycles.

    python bench/inner_loops.py [--mca llvm-mca-19]

It prints a table of docs/speed.md. Each loop has the tile that the scheduler gives a large product. The model knows a
core's pipelines and latencies, and takes every load to hit the cache. It needs Debian's llvm-19.
"""

import argparse
import re
import subprocess

from intarsia.codegen import toolchain
from intarsia.dialects import cpu
from intarsia.lowering.processors import target_of
from intarsia.lowering.vector.machine import Machine
from intarsia.support import llvm

# LLVM's models of the A53 and the A76 are not credible, so their nearest relatives stand in.
LOOPS: list[tuple[str, str, tuple[cpu.Multiply, ...]]] = [
    ("cortex-a53", "cortex-a55", ("i8_pairs",)),
    ("cortex-a55", "cortex-a55", ("i8_dot", "f32", "f16")),
    ("cortex-a76", "neoverse-n1", ("i8_dot", "f32", "f16")),
    ("cortex-a710", "neoverse-n2", ("i8_dot", "i8_matrix")),
]
UNIT = """#include "prelude.h"
#include "vector/include/half_sums.h"
void tile({kind} *restrict result, const char *x, const char *weights, inta_index turns) {{
  {kind} sums[{rows} * {registers}];
  UNROLL for (int i = 0; i < {rows} * {registers}; i++) sums[i] = result[i];
  multiply_{multiply}(sums, {rows}, {registers}, x, 1024, weights, (turns & 0xffff) * 8, 0, 0);
  UNROLL for (int i = 0; i < {rows} * {registers}; i++) result[i] = sums[i];
}}
"""


def row(core: str, model: str, multiply: cpu.Multiply, mca: str) -> str:
    target, step = target_of("aarch64", core, "float16"), cpu.MULTIPLY_STEPS[multiply]
    _, (rows, vectors) = Machine.of(target).best_tile(multiply, 840, 64, 960, False)
    kind = {"f32": "vf", "f16": "vh"}.get(multiply, "vi")
    unit = UNIT.format(kind=kind, rows=rows, registers=vectors // step.vectors, multiply=multiply)
    with toolchain.workspace() as folder:
        (folder / "tile.c").write_text(unit)
        includes = (f"-I{each}" for each in toolchain.INCLUDE_FOLDERS)
        text = llvm.clang(*target.flags, *toolchain.FLAGS, *includes, "-S", "tile.c", "-o", "-", folder=folder)
    loop = max((match[0] for match in re.finditer(r"^(\.LBB\w+):(?:(?!\n\.LBB).)*?\s\1$", text, re.M | re.S)), key=len)
    command = [mca, "-mtriple=aarch64", f"-mcpu={model}", "-iterations=100"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    instructions, cycles = (int(number) / 100 for number in re.findall(r"(?:Instructions|Cycles): +(\d+)", report))
    products = rows * 4 * vectors * 16 // step.activations.itemsize  # A turn takes 16 bytes of each row.
    figures = f"{products / instructions:.1f} | {products / cycles:.1f}"
    return f"| {core} | {model} | `{multiply}` | {rows} × {4 * vectors} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mca", default="llvm-mca-19")
    mca = parser.parse_args().mca
    print("| core | model | multiply | tile | products an instruction | products a cycle |\n|---|---|---|---|--:|--:|")
    for core, model, multiplies in LOOPS:
        for multiply in multiplies:
            print(row(core, model, multiply, mca), flush=True)


if __name__ == "__main__":
    main()
