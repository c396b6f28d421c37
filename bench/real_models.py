"""Checks real models that are too heavy for CI: `python bench/real_models.py [CHECK...]`.

It needs `pip install -e '.[dev,test-torch]' transformers onnxscript`, and downloads models from Hugging Face.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx_runtime import open_session
from torch import nn

import intarsia

TOLERANCE = 5e-4
"""Of the largest magnitude in each expected output."""


def compare(label, results, expected):
    pairs = zip(results.values(), map(np.asarray, expected), strict=True)
    error = max(
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf for got, want in pairs
    )
    print(f"{label}: off by {error:.1e} of the largest output", flush=True)
    return error <= TOLERANCE


def session_of(model, **options):
    return intarsia.load(bytes(intarsia.compile(model, **options)), fallback=False)


def through_pt2(folder, label, model, **inputs):
    torch.export.save(torch.export.export(model.eval(), (), inputs), path := folder / "model.pt2")
    results = session_of(path).run({name: x.numpy() for name, x in inputs.items()})
    return compare(f"{label}.pt2", results, torch.utils._pytree.tree_leaves(model(**inputs)))


def through_onnx(folder, label, model, **inputs):
    torch.onnx.export(model.eval(), (), path := folder / "model.onnx", kwargs=inputs, verbose=False)
    feed = {name: x.numpy() for name, x in inputs.items()}
    return compare(f"{label}.onnx", session_of(path).run(feed), open_session(path, optimize=False).run(None, feed))


def settled(model, image):
    """With batch statistics that fit its random weights, so that the signal lives to the last layer."""
    for _ in range(30):
        model.train()(torch.randn(2, *image.shape[1:3], 64))
    return model


def resnet18(folder):
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model, image = transformers.ResNetForImageClassification(config), torch.randn(1, 3, 224, 224)
    return through_pt2(folder, "resnet18", settled(model, image), pixel_values=image)


class InvertedResidual(nn.Module):
    def __init__(self, inputs, kernel, wide, outputs, excite, activation, stride):
        super().__init__()
        expand = [unit(inputs, wide, activation=activation)] if wide != inputs else []
        self.spread = nn.Sequential(*expand, unit(wide, wide, kernel, stride, wide, activation))
        squeeze = (nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide // 4, 1), nn.ReLU(), nn.Conv2d(wide // 4, wide, 1))
        self.gate = nn.Sequential(*squeeze, nn.Hardsigmoid()) if excite else None
        self.project = unit(wide, outputs, activation=nn.Identity)

    def forward(self, x):
        y = self.spread(x)
        y = self.project(y * self.gate(y) if self.gate else y)
        return y.add_(x) if y.shape == x.shape else y


def unit(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.Hardswish):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation(inplace=True))


def mobilenetv3(folder):
    """The small one, of Howard et al., "Searching for MobileNetV3", with random weights."""
    relu, swish = nn.ReLU, nn.Hardswish
    rows = [(16, 3, 16, 16, True, relu, 2), (16, 3, 72, 24, False, relu, 2), (24, 3, 88, 24, False, relu, 1)]
    rows += [(24, 5, 96, 40, True, swish, 2), *[(40, 5, 240, 40, True, swish, 1)] * 2, (40, 5, 120, 48, True, swish, 1)]
    rows += [
        (48, 5, 144, 48, True, swish, 1),
        (48, 5, 288, 96, True, swish, 2),
        *[(96, 5, 576, 96, True, swish, 1)] * 2,
    ]
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(576, 1024), swish(), nn.Dropout(), nn.Linear(1024, 1000))
    model = nn.Sequential(unit(3, 16, 3, 2), *(InvertedResidual(*row) for row in rows), unit(96, 576), *head)
    return through_pt2(folder, "mobilenetv3", settled(model, image := torch.randn(1, 3, 224, 224)), input=image)


def tokens(length):
    mask = (torch.arange(length) <= length * 0.8).long()[None]
    ids = torch.randint(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}


def minilm(folder):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", use_cache=False)
    return through_pt2(folder, "minilm", model, **tokens(128))


def vit(folder):
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return through_onnx(folder, "vit", model, pixel_values=torch.randn(1, 3, 224, 224))


def whisper(folder):
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return through_onnx(folder, "whisper_encoder", model, input_features=torch.randn(1, 80, 3000))


def lengths(folder):
    """One MiniLM artifact at four lengths, and its time at 128 beside that of a fixed shape."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sessions = [session_of(path, dims={"sequence_length": size}) for size in ("1..512", 128)]
    feeds = {n: {name: x.numpy() for name, x in tokens(n).items()} for n in (1, 7, 128, 512)}
    reference = open_session(path, optimize=False)
    right = [compare(f"minilm at {n}", sessions[0].run(feed), reference.run(None, feed)) for n, feed in feeds.items()]
    times = [[cpu_time(session, feeds[128]) for session in sessions] for _ in range(30)]
    variable, fixed = np.median(times, 0)
    print(
        f"minilm at 128: {variable * 1e3:.1f} ms of CPU with a variable length, {fixed * 1e3:.1f} ms with a fixed one"
    )
    return all(right) and variable <= 1.15 * fixed


def cpu_time(session, feed):
    start = time.thread_time()
    session.run(feed)
    return time.thread_time() - start


def large(folder, layers=36, width=4096):
    """2.25 GiB of external weights. The compiler's peak memory counts the pages that it maps."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    x = want = rng.standard_normal((1, width), "float32")
    with (folder / "weights").open("wb") as stream:
        for index in range(layers):
            weight = (rng.random((width, width), "float32") - 0.5) * (12 / width) ** 0.5
            weights.append(proto := onnx.TensorProto(name=f"w{index}", dims=weight.shape, data_type=1, data_location=1))
            for key, value in {"location": "weights", "offset": stream.tell(), "length": weight.nbytes}.items():
                proto.external_data.add(key=key, value=str(value))
            weight.tofile(stream)
            nodes.append(f"p{index} = MatMul(x{index}, w{index}) x{index + 1} = Tanh(p{index})")
            want = np.tanh(want @ weight)
    graph = f"g (float[1,{width}] x0) => (float[] x{layers}) {{ {' '.join(nodes)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(weights)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    script = "import intarsia, sys; intarsia.compile(sys.argv[1] + '.onnx').save(sys.argv[1] + '.inta')"
    subprocess.run([sys.executable, "-c", script, folder / "large"], check=True)
    ratio = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / (folder / "weights").stat().st_size
    print(f"large: compiled in {ratio:.2f} times the memory of its weights")
    return compare("large", intarsia.load(folder / "large.inta").run({"x0": x}), [want]) and ratio < 1.5


CHECKS = {check.__name__: check for check in (resnet18, mobilenetv3, minilm, vit, whisper, lengths, large)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}; by default all")
    failed = []
    for name in parser.parse_args().checks or CHECKS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            if not CHECKS[name](Path(folder)):
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
