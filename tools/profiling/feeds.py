"""Inputs for an artifact, from files or made up, and its outputs in a file."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from intarsia.runtime.tensors import Array, Arrays, TensorInfo
from intarsia.support.errors import RunError
from intarsia.support.files import atomic_write


def read_inputs(expected: Sequence[TensorInfo], given: Sequence[str]) -> Arrays:
    """Each item is `NAME=FILE`, a .npy file for the only input, or an .npz file of several."""
    names, feed = [tensor.name for tensor in expected], Arrays()
    for item in given:
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in item and not Path(item).exists():
            name = item.partition("=")[0]
        arrays = _read(Path(item if name is None else item[len(name) + 1 :]).expanduser())
        if name is None and (len(arrays) != 1 or len(names) != 1):
            if "" in arrays:
                raise RunError(f"Say which input {item} is for, as in NAME={item}. The inputs are {', '.join(names)}.")
            feed |= arrays
        elif name in arrays or len(arrays) == 1:
            feed[name or names[0]] = arrays[name] if name in arrays else next(iter(arrays.values()))
        else:
            raise RunError(f"{item}: the file has no array '{name}', but {', '.join(arrays) or 'none'}. Rename one.")
    return feed


def _read(path: Path) -> Arrays:
    """The array of a .npy file is named ""."""
    try:
        if isinstance(loaded := np.load(path, allow_pickle=False), np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise RunError(f"{path} is not a whole .npy or .npz file of numbers. Write it with numpy.save.") from None


def made_up(tensor: TensorInfo, rng: np.random.Generator) -> Array:
    """At its largest shape. Plain integers may be indices, so they are 0 or 1."""
    if tensor.dtype.kind == "f":
        return np.asarray(rng.standard_normal(tensor.shape), tensor.dtype)
    if tensor.scale or (tensor.dtype.kind != "b" and tensor.dtype.itemsize == 1):
        limits = np.iinfo(tensor.dtype)
        return np.asarray(rng.integers(limits.min, limits.max, tensor.shape, endpoint=True), tensor.dtype)
    return np.asarray(rng.integers(0, 2, tensor.shape), tensor.dtype)


def given_or_made_up(expected: Sequence[TensorInfo], given: Sequence[str]) -> Arrays:
    rng = np.random.default_rng(0)
    return {tensor.name: made_up(tensor, rng) for tensor in expected} | read_inputs(expected, given)


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As .npz. `numpy.savez` takes names as keywords, so it cannot write an output named "file"."""
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
