"""Random graphs against ONNX Runtime. test/soak.py runs thousands."""

from kit.random_graphs import compiled, evaluated, faults


def test_the_default_passes():
    assert faults(range(120), evaluated("include default")) == []


def test_the_way_back():
    assert faults(range(120, 160), evaluated("include default, decompose, layout{to=nchw}, simplify")) == []


def test_a_wrong_answer_would_be_seen():
    def run(model, inputs):
        return {name: y * y.dtype.type(1.01) for name, y in evaluated("dce")(model, inputs).items()}

    assert len(faults(range(10), run)) >= 10


def test_random_placement():
    assert faults(range(200, 212), compiled(["cpu", "portable"], placement=0)) == []
