"""IR that a user edits between phases."""

import pytest
from kit.onnx_models import model_of

import intarsia

MODEL = model_of("(float[64, 64] x) => (float[64, 64] y) { a = MatMul(x, w) y = Tanh(a) }", w=(64, 64))


def resumed(tmp_path, old="", new="", **options):
    intarsia.compile(MODEL, emit="partition", **options).save(path := tmp_path / "model.mlir")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return intarsia.compile(path).report()


def test_a_verifier_error_has_its_line(tmp_path):
    with pytest.raises(intarsia.Error, match=r"at line (\d+): nn.tanh") as caught:
        resumed(tmp_path, "nn.tanh(", "nn.tanh(%0, ")
    line = int(str(caught.value).partition("at line ")[2].partition(":")[0])
    assert "nn.tanh" in (tmp_path / "model.mlir").read_text().splitlines()[line - 1]


def test_an_edit_is_priced_afresh(tmp_path):
    edited = resumed(tmp_path, 'backend = "cpu"', 'backend = "portable"')
    direct = intarsia.compile(MODEL, backends="portable").report()
    assert edited["predicted"] == pytest.approx(direct["predicted"], rel=1e-4)
    assert edited["host_regions"][0]["latency_us"] == pytest.approx(direct["predicted"]["latency_us"], rel=1e-4)


def test_reasons_last_only_until_an_edit(tmp_path):
    assert resumed(tmp_path, backends="dsp,cpu")["declined"]
    assert not resumed(tmp_path, "nn.tanh", "nn.neg", backends="dsp,cpu")["declined"]
