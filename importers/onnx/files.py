"""Parses ONNX files, and reads their tensors as arrays. External data is mapped, never copied."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from google.protobuf import json_format, message, text_format
from onnx import TensorProto, helper, numpy_helper

from intarsia.dialects.types import DTYPE_NAMES, F32, I8, U8, Array, DType, Tensor
from intarsia.importers.refusals import Unsupported
from intarsia.support.errors import ModelError

NARROW_RANGES: Mapping[int, tuple[int, int]] = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
}
"""Constants of these types are held in 8 bits."""

_PARSE_ERRORS = (message.Error, text_format.Error, json_format.Error, onnx.parser.ParseError, ValueError, LookupError)


def parse(path: Path) -> onnx.ModelProto:
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "textproto"
    try:
        if form == "protobuf":
            model = onnx.load_model_from_string(path.read_bytes())
        elif form == "onnxtxt":
            model = onnx.parser.parse_model(path.read_text("utf-8-sig"))
        else:
            model = onnx.load_model_from_string(path.read_text("utf-8-sig"), form)
    except UnicodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8 or, if it is binary, name it *.onnx.") from None
    except (*_PARSE_ERRORS, RuntimeError) as error:
        reason = " ".join(text(error.args[0] if error.args else "").split())[:300]
        raise ModelError(f"{path} is damaged, cut short or not ONNX ({reason}). Download or export it again.") from None
    if not model.HasField("graph"):
        raise ModelError(f"{path} holds no ONNX graph. Download or export it again.")
    return model


def text(name: object) -> str:
    """Decodes a name. Protobuf returns bytes for a string that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def dtype_of(code: int) -> DType:
    if (dtype := helper.tensor_dtype_to_np_dtype(code)) not in DTYPE_NAMES:
        raise Unsupported(f"it needs tensors of {TensorProto.DataType.Name(code).lower()}")
    return dtype


def code_of(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


class TensorReader:
    """Reads the tensors of the model at `path`, which is None for one that is only in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._mapped: dict[str, Array] = {}

    def array(self, proto: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(proto, onnx.SparseTensorProto):
            return self._densified(proto)
        if min(proto.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(proto.dims)}")
        code = proto.data_type
        stored = helper.tensor_dtype_to_np_dtype(code)
        if proto.data_location != TensorProto.EXTERNAL:
            array = numpy_helper.to_array(proto)
        elif code in NARROW_RANGES:
            bits = (NARROW_RANGES[code][1] - NARROW_RANGES[code][0]).bit_length()
            packed = self._external(proto, (math.prod(proto.dims) * bits + 7) // 8).tobytes()
            array = numpy_helper.to_array(TensorProto(dims=proto.dims, data_type=code, raw_data=packed))
        else:
            array = self._external(proto, math.prod(proto.dims) * stored.itemsize).view(stored).reshape(proto.dims)
        if code in NARROW_RANGES:
            return array.astype(I8 if NARROW_RANGES[code][0] else U8)
        return array.astype(F32 if code == TensorProto.BFLOAT16 else dtype_of(code), copy=False)

    def _densified(self, proto: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(proto.values), self.array(proto.indices)
        dense = np.zeros(Tensor(tuple(proto.dims), values.dtype).static_shape, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense

    def _external(self, proto: TensorProto, size: int) -> Array:
        entries = {entry.key: text(entry.value) for entry in proto.external_data}
        location, offset = entries["location"], int(entries.get("offset", 0))
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        data = self._mapped[location]
        if offset < 0 or int(entries.get("length") or size) != size:
            raise ValueError(f"its place in {location} does not fit its shape")
        if offset + size > len(data):
            raise ModelError(
                f"The model's external data file {location} has {len(data)} bytes, and '{proto.name}' ends at "
                f"{offset + size}. The file is cut short, a Git LFS pointer or another model's. Download it again."
            )
        return data[offset : offset + size]

    def _map(self, location: str) -> Array:
        if self._path is None:
            raise ModelError(
                f"The model keeps weights in {location}. Give its path, or load it with its external data."
            )
        path = self._path.parent / location
        # A download cache links the model and its data to one folder elsewhere.
        homes = (self._path.parent.resolve(), self._path.resolve().parent)
        climbs = Path(location).is_absolute() or os.path.normpath(location).split(os.sep)[0] == ".."  # noqa: PTH206
        if climbs or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
            raise ModelError(
                f"The model's external data '{location}' lies outside the model's folder, so it is not read. "
                "Save the model again with its data beside it."
            )
        if not os.path.isfile(path):  # noqa: PTH113
            raise ModelError(
                f"The model keeps its weights in {path}, which is missing. Put that file beside the model."
            )
        try:
            return np.asarray(np.memmap(path, U8, "r")) if path.stat().st_size else np.zeros(0, U8)
        except OSError as error:
            raise ModelError(f"Cannot read the model's weights in {path}: {error.strerror}.") from None
