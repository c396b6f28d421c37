import subprocess
from pathlib import Path

import numpy as np
from kit.graphs import module_of
from kit.needs import needs_program

import intarsia
from intarsia.dialects import dims, nn
from intarsia.dialects.types import F32, I64, Tensor
from intarsia.importers.common.states import add_state, set_state
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents


def appending():
    n = dims.symbol("n", 1, 2)
    module = module_of(
        lambda b, at, rows: b.add(rows, b.constant([np.arange(4)], F32)), at=Tensor((n,), I64), rows=Tensor((n, 4), F32)
    )
    graph = module.body.block.first_op
    append = nn.Scatter(add_state(graph, "cache", Tensor((8, 4), F32)), *graph.block.args[:2], appends=True)
    set_state(graph, "cache", nn.Builder(graph.block, graph.block.first_op).emit(append))
    return module


@needs_program("gcc", "gcc")
def test_the_drivers_survive_failing_calls_and_damaged_blobs(tmp_path):
    files = [*sources.ROOT.glob("drivers/*gpu*.c"), Path(__file__).with_name("faults.c")]
    checks = ("-Werror", "-Wno-unused-parameter", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    flags = (*sources.FLAGS, *checks, "-O0", "-fvisibility=default", "-rdynamic")
    subprocess.run(["gcc", *flags, *files, "-ldl", "-o", tmp_path / "faults"], check=True)
    for backend in ("gpu", "webgpu"):
        artifact = intarsia.compile(appending(), backends=[backend], partitioner="priority", fallback=False)
        (blob,) = Contents(bytes(artifact)).blobs()
        assert np.frombuffer(blob.data, "<u4", 12)[9] == 1  # The header counts the appends.
        done = subprocess.run(["./faults"], cwd=tmp_path, input=bytes(blob.data), stdout=subprocess.PIPE, check=True)
        refused_calls, refused_blobs = map(int, done.stdout.split())
        assert refused_calls > 40 and refused_blobs > 8 * 32
