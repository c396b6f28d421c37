"""A partitioner that gives the GPU each heavy layer, and the cheap ops that follow one."""

import sys
from collections.abc import Sequence

import intarsia


def heavy_layers(ops: Sequence[intarsia.Candidate]) -> dict[intarsia.Candidate, str]:
    tags = {}
    for op in ops:  # Each op comes after its inputs.
        is_heavy = op.macs > 1_000_000
        follows_one = any(source in tags for source in op.inputs) and not op.macs
        if "gpu" in op.costs_us and (is_heavy or follows_one):
            tags[op] = "gpu"
    return tags  # The rest stay on the CPU.


if __name__ == "__main__":
    model, output = sys.argv[1:]
    intarsia.compile(model, backends="gpu,cpu", partitioner=heavy_layers).save(output)
