"""Decodes and encodes the protocol's inference messages, which are JSON followed by any binary tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from intarsia.runtime.tensors import Array, Arrays, TensorInfo
from intarsia.support.errors import RunError
from intarsia.support.format import MAX_RANK
from intarsia.support.inference_protocol import DATATYPES

_Count = Annotated[int, Meta(ge=0, le=2**40)]
_DTYPES = {datatype: np.dtype(name) for name, datatype in DATATYPES.items()}


class _InputParameters(Struct, frozen=True):
    binary_data_size: _Count | None = None


class _OutputParameters(Struct, frozen=True):
    binary_data: bool | None = None
    classification: int = 0
    shared_memory_region: str | None = None


class _RequestParameters(Struct, frozen=True):
    binary_data_output: bool = False


class _Input(Struct):
    name: str
    shape: Annotated[list[_Count], Meta(max_length=MAX_RANK)]
    datatype: str
    parameters: _InputParameters | None = None
    data: list[Any] | None = None


class _Output(Struct):
    name: str
    parameters: _OutputParameters | None = None


class _Request(Struct):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: _RequestParameters | None = None


@dataclass(frozen=True)
class InferenceRequest:
    inputs: Arrays
    outputs: Mapping[str, bool]
    """Maps each output to send back to whether it goes in binary."""
    id: str | None


def describe(tensor: TensorInfo) -> dict[str, object]:
    shape = [high if low == high else -1 for low, high in zip(tensor.min_shape, tensor.shape)]
    return {"name": tensor.name, "datatype": DATATYPES[tensor.dtype.name], "shape": shape}


def decode(body: bytes, json_length: str | None, outputs: Sequence[str]) -> InferenceRequest:
    """Parses an inference request. `outputs` are the names of the model's outputs."""
    try:
        at = len(body) if json_length is None else int(json_length)
        request = msgspec.json.decode(body[: max(at, 0)], type=_Request)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RunError(f"This is not an inference request: {error}.") from None
    inputs: Arrays = {}
    for given in request.inputs:
        size = (given.parameters or _InputParameters()).binary_data_size
        inputs[given.name] = _array(given, None if size is None else memoryview(body)[at : at + size])
        at += size or 0
    if at != len(body):
        raise RunError(f"The body has {len(body)} bytes, but its JSON and its tensors' sizes come to {at}.")
    if len(inputs) < len(request.inputs):
        raise RunError("An input is given twice. Give each once.")
    asked = {output.name: _wants_binary(output) for output in request.outputs or map(_Output, outputs)}
    if unknown := [name for name in asked if name not in outputs]:
        raise RunError(f"The model has no output '{unknown[0]}'. Its outputs are {', '.join(outputs)}.")
    default = (request.parameters or _RequestParameters()).binary_data_output
    return InferenceRequest(
        inputs, {name: default if binary is None else binary for name, binary in asked.items()}, request.id
    )


def _wants_binary(output: _Output) -> bool | None:
    """Returns whether an output is asked for in binary.

    Unknown parameters are ignored, except for two of Triton's that would change what the answer is.
    """
    asked = output.parameters or _OutputParameters()
    if asked.classification or asked.shared_memory_region:
        raise RunError(f"Output '{output.name}' asks for classification or shared memory, and this server has neither.")
    return asked.binary_data


def _array(given: _Input, binary: memoryview | None) -> Array:
    if (dtype := _DTYPES.get(given.datatype)) is None:
        raise RunError(f"Input '{given.name}' is {given.datatype}. Give one of {', '.join(_DTYPES)}.")
    try:
        if binary is not None:
            array = np.frombuffer(binary, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(binary, dtype)
        elif (plain := np.array(given.data)).size and plain.dtype.kind not in ("iuf" if dtype.kind == "f" else "biu"):
            raise ValueError
        else:
            array = np.array(given.data, dtype)
        return array.reshape(given.shape)
    except (ValueError, OverflowError):
        count = math.prod(given.shape)
        raise RunError(f"The data of input '{given.name}' is not {count} values of {given.datatype}.") from None


def encode(model: str, version: str, request: InferenceRequest, results: Arrays) -> tuple[bytes, int | None]:
    """Returns the response's body, and the length of its JSON if binary tensors follow."""
    outputs, binaries = [], []
    for name, is_binary in request.outputs.items():
        array = results[name]
        data = {"parameters": {"binary_data_size": array.nbytes}} if is_binary else {"data": array.ravel().tolist()}
        outputs.append({"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape, **data})
        binaries += [array.tobytes()] if is_binary else []
    echo = {} if request.id is None else {"id": request.id}
    json = msgspec.json.encode({"model_name": model, "model_version": version, **echo, "outputs": outputs})
    return b"".join([json, *binaries]), len(json) if binaries else None
