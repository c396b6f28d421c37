"""A small detector of red, green and blue squares, as ONNX. Its weights are set by hand, so it needs no training."""

import numpy as np
import onnx
import onnx.parser
from onnx.numpy_helper import from_array

COLOURS = ("red", "green", "blue")
FRAME, SIDE, STRIDE = 128, 32, 8
CELLS = (FRAME - SIDE) // STRIDE + 1

GRAPH = f"""<ir_version: 10, opset_import: ["": 21]>
detector (uint8[1,{FRAME},{FRAME},3] frame) => (float[1,{CELLS**2},4] boxes, int64[N,3] found) {{
    [resize_input] pixels = DequantizeLinear(frame, step, zero)
    [resize_planes] planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    [resize] halved = Resize<mode = "linear">(planes, , half)
    [resize_output] small = QuantizeLinear(halved, step, zero)

    [backbone_small] small_real = DequantizeLinear(small, step, zero)
    [backbone_w1] w1 = DequantizeLinear(opponents, weight_step)
    [backbone_colours] colours_real = Conv<strides = [4, 4]>(small_real, w1)
    [backbone_colours_q] colours = QuantizeLinear(colours_real, step, zero)
    [backbone_colours_dq] colours_again = DequantizeLinear(colours, step, zero)
    [backbone_w2] w2 = DequantizeLinear(window, weight_step)
    [backbone_cover] cover_real = Conv<group = 3>(colours_again, w2)
    [backbone_cover_q] cover = QuantizeLinear(cover_real, step, zero)

    features = DequantizeLinear(cover, step, zero)
    [head_logits] logits = Conv(features, gain, threshold)
    [head_chances] chances = Sigmoid(logits)
    [head_scores] scores = Reshape(chances, by_colour)
    [head_shifts] shifts = Conv<pads = [1, 1, 1, 1]>(features, slopes)
    [head_corners] corners = Add(shifts, anchors)
    [head_rows] rows = Reshape(corners, by_corner)
    [head_boxes] boxes = Transpose<perm = [0, 2, 1]>(rows)

    [suppress] found = NonMaxSuppression(boxes, scores, most, overlap, least_score)
}}"""


def detector() -> onnx.ModelProto:
    """The backbone finds how much of each window has each colour. The head moves each box up the slope of that."""
    slopes = np.zeros((4, 3, 3, 3))
    slopes[0::2, :, :, 1] = slopes[1::2, :, 1, :] = np.array([-1, 0, 1]) * SIDE / 2
    origins = np.indices((CELLS, CELLS)) * STRIDE
    constants = {
        "step": np.float32(1 / 255),
        "zero": np.uint8(0),
        "weight_step": np.float32(1 / 1024),
        "half": np.float32([1, 1, 0.5, 0.5]),
        "opponents": np.int8(np.broadcast_to((96 * np.eye(3) - 32)[..., None, None], (3, 3, 4, 4))),
        "window": np.full((3, 1, 4, 4), 64, np.int8),
        "gain": np.float32(10 * np.eye(3)[..., None, None]),
        "threshold": np.float32([-6, -6, -6]),
        "slopes": np.float32(slopes),
        "anchors": np.float32(np.concatenate([origins, origins + SIDE])[None]),
        "by_colour": np.int64([1, 3, -1]),
        "by_corner": np.int64([1, 4, -1]),
        "most": np.int64([4]),
        "overlap": np.float32([0.3]),
        "least_score": np.float32([0.5]),
    }
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in constants.items())
    return model


def scene(corners: list[tuple[int, int]]) -> np.ndarray:
    """A noisy frame with a square of each colour, at these tops and lefts."""
    frame = np.random.default_rng(0).integers(0, 40, (1, FRAME, FRAME, 3), np.uint8)
    for colour, (top, left) in enumerate(corners):
        frame[0, top : top + SIDE, left : left + SIDE, colour] = 255
    return frame
