"""`compile` says when much of a model's time will be spent in plain loops."""

import pytest
from kit.onnx_models import model_of

import intarsia


def warnings(caplog, doubles, floats, **options):
    graph = f"""(double[{doubles},{doubles}] x, float[{floats},{floats}] u) => (double[] y, float[] v) {{
        n = Neg(x) [precise] y = MatMul(n, x) v = MatMul(u, u) }}"""
    intarsia.compile(model_of(graph), **options)
    return [message for message in caplog.messages if "portable" in message]


def test_the_warning_names_the_slowest_op_and_the_reason(caplog):
    (message,) = warnings(caplog, 128, 8)
    assert "% of the predicted time is on portable kernels" in message
    assert "float64" in message
    assert "matmul 'precise'" in message


@pytest.mark.parametrize(
    ("doubles", "floats", "options"), [(64, 1024, {}), (4, 4, {}), (128, 8, {"backends": ["portable"]})]
)
def test_no_warning_for_a_small_share_a_short_run_or_the_users_own_choice(caplog, doubles, floats, options):
    assert not warnings(caplog, doubles, floats, **options)
