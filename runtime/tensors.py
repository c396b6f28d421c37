"""Describes a model's inputs and outputs, and turns the caller's objects into arrays for the runtime to use in
place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import numpy.typing as npt

from intarsia.runtime.extension import native
from intarsia.support.errors import RunError
from intarsia.support.format import MAX_RANK
from intarsia.support.names import ALIAS_PREFIX, quoted

Array = npt.NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    min_shape: tuple[int, ...]
    shape: tuple[int, ...]  # This is the largest shape, if it varies.
    scale: float  # This is 0 unless the tensor is quantized.
    zero_point: int
    aliases: tuple[str, ...] = ()  # These are the names that a TFLite signature gives it.


@dataclass(frozen=True)
class EntryInfo:
    """Describes one entry point's inputs and outputs."""

    number: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    @cached_property
    def _output_names(self) -> dict[str, str]:
        return _names_by_alias(self.outputs)

    def named(self, outputs: Arrays) -> Arrays:
        """Lets the outputs of a run be looked up by their aliases too."""
        if not self._output_names:
            return outputs
        aliased = _Aliased(outputs)
        aliased.names = self._output_names
        return aliased


class _Aliased(Arrays):
    """A dict that lists each array once, under its own name, and also finds it by an alias."""

    names: Mapping[str, str]

    def __missing__(self, alias: str) -> Array:
        return self[self.names[alias]]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.names

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self.names.get(name, name), default)


def _names_by_alias(tensors: Sequence[TensorInfo]) -> dict[str, str]:
    return {alias: tensor.name for tensor in tensors for alias in tensor.aliases}


def describe(model: "native.Model") -> dict[str, EntryInfo]:
    """Returns the model's entry points, by name and in order."""

    metadata = dict(native.model_metadata(model))

    def tensors(number: int, entry: str, side: str) -> tuple[TensorInfo, ...]:
        prefix = f"{ALIAS_PREFIX}{entry}/{side}/"
        names = {key.removeprefix(prefix): name for key, name in metadata.items() if key.startswith(prefix)}
        return tuple(
            TensorInfo(row[0], np.dtype(row[1]), *row[2:], tuple(alias for alias in names if names[alias] == row[0]))
            for row in native.model_tensors(model, number, side == "output")
        )

    entries = enumerate(native.model_entries(model))
    return {name: EntryInfo(n, tensors(n, name, "input"), tensors(n, name, "output")) for n, name in entries}


def find_entry(entries: Mapping[str, EntryInfo], name: str | None) -> EntryInfo:
    """Returns the entry of that name, or the first if none is named."""
    if name is None:
        return next(iter(entries.values()))
    if not isinstance(name, str) or name not in entries:
        raise RunError(f"The artifact has no entry {name!r}. Choose from {quoted(list(entries))}.")
    return entries[name]


def dense_inputs(expected: Sequence[TensorInfo], given: Mapping[str, object], copy: bool | None = None) -> Arrays:
    """Checks the inputs and returns them as dense arrays. `copy` means always, never, or with None where needed."""
    given = _by_name("input", expected, given)
    if missing := [tensor.name for tensor in expected if tensor.name not in given]:
        raise RunError(f"Input {quoted(missing)} is missing. The artifact takes {quoted([t.name for t in expected])}.")
    return {tensor.name: _dense("Input", tensor, given[tensor.name], copy) for tensor in expected}


def bound_outputs(expected: Sequence[TensorInfo], given: Mapping[str, object], inputs: Arrays) -> Arrays:
    given = _by_name("output", expected, given)
    outputs = {tensor.name: _writable(tensor, given[tensor.name]) for tensor in expected if tensor.name in given}
    for (name, output), (other, array) in (
        *combinations(outputs.items(), 2),
        *product(outputs.items(), inputs.items()),
    ):
        if np.may_share_memory(output, array):
            raise RunError(f"Output '{name}' overlaps '{other}'. Give it memory of its own.")
    return outputs


def _by_name(role: str, expected: Sequence[TensorInfo], given: object) -> dict[str, object]:
    names, aliases = [tensor.name for tensor in expected], _names_by_alias(expected)
    if not isinstance(given, Mapping):
        raise RunError(f"The {role}s are a {type(given).__name__}. Give a dict with the keys {quoted(names)}.")
    if unknown := [name for name in given if name not in names and name not in aliases]:
        also = f", or {quoted(list(aliases))}" if aliases else ""
        raise RunError(f"The artifact has no {role} {quoted(unknown)}. Its {role}s are {quoted(names)}{also}.")
    found = {str(aliases.get(name, name)): value for name, value in given.items()}
    if len(found) < len(given):
        raise RunError(f"{quoted(list(given))} name one {role} twice. Give each under one of its names.")
    return found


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
