"""Runs the sweeps that are too slow for `make test` on a GPU backend: `python test/gpu/sweep.py webgpu`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from kit import packed_cases, sweeps
from kit.numerics import check

import intarsia

if __name__ == "__main__":
    options = {"backends": sys.argv[1], "fallback": False}
    # These three expect subnormals to be kept, and more of the elementary functions than a GPU promises.
    for suite in (
        each for each in sweeps.SUITES if each not in (sweeps.casts, sweeps.functions, sweeps.float_arithmetic)
    ):
        print(suite.__name__, "is right. Left to the CPU:", sorted(set(check(suite, **options).report()["host_ops"])))
    session = intarsia.load(
        bytes(intarsia.compile(packed_cases.module(), partitioner="priority", **options)), fallback=False
    )
    for given in map(packed_cases.inputs, (1, 4, 5, packed_cases.MOST_ROWS)):
        packed_cases.check(list(session.run(given).values()), given)
    print("The packed matrices are right.")
