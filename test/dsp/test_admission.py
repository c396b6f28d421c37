import pytest
from kit.numerics import Cases

from intarsia.backends.dsp import Dsp
from intarsia.dialects import dims, nn
from intarsia.dialects.types import I8, I32, I64, U8


def resize(c, size, dtype=U8):
    return nn.Resize(c.input((1, 8, 8, 3), dtype), "nhwc", size, "bilinear", "half_pixel")


@pytest.mark.parametrize(
    "make, category, words",
    [
        (lambda c: nn.Abs(c.input((4,))), "type", "float32"),
        (lambda c: nn.Abs(c.input((4,), I64)), "type", "int64"),
        (lambda c: nn.Abs(c.input((dims.symbol("n", 1, 4),), I32)), "dynamic shape", "varies"),
        (lambda c: nn.Abs(c.input((0,), I32)), "unsupported", "empty"),
        (lambda c: nn.Abs(c.input((2**27,), I32)), "unsupported", "256 MiB"),
        (lambda c: nn.MatMul(c.input((2, 4), I8), c.input((4, 2), I8)), "unsupported", "not constants"),
        (lambda c: nn.MatMul(c.input((2, 4), I32), c.weights((4, 2), I32)), "type", "8 or 16 bits"),
        (lambda c: nn.Gather(c.input((4,), I8), c.input((2,), I32), 0), "unsupported", "gather"),
        (lambda c: resize(c, (5, 5)), "quantization", "floats"),
    ],
)
def test_it_says_why_it_declines(make, category, words):
    reason = Dsp().decline(make(Cases()))
    assert reason.category == category and words in reason.text


@pytest.mark.parametrize(
    "size, dtype, exact", [((4, 32), U8, True), ((4, 5), U8, False), ((1024, 8), U8, False), ((4, 4), I8, False)]
)
def test_a_float_resize_becomes_fixed_point_only_where_no_bit_changes(size, dtype, exact):
    c = Cases()
    assert (Dsp().rewrite(resize(c, size, dtype), c) is not None) == exact
    assert len(c.block.ops) == exact
