"""A denied kind covers its quantized forms, in scripts and in denylists, and a misspelt one is not silent."""

import numpy as np
import pytest
from kit.devices import Toy, ToyDriver
from kit.onnx_models import model_of
from kit.tflite_files import Net, Type

import intarsia

OPERATORS = {"softmax": "SOFTMAX", "sigmoid": "LOGISTIC", "tanh": "TANH"}
ON_TOY = {"backends": [Toy(), "portable"], "partitioner": "priority"}


def quantized(kind, dtype, folder):
    net, limits = Net(), np.iinfo(dtype)
    steps, zero = 2**limits.bits, 0 if dtype == "int16" else limits.min + 128 * (kind == "tanh")
    result = Type(dtype, (2 if kind == "tanh" or dtype == "int16" else 1) / steps, zero)
    options = {"options": "Softmax", "beta": 1.0} if kind == "softmax" else {}
    net.op(OPERATORS[kind], [net.input(net.type(dtype), (2, 8))], result, **options)
    return net.save(folder), net.feed


def kinds_on_toy(artifact):
    return [op for region in artifact.report()["regions"] for op in region["ops"] if op != "cast"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("kind", OPERATORS)
def test_a_kind_covers_its_quantized_form(kind, dtype, tmp_path, caplog):
    model, feed = quantized(kind, dtype, tmp_path)
    (script := tmp_path / "script").write_text(f"deny {kind} on toy")
    (denylist := tmp_path / "denylist").write_text(f"toy {kind}")
    allowed = intarsia.compile(model, **ON_TOY)
    assert kinds_on_toy(allowed) and kind not in kinds_on_toy(allowed)
    for rule in ({"pipeline": script}, {"denylist": denylist}):
        assert not kinds_on_toy(intarsia.compile(model, **ON_TOY, **rule))
    session = intarsia.load(bytes(allowed), drivers=[ToyDriver()], denylist=denylist)
    session.run(feed)
    assert [region.cause for region in session.last_run.fallbacks] == ["line 1 of the denylist denies it"]
    assert "No op is called" not in caplog.text


def test_a_table_stands_for_each_op_that_it_replaced(tmp_path):
    model = model_of("""(int8[16] x) => (int8[16] y) {
        s = Constant <value = float {0.05}> () z = Constant <value = int8 {0}> ()
        real = DequantizeLinear(x, s, z) a = Erf(real) b = Exp(a) y = QuantizeLinear(b, s, z) }""")
    for kind, placed in (("erf", []), ("exp", []), ("tanh", ["table"])):
        (script := tmp_path / "script").write_text(f"deny {kind} on toy")
        assert kinds_on_toy(intarsia.compile(model, pipeline=script, **ON_TOY)) == placed


def test_an_unknown_kind_gets_a_suggestion(tmp_path, caplog):
    model, _ = quantized("softmax", "int8", tmp_path)
    (script := tmp_path / "script").write_text("deny conv on toy\ndeny sofmax on toy")
    (denylist := tmp_path / "denylist").write_text("toy c*v  # absent, and no mistake\ntoy Sofmax")
    artifact = intarsia.compile(model, pipeline=script, denylist=denylist, **ON_TOY)
    intarsia.load(bytes(artifact), denylist=denylist)
    in_list = "No op is called 'Sofmax', so line 2 of the denylist denies nothing. Did you mean 'softmax'?"
    in_script = "No op is called 'sofmax', so line 2 of the pipeline script denies nothing. Did you mean 'softmax'?"
    assert [message for message in caplog.messages if "No op" in message] == [in_list, in_script, in_list]
