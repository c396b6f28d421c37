import subprocess
from pathlib import Path

import numpy as np
from kit.graphs import module_of
from kit.needs import needs_program

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents


@needs_program("gcc", "gcc")
def test_the_driver_survives_failing_calls_and_damaged_blobs(tmp_path):
    module = module_of(
        lambda b, x: b.emit(nn.Softmax(b.matmul(x, b.constant(np.eye(3, 4), F32)), 1)), x=Tensor((1, 3), F32)
    )
    artifact = intarsia.compile(module, backends=["gpu"], partitioner="priority", fallback=False)
    (blob,) = Contents(bytes(artifact)).blobs()
    files = [*sources.ROOT.glob("drivers/gpu*.c"), Path(__file__).with_name("faults.c")]
    checks = ("-Werror", "-Wno-unused-parameter", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    flags = (*sources.FLAGS, *checks, "-O0", "-fvisibility=default", "-rdynamic")
    subprocess.run(["gcc", *flags, *files, "-ldl", "-o", tmp_path / "faults"], check=True)
    done = subprocess.run(["./faults"], cwd=tmp_path, input=bytes(blob.data), stdout=subprocess.PIPE, check=True)
    refused_calls, refused_blobs = map(int, done.stdout.split())
    assert refused_calls > 40 and refused_blobs > 8 * 32
