"""Trains a small convolutional classifier on scikit-learn's 8×8 digits, and writes it as ONNX.

    python train.py FOLDER

FOLDER receives digits.onnx, calibration.npy (some training images) and held_out.npz (images and their labels).
The data is E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits", from the UCI repository.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits

Floats = NDArray[np.float32]
Weights = dict[str, Floats]

LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "classify": (10, 32 * 4 * 4)}
HELD_OUT, CALIBRATION = 600, 200
EPOCHS, BATCH, RATE, MOMENTUM = 12, 32, 0.03, 0.9


def windows(x: Floats) -> Floats:
    """Each pixel's 3×3 neighbourhood: [batch, channels, y, x, 3, 3]."""
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolve(x: Floats, filters: Floats) -> Floats:
    return np.tensordot(windows(x), filters, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def gradients(weights: Weights, images: Floats, labels: NDArray[np.int64]) -> Weights:
    """Returns the gradients of the mean cross-entropy."""
    first = np.maximum(convolve(images, weights["conv1.weight"]) + weights["conv1.bias"][:, None, None], 0)
    second = np.maximum(convolve(first, weights["conv2.weight"]) + weights["conv2.bias"][:, None, None], 0)
    cells = second.reshape(-1, 32, 4, 2, 4, 2)
    pooled = cells.max((3, 5), keepdims=True)
    features = pooled.reshape(len(images), -1)
    logits = features @ weights["classify.weight"].T + weights["classify.bias"]
    powers = np.exp(logits - logits.max(1, keepdims=True))

    d_logits = (powers / powers.sum(1, keepdims=True) - np.eye(10, dtype=np.float32)[labels]) / len(images)
    d_pooled = (d_logits @ weights["classify.weight"]).reshape(pooled.shape)
    d_second = (d_pooled * (cells == pooled)).reshape(second.shape) * (second > 0)
    d_first = convolve(d_second, weights["conv2.weight"][..., ::-1, ::-1].swapaxes(0, 1)) * (first > 0)
    found = {"classify.weight": d_logits.T @ features, "classify.bias": d_logits.sum(0)}
    for name, x, d_y in (("conv1", images, d_first), ("conv2", first, d_second)):
        found[f"{name}.weight"] = np.tensordot(d_y, windows(x), ((0, 2, 3), (0, 2, 3)))
        found[f"{name}.bias"] = d_y.sum((0, 2, 3))
    return found


def train(images: Floats, labels: NDArray[np.int64], rng: np.random.Generator) -> Weights:
    weights: Weights = {}
    for name, shape in LAYERS.items():
        weights[f"{name}.weight"] = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    velocity = {name: np.zeros_like(array) for name, array in weights.items()}
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            for name, gradient in gradients(weights, images[batch], labels[batch]).items():
                velocity[name] = MOMENTUM * velocity[name] + gradient
                weights[name] -= RATE * (1 - epoch / EPOCHS) * velocity[name]
    return weights


def to_onnx(weights: Weights) -> onnx.ModelProto:
    def node(kind: str, name: str, x: str, **attributes: object) -> onnx.NodeProto:
        parameters = [f"{name}.weight", f"{name}.bias"] if name in LAYERS else []
        return helper.make_node(kind, [x, *parameters], [name], name, **attributes)

    graph = helper.make_graph(
        [
            node("Conv", "conv1", "image", pads=[1] * 4),
            node("Relu", "relu1", "conv1"),
            node("Conv", "conv2", "relu1", pads=[1] * 4),
            node("Relu", "relu2", "conv2"),
            node("MaxPool", "pool", "relu2", kernel_shape=[2, 2], strides=[2, 2]),
            node("Flatten", "flatten", "pool"),
            node("Gemm", "classify", "flatten", transB=1),
            node("Softmax", "probabilities", "classify"),
        ],
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    digits, rng = load_digits(), np.random.default_rng(0)
    order = rng.permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    weights = train(images[HELD_OUT:], labels[HELD_OUT:], rng)

    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(weights), folder / "digits.onnx")
    np.save(folder / "calibration.npy", images[HELD_OUT:][:CALIBRATION])
    np.savez(folder / "held_out.npz", images=images[:HELD_OUT], labels=labels[:HELD_OUT])
    print(f"Trained {folder / 'digits.onnx'} on {len(images) - HELD_OUT} digits, and held out {HELD_OUT}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
