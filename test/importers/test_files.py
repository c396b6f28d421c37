"""Model files as users have them: in every form, with weights beside them, damaged, or not models at all."""

import codecs
import contextlib
import mmap
import random

import numpy as np
import onnx
import pytest
from kit.onnx_models import assert_same, feed_for, imported, model_of, oracle

import intarsia
from intarsia.dialects import evaluator, nn
from intarsia.support import limits

GRAPH = """(float[1,2,6,6] x, bool c) => (float[] y, int64[] best) {
    a = Conv<pads=[1,1,1,1], group=2>(x, w) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    r = Resize<mode="linear">(b, "", scales) d = Reshape(r, shape) s = Slice(d, one, two, one) h = Softplus(s)
    y = If(c) <then_branch = t () => (float[] t) { t = Softmax<axis=1>(h) },
               else_branch = e () => (float[] e) { e = Transpose<perm=[0,1,2]>(h) }>
    values, best = TopK(y, two)
}"""


@pytest.fixture
def model():
    vectors = {"shape": np.array([0, 4, -1]), "one": np.array([1]), "two": np.array([2])}
    return model_of(GRAPH, w=(4, 1, 3, 3), scales=np.float32([1, 1, 2, 2]), **vectors)


def assert_reads_as(path, model):
    feed = feed_for(model)
    assert_same(evaluator.evaluate(imported(path), feed), oracle(model, feed))


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "m.textproto", "m.json"])
def test_every_form_is_read(tmp_path, model, name):
    onnx.save(model, path := tmp_path / name)
    if path.suffix != ".onnx":
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_reads_as(path.rename(path.with_name(name.upper())), model)


@pytest.mark.parametrize(
    ("name", "contents", "sentence"),
    [
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ("m.tflite", b"\n<!DOCTYPE html><html>", "web page"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"\x1c\0\0\0TFL3", "looks like a TFLite model. Rename it to end in .tflite"),
        ("m.tflite", b"\x08\x0a\x12\x07pytorch", "looks like a binary ONNX model"),
        ("m.pth", b"PK\x03\x04", "torch.export.save"),
        ("m.onnx", b"PK\x03\x04", "zip archive"),
        ("m.onnx", b"\x08\x0a\x3a\x7f\x0a", "damaged, cut short or not ONNX"),
        ("m.onnxtxt", b"g (float x) => (float y) { y = ", "damaged, cut short or not ONNX"),
        ("m.onnxtxt", "<ir_version: 10>".encode("utf-16"), "Save it as UTF-8"),
        ("m.onnx", None, "Cannot read .*m.onnx: No such file"),
    ],
)
def test_what_is_not_a_model_gets_a_sentence(tmp_path, name, contents, sentence):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(intarsia.Error, match=sentence):
        imported(tmp_path / name)


def saved_apart(model, folder, location="weights.bin"):
    """Saves the weights in weights.bin, and a model that looks for them at `location`."""
    folder.mkdir(exist_ok=True)
    apart = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(apart, path := folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=100)
    apart = onnx.load(path, load_external_data=False)
    apart.graph.initializer[0].external_data[0].value = location
    path.write_bytes(apart.SerializeToString())
    return path


def test_external_data_is_mapped(tmp_path, model):
    assert_reads_as(path := saved_apart(model, tmp_path), model)
    (conv,) = (op for op in imported(path).walk() if isinstance(op, nn.Conv))
    owner = nn.constant_of(conv.weight)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner, mmap.mmap)


def test_a_download_cache_may_link_the_model_and_its_data(tmp_path, model):
    saved_apart(model, tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_reads_as(tmp_path / "snapshot/m.onnx", model)


@pytest.mark.parametrize("location", ["../other/weights.bin", "{other}/weights.bin", "link.bin"])
def test_external_data_stays_in_the_folder(tmp_path, model, location):
    other = saved_apart(model, tmp_path / "other").parent
    path = saved_apart(model, tmp_path / "own", location.format(other=other))
    path.with_name("link.bin").symlink_to(other / "weights.bin")
    with pytest.raises(intarsia.Error, match="outside the model's folder"):
        imported(path)


def test_external_data_that_is_short_or_missing(tmp_path, model):
    path = saved_apart(model, tmp_path)
    (tmp_path / "weights.bin").write_bytes(b"1234")
    with pytest.raises(intarsia.Error, match=r"weights\.bin has 4 bytes"):
        imported(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(intarsia.Error, match=r"weights\.bin, which is missing"):
        imported(path)


def test_limits():
    endless = """(float[1] x) => (float[] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]> F (a) => (b) { b = local.F(a) }"""
    with pytest.raises(intarsia.Error, match=f"over {limits.MAX_NESTING} deep"):
        imported(model_of(endless))
    with pytest.raises(intarsia.Error, match=f"rank 13, and the limit is {limits.MAX_RANK}"):
        imported(model_of("(float[1] x) => (float[] y) { y = Unsqueeze(x, a) }", a=np.arange(12)))
    with pytest.raises(intarsia.Error, match="opset 99"):
        imported(model_of("(float[1] x) => (float[] y) { y = Relu(x) }", 99))


def test_a_mutated_file_is_imported_or_refused(tmp_path, model):
    rng, original, path, accepted = random.Random(0), model.SerializeToString(), tmp_path / "m.onnx", 0
    for _ in range(500):
        mutant = bytearray(original)
        for _ in range(rng.randint(1, 2)):
            mutant[rng.randrange(len(mutant))] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        path.write_bytes(mutant)
        with contextlib.suppress(intarsia.Error):
            imported(path)
            accepted += 1
    assert 20 < accepted < 480
