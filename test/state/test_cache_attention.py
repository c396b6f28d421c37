"""The kernels of `nn.cache_attention`."""

import pytest
from kit.decoders import cache_attentions
from kit.numerics import check


@pytest.mark.parametrize(("backend", "kernel"), [("cpu", "cpu.cache_attention"), ("portable", "host.kernel")])
def test_numerics(backend, kernel):
    report = check(cache_attentions, backends=[backend]).report()
    kinds = [each["kind"] for region in report["regions"] + report["host_regions"] for each in region["kernels"]]
    assert kinds == [kernel] * 4
