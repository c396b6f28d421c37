"""Chooses the reader for a model, and explains the common ways in which a file is not a model."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias, cast

from intarsia.dialects import nn
from intarsia.importers.sizes import Sizes
from intarsia.support.downloads import HEAD_BYTES, failed_download
from intarsia.support.errors import ModelError
from intarsia.support.plugins import Plugins

Reader: TypeAlias = Callable[[Any, Sizes], nn.Graph | list[nn.Graph]]
"""Gives a model's graph, or one for each of its entry points."""

PLUGINS = Plugins("intarsia.importers", "the importer of .{} files", ModelError)
"""Another package's readers, each named by the extension that it reads, without the dot."""
ONNX_TEXT = (".onnxtxt", ".onnxtext", ".textproto", ".txtpb", ".pbtxt", ".prototxt", ".json", ".onnxjson")
READERS: Mapping[str, str] = {
    **dict.fromkeys((".onnx", *ONNX_TEXT), "onnx"),
    ".tflite": "tflite",
    ".pt2": "torch",
    ".mlir": "mlir",
}

_NOT_MODELS: Mapping[bytes, str] = {
    rb"\x1f\x8b\x08": "is a gzip archive. Unpack it, and give the model inside",
    rb"\x89HDF": "is a Keras HDF5 file. Convert it to .tflite or .onnx",
    rb"GGUF": "is a GGUF file, which holds weights and no graph. Export the model to .onnx or .pt2",
    rb'(?s).{4}\0{4}\{"': "is a safetensors file, which holds weights and no graph. Export the model to .onnx or .pt2",
}
_SIGNATURES: Mapping[bytes, tuple[str, str]] = {
    rb"(?s).{4}TFL3": ("a TFLite model", ".tflite"),
    rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]": ("a binary ONNX model", ".onnx"),
}
_EXPORT_FROM_TORCH = "Save the model with torch.export.save as a .pt2 file, or export it to .onnx"
_ADVICE: Mapping[str, str] = {
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt", ".pte"), _EXPORT_FROM_TORCH),
    **dict.fromkeys((".pb", ".keras"), "Convert a TensorFlow or Keras model to .tflite or .onnx"),
    ".ort": "Give the .onnx file that it was converted from",
    ".inta": "It is compiled already: use `intarsia run` or `intarsia inspect`",
}


def of_file(path: Path) -> str:
    """Returns the name of the built-in reader for a file, or the extension, with its dot, that a plugin reads."""
    try:
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Give the path of a model file.") from None
    suffix = path.suffix.lower()
    if complaint := failed_download(head):
        raise ModelError(f"{path} {complaint}.")
    if suffix not in READERS and suffix in _installed():
        return suffix
    for pattern, complaint in _NOT_MODELS.items():
        if re.match(pattern, head):
            raise ModelError(f"{path} {complaint}.")
    for pattern, (what, proper) in _SIGNATURES.items():
        if re.match(pattern, head) and suffix != proper:
            raise ModelError(f"{path} looks like {what}. Rename it to end in {proper}.")
    if suffix not in READERS:
        endings = ", ".join((".onnx", ".onnxtxt", ".tflite", ".pt2", *sorted(_installed().keys() - READERS.keys())))
        advice = _ADVICE.get(suffix, f"Give a file that ends in {endings} or .mlir")
        raise ModelError(f"{path} is not in a format that Intarsia reads. {advice}.")
    if head.startswith(b"PK\x03\x04") and suffix != ".pt2":
        raise ModelError(f"{path} is a zip archive. Unpack it or, if torch.export.save wrote it, name it *.pt2.")
    return READERS[suffix]


def has_model_suffix(path: Path) -> bool:
    return path.suffix.lower() in {*READERS, *_ADVICE, *_installed()}


def _installed() -> dict[str, str]:
    """Maps each extension that another package reads to the name of its entry point."""
    return {f".{name.lower()}": name for name in PLUGINS.names()}


def reader(kind: str) -> Reader:
    if kind in READERS.values():
        return cast(Reader, import_module(f"intarsia.importers.{kind}").read)
    return cast(Reader, PLUGINS.load(_installed()[kind]))


def of_object(model: object) -> str:
    """Chooses a reader by the name of the model's class, so that neither framework has to be imported."""
    kind = type(model).__name__
    if reader := {"ModelProto": "onnx", "ExportedProgram": "torch"}.get(kind):
        return reader
    raise ModelError(f"A {kind} cannot be compiled. Give a path, an onnx.ModelProto or a torch.export.ExportedProgram.")
