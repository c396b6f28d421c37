from kit.numerics import check

from intarsia.dialects import nn


def residuals_at_another_pace(c):
    """The sum reads the convolution's own input, but not the rows that the window does."""
    for shape, kernel, stride, pad in (((1, 1, 1, 6), 1, 2, 0), ((1, 3, 3, 8), 3, 2, 2), ((1, 1, 5, 8), 3, 1, 2)):
        for groups in (1, shape[3]):
            x, weight = c.input(shape), c.weights((shape[3], kernel, 1, shape[3] // groups))
            y = c.emit(nn.Conv(x, weight, None, "nhwc", (stride, 1), before=(pad, 0), after=(pad, 0), groups=groups))
            c.expect(c.add(x, y))


def test_residuals_at_another_pace():
    assert check(residuals_at_another_pace, backends=["cpu"]).report()["regions"]
