"""Times a float32 product in which some of the inputs or weights are subnormal. Run it with nothing else running."""

import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import intarsia

ROWS, DEPTH = 64, 256
SHARE = 0.01


def microseconds(x: np.ndarray, weight: np.ndarray) -> float:
    x_info, y_info = (helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name in "xy")
    product, stored = helper.make_node("MatMul", ["x", "w"], ["y"]), numpy_helper.from_array(weight, "w")
    model = helper.make_model(helper.make_graph([product], "product", [x_info], [y_info], [stored]))
    session, times = intarsia.load(bytes(intarsia.compile(model))), []
    for _ in range(100):
        start = time.perf_counter()
        session.run({"x": x})
        times.append(time.perf_counter() - start)
    return 1e6 * float(np.median(times))


def main() -> None:
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((ROWS, DEPTH), np.float32), rng.standard_normal((DEPTH, DEPTH), np.float32)
    tiny_x, tiny_weight = (np.where(rng.random(each.shape) < SHARE, np.float32(1e-40), each) for each in (x, weight))
    usual = microseconds(x, weight)
    for name, operands in (("inputs", (tiny_x, weight)), ("weights", (x, tiny_weight))):
        print(
            f"With {SHARE:.0%} of the {name} subnormal, it takes {microseconds(*operands) / usual:.1f} times as long."
        )


if __name__ == "__main__":
    main()
