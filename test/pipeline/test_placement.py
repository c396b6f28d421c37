"""A script's rules reach the partitioner, and its assertions are held against the report."""

import pytest
from kit.devices import Toy, board, device
from kit.graphs import module_of

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor


def chain(b, x):
    for b.source, kind in (("stem/a", nn.Exp), ("stem/b", nn.Sin), ("middle", nn.Tanh), ("head", nn.Cos)):
        x = b.apply(kind, x)
    return x


def compiled(tmp_path, script, **options):
    (tmp_path / "rules").write_text(script)
    settings = {"backends": [Toy(), "portable"], "partitioner": "priority", "system": board(toy=device(link_gb_s=1))}
    module = module_of(chain, x=Tensor((256,), F32))
    return intarsia.compile(module, pipeline=tmp_path / "rules", **settings | options)


def test_rules_and_assertions_that_hold(tmp_path):
    script = """
        pin "stem/*" to portable
        if has(toy) and not shares_memory(toy) { deny tanh on toy }
        assert regions(toy) == 1 and ops(toy) == 25% and cost(toy) < 50% and macs(toy) == 0%
        assert host_ops == 3 and declined(toy) >= 1 and copied == 2KiB
        assert latency < 1s and energy > 0uJ and arena <= 1MiB and weights < 1kB
    """
    report = compiled(tmp_path, script).report()
    assert [region["ops"] for region in report["regions"]] == [["cos"]]
    assert "line 3 of the pipeline script" in next(op["reason"] for op in report["declined"] if op["name"] == "middle")


def test_every_assertion_that_fails_is_named(tmp_path):
    with pytest.raises(intarsia.Error) as raised:
        compiled(tmp_path, "deny middle on toy\nassert regions <= 1\nassert host_ops == 1\nassert ops(toy) >= 90%")
    first, second, _ = str(raised.value).splitlines()
    assert first.endswith("rules, line 2, column 1: `assert regions <= 1` fails: regions is 2.")
    assert second.endswith("line 4, column 1: `assert ops(toy) >= 90%` fails: ops(toy) is 75%.")


def test_a_resumed_compilation_keeps_the_script(tmp_path):
    ir = compiled(tmp_path, "assert regions == 7", emit="optimize", backends="portable", system=None)
    with pytest.raises(intarsia.Error, match="regions is 0"):
        intarsia.compile(ir)
