"""`--tune`, and the profile and trace of `intarsia bench`."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from kit.networks import WINOGRAD, Network
from kit.numerics import build, check

import intarsia
from intarsia.dialects.types import F32
from intarsia.tools.cli.bench import command as bench
from intarsia.tools.driver import tuning


def layers(c):
    net = Network(c, 0, F32)
    x = c.expect(net.conv(net.input(1, 12, 36, 16), 24, (3, 3)), WINOGRAD)
    c.expect(net.depthwise(x, (3, 3)), WINOGRAD)


def test_tuning_measures_once_and_then_builds_the_same_bytes(tmp_path, monkeypatch):
    path = tmp_path / "tuned.json"
    first = check(layers, tune=path)
    stored = json.loads(path.read_text())
    assert len(stored["schedules"]) == 2

    monkeypatch.setattr(tuning, "load", lambda *_, **__: pytest.fail("measured again"))
    path.write_text("\ufeff" + path.read_text().replace("\n", "\r\n"))
    assert bytes(check(layers, tune=path)) == bytes(first)


def test_the_fastest_trial_is_kept(tmp_path, monkeypatch):
    def last_is_fastest(artifacts):
        kernels = artifacts[0].report()["regions"][0]["kernels"]
        return {kernel["name"]: np.arange(len(artifacts), 0, -1) for kernel in kernels}

    monkeypatch.setattr(tuning, "_times", last_is_fastest)
    check(layers, tune=tmp_path / "tuned.json")
    tuned, plain = (
        intarsia.compile(build(layers)[1], emit="lower", tune=tune) for tune in (tmp_path / "tuned.json", None)
    )
    pixels = [re.search(r"pixels = (\d+)", str(lowered))[1] for lowered in (tuned, plain)]
    assert pixels[0] != pixels[1]
    assert f"pixels={pixels[0]}" in (tmp_path / "tuned.json").read_text()


def test_a_file_of_something_else_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes.json").write_text('{"notes": 1}')
    with pytest.raises(intarsia.Error, match="as tuning results"):
        intarsia.compile(build(layers)[1], tune=path)
    assert path.read_text() == '{"notes": 1}'


def test_profile_and_trace(tmp_path):
    intarsia.compile(build(layers)[1]).save(artifact := tmp_path / "model.inta")
    arguments = [str(artifact), "--seconds", "0.01", "--profile"]
    figures = json.loads(CliRunner().invoke(bench, [*arguments, "--json", "--trace", str(tmp_path / "t.json")]).stdout)
    assert [kernel["ops"] for kernel in figures["kernels"]] == [["conv", "clamp"]] * 2
    assert all(kernel["time_us"] > 0 and kernel["limit_us"] > 0 for kernel in figures["kernels"])
    track, region, *kernels = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert track["args"] == {"name": "cpu"}
    assert [region["ts"] <= each["ts"] <= region["ts"] + region["dur"] for each in kernels] == [True, True]
    assert "2 CPU kernels, at " in CliRunner().invoke(bench, arguments).stdout
