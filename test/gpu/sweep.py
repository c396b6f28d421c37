"""Runs the sweeps that are too slow for `make test` on a GPU backend: `python test/gpu/sweep.py webgpu`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import click
import numpy as np
from kit import gpus, packed_cases, sweeps
from kit.numerics import check

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import I8, U8, Quant
from intarsia.lowering.gpu.schedules import GpuModel

# These three expect subnormals to be kept, and more of the elementary functions than a GPU promises.
_TOO_STRICT = (sweeps.casts, sweeps.functions, sweeps.float_arithmetic)


def rare_integers(c):
    """Weights with a zero point for each channel, or that are no constant, take no dot product."""
    x, zeros = c.input((1, 6, 5, 7), U8, Quant.of(1, 99)), Quant.of(np.ones(6), np.arange(6), 0)
    c.expect(nn.Conv(x, c.weights((6, 2, 2, 3), I8, zeros), None, "nchw", before=(1, 0), groups=2))
    c.expect(nn.Conv(x, c.weights((8, 2, 2, 6), I8, Quant.of(1, -3)), None, "nchw", after=(1, 1)))
    c.expect(c.matmul(x, c.input((7, 9), I8, Quant.of(1, 5))))


@click.command()
@click.argument("backend")
@click.argument("names", nargs=-1)
@click.option("--schedule", default=0, help="Gives each kernel this one of the schedules that --tune would try.")
def main(backend, names, schedule):
    """NAMES are suites, or `packed`. All are run by default."""
    listed, options = GpuModel.schedules, {"backends": backend, "fallback": False}
    GpuModel.schedules = lambda *given: [(each := listed(*given))[schedule % len(each)]]
    for suite in (*sweeps.SUITES, gpus.quantized_layers, gpus.varying_layers, rare_integers):
        if suite.__name__ in names or not (names or suite in _TOO_STRICT):
            left = sorted(set(check(suite, **options).report()["host_ops"]))
            click.echo(f"{suite.__name__} is right. Left to the CPU: {left}")
    if "packed" in names or not names:
        artifact = intarsia.compile(packed_cases.module(), partitioner="priority", **options)
        session = intarsia.load(bytes(artifact), fallback=False)
        for given in map(packed_cases.inputs, (1, 4, 5, packed_cases.MOST_ROWS)):
            packed_cases.check(list(session.run(given).values()), given)
        click.echo(f"packed is right. Left to the CPU: {artifact.report()['host_ops']}")


if __name__ == "__main__":
    main()
