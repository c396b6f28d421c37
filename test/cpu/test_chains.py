import pytest
from kit.numerics import check

from intarsia.dialects import nn


def residuals_at_another_pace(c):
    """The sum reads the convolution's own input, but not the rows that the window does."""
    for shape, kernel, stride, pad in (((1, 1, 1, 6), 1, 2, 0), ((1, 3, 3, 8), 3, 2, 2), ((1, 1, 5, 8), 3, 1, 2)):
        for groups in (1, shape[3]):
            x, weight = c.input(shape), c.weights((shape[3], kernel, 1, shape[3] // groups))
            y = c.emit(nn.Conv(x, weight, None, "nhwc", (stride, 1), before=(pad, 0), after=(pad, 0), groups=groups))
            c.expect(c.add(x, y))


def transposes_between_layers(c):
    for kernel, stride in ((1, 1), (1, 3), (3, 1)):
        x = c.emit(nn.Conv(c.input((9, 12, 12, 1)), c.weights((33, kernel, kernel, 1)), None, "nhwc", (stride, stride)))
        x = c.transpose(c.apply(nn.Abs, x), (0, 2, 1, 3))
        c.expect(nn.Conv(x, c.weights((9, 1, 1, 33)), None, "nhwc", before=(2, 2)), steps=32)


def constant_images(c):
    """Too large, once convolved, to be folded; or with a bias that is not known."""
    y = c.emit(nn.Conv(c.weights((1, 40, 40, 2)), c.weights((32, 2, 2, 2)), None, "nhwc"))
    c.expect(c.add(y, c.input((1, 39, 39, 32))))
    c.expect(nn.Conv(c.weights((1, 9, 9, 8)), c.weights((8, 3, 3, 1)), c.input((8,)), "nhwc", groups=8))


def sparse_windows(c):
    """Taps and pixels so far apart that no loop may be unrolled over what lies between them."""
    for stride, dilation in ((1, 2048), (300, 1), (7, 5)):
        x, weight = c.input((1, 1, 4200, 9)), c.weights((9, 1, 3, 1))
        c.expect(nn.Conv(x, weight, None, "nhwc", (1, stride), (1, dilation), groups=9))


@pytest.mark.parametrize("suite", [constant_images, sparse_windows])
def test_unusual_layers(suite):
    assert check(suite, backends=["cpu"]).report()["regions"]


@pytest.mark.parametrize("suite", [residuals_at_another_pace, transposes_between_layers])
def test_rows_that_do_not_advance_together(suite):
    assert check(suite, backends=["cpu"]).report()["regions"]
