"""Well-known architectures as ONNX models, with seeded random weights. Their speed does not depend on training."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """Builds a graph on an image [1, 3, size, size], and keeps count of each value's channels."""

    def __init__(self, size: int) -> None:
        self.size, self.rng = size, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.channels = {"image": 3}

    def constant(self, values: object, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind: str, *inputs: str, channels: int = 0, **attributes: object) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def conv(self, x: str, outputs: int, kernel: int = 1, stride: int = 1, act: str = "relu", groups: int = 1) -> str:
        shape = (outputs, self.channels[x] // groups, kernel, kernel)
        weight = self.rng.normal(0, ((2 if act else 0.5) / np.prod(shape[1:])) ** 0.5, shape)
        operands = x, self.constant(weight), self.constant(self.rng.normal(0, 0.1, outputs))
        y = self.op("Conv", *operands, channels=outputs, strides=[stride] * 2, pads=[kernel // 2] * 4, group=groups)
        match act:
            case "relu6":
                return self.op("Clip", y, self.constant(0), self.constant(6))
            case "silu":
                return self.op("Mul", y, self.op("Sigmoid", y))
        return self.op(act.title(), y) if act else y

    def depthwise(self, x: str, kernel: int, stride: int, act: str) -> str:
        return self.conv(x, self.channels[x], kernel, stride, act, self.channels[x])

    def pool(self, x: str, kernel: int, stride: int) -> str:
        return self.op("MaxPool", x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[(kernel - 1) // 2] * 4)

    def concat(self, *parts: str) -> str:
        return self.op("Concat", *parts, channels=sum(self.channels[part] for part in parts), axis=1)

    def half(self, x: str, which: int) -> str:
        size = self.channels[x] // 2
        bounds = (self.constant([number], np.int64) for number in (which * size, (which + 1) * size, 1))
        return self.op("Slice", x, *bounds, channels=size)

    def doubled(self, x: str, mode: str) -> str:
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} if mode == "nearest" else {}
        return self.op("Resize", x, "", self.constant([1, 1, 2, 2]), mode=mode, **nearest)

    def classify(self, x: str) -> str:
        weight = self.constant(self.rng.normal(0, 0.03, (1000, self.channels[x])))
        return self.op("Gemm", self.op("Flatten", self.op("GlobalAveragePool", x)), weight, transB=1)

    def model(self, *outputs: str) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, self.size, self.size])
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", [image], results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def _inverted_residuals(stages: list[tuple[int, int, int, int, int]], act: str, excite: bool) -> onnx.ModelProto:
    net = Net(224)
    x = net.conv("image", 32, 3, 2, act)
    for expansion, outputs, repeats, first_stride, kernel in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            inputs = net.channels[x]
            y = net.depthwise(net.conv(x, inputs * expansion, act=act) if expansion > 1 else x, kernel, stride, act)
            if excite:
                squeezed = net.conv(net.op("GlobalAveragePool", y), inputs // 4, act=act)
                y = net.op("Mul", y, net.conv(squeezed, net.channels[y], act="sigmoid"))
            y = net.conv(y, outputs, act="")
            x = net.op("Add", x, y) if (stride, inputs) == (1, outputs) else y
    return net.model(net.classify(net.conv(x, 1280, act=act)))


def mobilenet_v2() -> onnx.ModelProto:
    stages = zip([1] + [6] * 6, (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), [3] * 7)
    return _inverted_residuals(list(stages), "relu6", excite=False)


def efficientnet_b0() -> onnx.ModelProto:
    widths, kernels = (16, 24, 40, 80, 112, 192, 320), (3, 3, 5, 3, 5, 5, 3)
    stages = zip([1] + [6] * 6, widths, (1, 2, 2, 3, 3, 4, 1), (1, 2, 2, 2, 1, 2, 1), kernels)
    return _inverted_residuals(list(stages), "silu", excite=True)


def resnet50() -> onnx.ModelProto:
    net = Net(224)
    x = net.pool(net.conv("image", 64, 7, 2), 3, 2)
    for width, repeats in zip((64, 128, 256, 512), (3, 4, 6, 3)):
        for index in range(repeats):
            stride = 2 if index == 0 and width > 64 else 1
            y = net.conv(net.conv(net.conv(x, width), width, 3, stride), 4 * width, act="")
            x = net.op("Relu", net.op("Add", y, x if index else net.conv(x, 4 * width, 1, stride, "")))
    return net.model(net.classify(x))


def squeezenet() -> onnx.ModelProto:
    net = Net(224)
    x = net.conv("image", 64, 3, 2)
    for index, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
        x = net.conv(net.pool(x, 3, 2) if index in (0, 2, 4) else x, width)
        x = net.concat(net.conv(x, 4 * width), net.conv(x, 4 * width, 3))
    return net.model(net.op("GlobalAveragePool", net.conv(x, 1000)))


def shufflenet_v2() -> onnx.ModelProto:
    net = Net(224)
    x = net.pool(net.conv("image", 24, 3, 2), 3, 2)
    for width, repeats, size in ((58, 4, 28), (116, 8, 14), (232, 4, 7)):
        for index in range(repeats):
            left = net.half(x, 0) if index else net.conv(net.depthwise(x, 3, 2, ""), width)
            right = net.depthwise(net.conv(net.half(x, 1) if index else x, width), 3, 1 if index else 2, "")
            x = net.concat(left, net.conv(right, width))
            x = net.op("Reshape", x, net.constant([1, 2, width, size, size], np.int64))
            x = net.op("Transpose", x, perm=[0, 2, 1, 3, 4])
            x = net.op("Reshape", x, net.constant([1, 2 * width, size, size], np.int64))
    return net.model(net.classify(net.conv(x, 1024)))


def unet() -> onnx.ModelProto:
    net, x, skips = Net(128), "image", []
    for width in (16, 32, 64):
        skips.append(net.conv(net.conv(x, width, 3), width, 3))
        x = net.pool(skips[-1], 2, 2)
    x = net.conv(net.conv(x, 128, 3), 128, 3)
    for skip in reversed(skips):
        x = net.conv(net.conv(net.concat(net.doubled(x, "linear"), skip), net.channels[skip], 3), net.channels[skip], 3)
    return net.model(net.conv(x, 1, act="sigmoid"))


def detector() -> onnx.ModelProto:
    """A backbone and neck in the manner of the small YOLOs: split-and-join blocks, SiLU, pyramid pooling."""
    net = Net(320)

    def block(x: str, width: int, repeats: int) -> str:
        x = net.conv(x, width, act="silu")
        parts = [net.half(x, 0), net.half(x, 1)]
        for _ in range(repeats):
            y = net.conv(net.conv(parts[-1], width // 2, 3, act="silu"), width // 2, 3, act="silu")
            parts.append(net.op("Add", parts[-1], y))
        return net.conv(net.concat(*parts), width, act="silu")

    levels = [net.conv("image", 16, 3, 2, "silu")]
    for width, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(block(net.conv(levels[-1], width, 3, 2, "silu"), width, repeats))
    pyramid = [net.conv(levels[-1], 128, act="silu")]
    for _ in range(3):
        pyramid.append(net.pool(pyramid[-1], 5, 1))
    heads = [net.conv(net.concat(*pyramid), 256, act="silu")]
    for level in (levels[-2], levels[-3]):
        heads.append(block(net.concat(net.doubled(heads[-1], "nearest"), level), net.channels[level], 1))
    return net.model(*(net.conv(net.conv(head, 64, 3, act="silu"), 84, act="") for head in heads))


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    each.__name__: each for each in (mobilenet_v2, efficientnet_b0, shufflenet_v2, squeezenet, resnet50, unet, detector)
}
