"""What a model takes and gives, and turning the caller's objects into arrays that the runtime uses in place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import numpy.typing as npt

from intarsia.runtime.extension import native
from intarsia.support.errors import RunError
from intarsia.support.format import MAX_RANK
from intarsia.support.names import quoted

Array = npt.NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    min_shape: tuple[int, ...]
    shape: tuple[int, ...]  # the largest, where it varies
    scale: float  # 0 unless quantized
    zero_point: int


@dataclass(frozen=True)
class EntryInfo:
    """What one entry point takes and gives."""

    number: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


def describe(model: "native.Model") -> dict[str, EntryInfo]:
    """The model's entry points, by name and in order."""

    def tensors(entry: int, outputs: bool) -> tuple[TensorInfo, ...]:
        rows = native.model_tensors(model, entry, outputs)
        return tuple(TensorInfo(row[0], np.dtype(row[1]), *row[2:]) for row in rows)

    names = enumerate(native.model_entries(model))
    return {name: EntryInfo(number, tensors(number, False), tensors(number, True)) for number, name in names}


def find_entry(entries: Mapping[str, EntryInfo], name: str | None) -> EntryInfo:
    """The entry of that name, or the first if none is named."""
    if name is None:
        return next(iter(entries.values()))
    if not isinstance(name, str) or name not in entries:
        raise RunError(f"The artifact has no entry {name!r}. Choose from {quoted(list(entries))}.")
    return entries[name]


def dense_inputs(expected: Sequence[TensorInfo], given: Mapping[str, object], copy: bool | None = None) -> Arrays:
    """`copy` is as NumPy's: always, where needed, or never."""
    _check_names("input", expected, given)
    if missing := [tensor.name for tensor in expected if tensor.name not in given]:
        raise RunError(f"Input {quoted(missing)} is missing. The artifact takes {quoted([t.name for t in expected])}.")
    return {tensor.name: _dense("Input", tensor, given[tensor.name], copy) for tensor in expected}


def bound_outputs(expected: Sequence[TensorInfo], given: Mapping[str, object], inputs: Arrays) -> Arrays:
    _check_names("output", expected, given)
    outputs = {tensor.name: _writable(tensor, given[tensor.name]) for tensor in expected if tensor.name in given}
    for (name, output), (other, array) in (
        *combinations(outputs.items(), 2),
        *product(outputs.items(), inputs.items()),
    ):
        if np.may_share_memory(output, array):
            raise RunError(f"Output '{name}' overlaps '{other}'. Give it memory of its own.")
    return outputs


def _check_names(role: str, expected: Sequence[TensorInfo], given: object) -> None:
    names = [tensor.name for tensor in expected]
    if not isinstance(given, Mapping):
        raise RunError(f"The {role}s are a {type(given).__name__}. Give a dict with the keys {quoted(names)}.")
    if unknown := [name for name in given if name not in names]:
        raise RunError(f"The artifact has no {role} {quoted(unknown)}. Its {role}s are {quoted(names)}.")


def _viewed(value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    # Python's own numbers have no width, so they take the model's, if their kind allows.
    kinds = {"f": "biuf", "i": "biu", "u": "biu", "b": "b"}[dtype.kind]
    if isinstance(value, int | float | list | tuple) and (array.dtype.kind in kinds or not array.size):
        return np.array(array.tolist(), dtype).reshape(array.shape)
    return array


def _dense(role: str, tensor: TensorInfo, value: object, copy: bool | None) -> Array:
    subject = f"{role} '{tensor.name}'"
    try:
        array = _viewed(value, tensor.dtype)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise RunError(f"{subject} is not an array ({error}). Give a NumPy array of {tensor.dtype}.") from error
    if array.dtype.newbyteorder("=") != tensor.dtype:
        raise RunError(f"{subject} is {array.dtype.name}, but the artifact takes {tensor.dtype}. Convert it first.")
    if array.ndim > MAX_RANK:
        raise RunError(
            f"{subject} has {array.ndim} dimensions, but the artifact takes {len(tensor.shape)}. Reshape it."
        )
    in_place = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    if copy is False and (not in_place or isinstance(value, int | float | list | tuple | np.generic)):
        raise RunError(f"{subject} cannot be used in place. Bind a contiguous, aligned array in native byte order.")
    return array if in_place and not copy else np.array(array, tensor.dtype, order="C")


def _writable(tensor: TensorInfo, value: object) -> Array:
    array = _dense("Output", tensor, value, copy=False)
    if not array.flags.writeable:
        raise RunError(f"Output '{tensor.name}' is read-only. Bind an array that can be written.")
    if tensor.min_shape == tensor.shape and array.shape != tensor.shape:
        raise RunError(f"Output '{tensor.name}' has shape {list(array.shape)}. Bind one of {list(tensor.shape)}.")
    return array
