"""Metadata, from the user and from the model's file, to the session."""

import zipfile

import flatbuffers
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from kit.commands import invoke, succeed
from kit.onnx_models import model_of

import intarsia
from intarsia.runtime.contents import Contents


def described():
    model = model_of("(float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.helper.set_model_props(model, {"author": "Zoë", "version": "1"})
    return model


def test_the_users_entries_join_the_models_and_survive_emitted_ir(tmp_path):
    onnx.save(described(), tmp_path / "model.onnx")
    (tmp_path / "labels.txt").write_bytes('\ufeffcat\r\n"chien" 🐕\r\n'.encode())
    given = ["version=2=b", f"labels=@{tmp_path / 'labels.txt'}", "handle=@@zoe"]
    flags = [word for item in given for word in ("--metadata", item)]
    succeed("compile", tmp_path / "model.onnx", *flags, "--emit", "lower", "-o", tmp_path / "model.mlir")
    succeed("compile", tmp_path / "model.mlir", "--metadata", "late=yes", "-o", tmp_path / "model.inta")
    expected = {"author": "Zoë", "version": "2=b", "labels": 'cat\n"chien" 🐕\n', "handle": "@zoe", "late": "yes"}
    assert intarsia.load(tmp_path / "model.inta").metadata == Contents(tmp_path / "model.inta").metadata() == expected
    assert "Cannot read absent.txt" in invoke("compile", tmp_path / "model.onnx", "--metadata", "a=@absent.txt").output


def test_megabytes_of_text():
    text = "token " * 500_000
    assert intarsia.load(bytes(intarsia.compile(described(), metadata={"long": text}))).metadata["long"] == text


@pytest.mark.parametrize("entries", [{"version": 3}, {"a": "b\0c"}, {"": "x"}])
def test_what_is_not_text_is_refused(entries):
    with pytest.raises(intarsia.Error, match="must be text"):
        intarsia.compile(described(), metadata=entries)


def test_a_tflite_files_description_and_labels(tmp_path):
    description = flatbuffers.Builder()
    name = description.CreateString("Identity")
    description.StartObject(1)
    description.PrependUOffsetTRelativeSlot(0, name, 0)
    description.Finish(description.EndObject())
    entries = {"TFLITE_METADATA": description.Output(), "min_runtime_version": b"1.5.0\0\0\0", "binary": b"\xff\0\1"}
    graph = schema.SubGraphT(tensors=[schema.TensorT(shape=[2], name="x")], inputs=[0], outputs=[0])
    model = schema.ModelT(
        version=3,
        subgraphs=[graph],
        buffers=[schema.BufferT(), *(schema.BufferT(data=list(data)) for data in entries.values())],
        metadata=[schema.MetadataT(key, index) for index, key in enumerate(entries, 1)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (path := tmp_path / "model.tflite").write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr("labels.txt", "cat\ndog\n")
    found = intarsia.load(bytes(intarsia.compile(path))).metadata
    assert found == {"name": "Identity", "min_runtime_version": "1.5.0", "labels.txt": "cat\ndog\n"}
