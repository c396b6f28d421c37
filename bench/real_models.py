"""Checks real models that are too heavy for CI: `python bench/real_models.py [CHECK...]`.

It needs `pip install -e '.[dev,test-torch]' transformers onnxscript`, and downloads models from Hugging Face.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from timeit import timeit

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx_runtime import open_session
from torch import nn
from torch.utils._pytree import tree_leaves

import intarsia

TOLERANCE = 5e-4
"""The error allowed, as a share of the largest magnitude in each expected output."""


def compare(label, results, expected):
    pairs = zip(results.values(), map(np.asarray, expected), strict=True)
    error = max(
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf for got, want in pairs
    )
    print(f"{label}: off by {error:.1e} of the largest output", flush=True)
    return error <= TOLERANCE


def session_of(model, **options):
    return intarsia.load(bytes(intarsia.compile(model, **options)), threads=1, fallback=False)


def through_pt2(folder, label, model, **inputs):
    torch.export.save(torch.export.export(model.eval(), (), inputs), path := folder / "model.pt2")
    results = session_of(path).run({name: x.numpy() for name, x in inputs.items()})
    return compare(f"{label}.pt2", results, tree_leaves(model(**inputs)))


def through_onnx(folder, label, model, **inputs):
    torch.onnx.export(model.eval(), (), path := folder / "model.onnx", kwargs=inputs, verbose=False)
    feed = {name: x.numpy() for name, x in inputs.items()}
    return compare(f"{label}.onnx", session_of(path).run(feed), open_session(path, optimize=False).run(None, feed))


def settled(model, image):
    """Fits a model's batch statistics to its random weights, so that the signal survives to the last layer."""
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


def race(label, session, path, feeds):
    """Times the session and ONNX Runtime in turn, on one thread each, and says whether the session was ahead."""
    rival, ratios = open_session(path), []
    for feed in feeds:
        runs = (lambda feed=feed: session.run(feed)), (lambda feed=feed: rival.run(None, feed))
        ours, theirs = np.median([[timeit(run, timer=time.thread_time, number=1) for run in runs] for _ in range(3)], 0)
        shape = "x".join(map(str, next(iter(feed.values())).shape))
        print(f"{label} at {shape}: {ours * 1e3:.0f} ms, ONNX Runtime {theirs * 1e3:.0f} ms, {theirs / ours:.2f} times")
        ratios.append(theirs / ours)
    return min(ratios) > 1


def at_several_sizes(folder, label, model, name, shape, dims, shapes):
    """Compiles one .pt2 file for ranges, and holds it against eager PyTorch and against its ONNX twin's time."""
    example, axes = torch.randn(shapes[1]), {axis: size for axis, size in enumerate(shape) if size in dims}
    free = {name: dict.fromkeys(axes, torch.export.Dim.AUTO)}
    torch.export.save(torch.export.export(model.eval(), (), {name: example}, dynamic_shapes=free), folder / "model.pt2")
    torch.onnx.export(
        model, example, folder / "model.onnx", dynamo=False, input_names=[name], dynamic_axes={name: axes}
    )
    session = session_of(folder / "model.pt2", shapes={name: shape}, dims=dims)
    feeds = [{name: torch.randn(size).numpy()} for size in shapes]
    right = [
        compare(f"{label} at {size}", session.run(feed), tree_leaves(model(torch.from_numpy(feed[name]))))
        for size, feed in zip(shapes, feeds)
    ]
    return race(label, session, folder / "model.onnx", feeds) and all(right)


def wav2vec2(folder):
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    shapes, dims = [(1, 8000), (1, 47001), (1, 160000)], {"samples": "4000..320000"}
    return at_several_sizes(folder, "wav2vec2", model, "input_values", (1, "samples"), dims, shapes)


def detr(folder):
    """Its backbone was saved from timm, and is renamed here to fit the ResNet of transformers."""
    kinds = {"conv": "convolution", "bn": "normalization"}
    parts = {f"{old}{i + 1}": f"layer.{i}.{new}" for i in range(3) for old, new in kinds.items()}
    parts |= {f"downsample.{i}": f"shortcut.{new}" for i, new in enumerate(kinds.values())}
    names = {rf"model\.{old}1\.": f"model.embedder.embedder.{new}." for old, new in kinds.items()}
    for stage, (old, new) in itertools.product(range(4), parts.items()):
        names[rf"layer{stage + 1}\.(\d)\.{old}"] = rf"encoder.stages.{stage}.layers.\1.{new}"
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", config=config, key_mapping=names
    )
    shapes, dims = [(1, 3, 160, 224), (1, 3, 333, 427), (1, 3, 640, 480)], {"h": "128..800", "w": "128..1333"}
    return at_several_sizes(folder, "detr", model, "pixel_values", (1, 3, "h", "w"), dims, shapes)


def kokoro(folder):
    """Checks the model in stages, each of which ONNX Runtime computes from our result for the stage before.

    The model sums its pitch into a phase, and later reads the phases of nearly silent bins. So rounding alone changes
    the waveform: ONNX Runtime's own two, with and without its optimizer, differ by half their norm.
    """
    path, generator = (
        hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        "/decoder/decoder/generator",
    )
    stages = (
        "/encoder/F0_proj/Conv",
        *(f"{generator}/{node}" for node in ("m_source/l_sin_gen/Resize_1", "m_source/l_tanh/Tanh", "Concat_3")),
    )
    cuts, model = [f"{stage}_output_0" for stage in stages], onnx.load(path)
    model.graph.output.extend(onnx.helper.make_tensor_value_info(cut, onnx.TensorProto.FLOAT, None) for cut in cuts)
    session = session_of(model, dims={"sequence_length": "3..512"})
    for node in model.graph.node:
        node.input[:] = [f"our{name}" if name in cuts else name for name in node.input]
    model.graph.input.extend(onnx.helper.make_tensor_value_info(f"our{c}", onnx.TensorProto.FLOAT, None) for c in cuts)
    onnx.save(model, folder / "stages.onnx")
    reference, right = open_session(folder / "stages.onnx", optimize=False), []
    hello_world = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4]
    voice = {"style": 0.1 * torch.randn(1, 256).numpy(), "speed": np.ones(1, "float32")}
    feeds = [{"input_ids": np.array([[0, *ids, 0]]), **voice} for ids in (hello_world[:6], hello_world * 2)]
    for feed in feeds:
        ours = session.run(feed)
        theirs = reference.run(None, feed | {f"our{cut}": ours[cut] for cut in cuts})
        for stage, got, want in zip(("waveform", "pitch", "phase", "harmonics", "spectrum"), ours.values(), theirs):
            if stage == "spectrum":  # It holds magnitudes and then phases, which count only as complex numbers.
                got, want = (size * np.exp(1j * phase) for size, phase in (np.split(x, 2, 1) for x in (got, want)))
            right.append(compare(f"kokoro's {stage} at {feed['input_ids'].size}", {stage: got}, [want]))
    return race("kokoro", session, path, feeds) and all(right)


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


CHECKS = {
    check.__name__: check
    for check in (resnet18, mobilenetv3, minilm, vit, whisper, lengths, wav2vec2, detr, kokoro, large)
}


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
