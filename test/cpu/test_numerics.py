"""The vector kernels, compiled as users get them and run on two threads, against the evaluator."""

import pytest
from kit.networks import NETWORKS
from kit.numerics import check
from kit.sweeps import SUITES


@pytest.mark.parametrize("suite", SUITES + NETWORKS)
def test_numerics(suite):
    check(suite, backends=["cpu"])
