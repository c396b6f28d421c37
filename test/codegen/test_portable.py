"""Portable kernels as users get them: compiled by clang, linked into a blob, and run by the runtime."""

import numpy as np
import pytest
from kit import sweeps
from kit.graphs import module_of
from kit.numerics import check

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, I64, U64, Tensor

# test_sanitized.py runs every suite. These are the ones that depend on the compiler, on threads, or on the frame.
SUITES = (sweeps.functions, sweeps.orderings, sweeps.conversions, sweeps.empty_tensors, sweeps.variable_shapes)


@pytest.mark.parametrize("suite", SUITES)
def test_numerics(suite):
    assert not check(suite, backends=["portable"]).report()["regions"]


@pytest.mark.parametrize(("dtype", "wrong"), [(I64, (5, -6, 2**63 - 1, -(2**63))), (U64, (5, 2**64 - 1))])
def test_an_index_out_of_range_fails_the_run_and_names_the_node(dtype, wrong):
    def lookup(b, table, ids):
        b.source = "embedding */"
        return b.gather(table, ids)

    module = module_of(lookup, table=Tensor((5, 3), F32), ids=Tensor((2,), dtype))
    session = intarsia.load(bytes(intarsia.compile(module, backends=["portable"])))
    table = np.arange(15, dtype=F32).reshape(5, 3)
    for index in wrong:
        with pytest.raises(intarsia.Error, match=r"embedding \*/.*out of range"):
            session.run({"table": table, "ids": np.array([0, index], dtype)})
    assert (session.run({"table": table, "ids": np.array([4, 0], dtype)})["y0"] == table[[4, 0]]).all()


def test_a_region_of_many_kernels_runs_them_in_order():
    def chain(b, x):
        for _ in range(140):
            x = b.emit(nn.Accumulate(x, "sum", 0))
        return x

    artifact = intarsia.compile(module_of(chain, x=Tensor((3,), I64)), backends=["portable"])
    assert intarsia.load(bytes(artifact)).run({"x": np.array([1, 0, 0])})["y0"].tolist() == [1, 140, 140 * 141 // 2]
