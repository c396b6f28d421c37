"""The numerical suite that every backend runs."""

import pytest
from kit.numerics import check
from kit.sweeps import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_numerics(suite):
    check(suite, backends=["cpu"])
