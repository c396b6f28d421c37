"""Reads calibration data, from files or from Python, as inputs that fit a graph."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.types import Array, Ints, Tensor
from intarsia.passes.quantize import images
from intarsia.support.errors import OptionError

Sample: TypeAlias = Mapping[str, Array]
Inputs: TypeAlias = Mapping[str, Tensor]
ARRAY_SUFFIXES = (".npy", ".npz")


class Misfit(OptionError):
    """A sample's shape is not that of this graph's inputs."""


@dataclass(frozen=True)
class Calibration:
    source: str | os.PathLike[str] | Iterable[Any]
    """A file or a folder of them; or arrays, mappings from input names to arrays, and paths."""
    image_scaling: str | None = None
    aliases: tuple[tuple[str, str], ...] = ()
    """Pairs of another name by which a sample may give an input, and that input's own name."""

    def samples(self, inputs: Inputs, skip_misfits: bool = False, by_name: bool = False) -> Iterator[Sample]:
        """Yields the samples, fitted to `inputs`. With `by_name`, one that lacks an input is skipped as another
        entry's."""
        for label, given in self._items():
            item = self._read(given, inputs) if isinstance(given, Path) else given
            if isinstance(item, Mapping) and (by_name or len(item) > 1):
                item = {name: item[alias] for alias, name in self.aliases if alias in item} | dict(item)
            if by_name and not (inputs.keys() <= item.keys() if isinstance(item, Mapping) else len(inputs) == 1):
                continue
            try:
                yield from _fitted(label, item, inputs)
            except Misfit:
                if not skip_misfits:
                    raise

    def repeatable(self) -> Calibration:
        """Returns the same data in a form that can be read more than once."""
        return replace(self, source=list(self.source)) if isinstance(self.source, Iterator) else self

    def _items(self) -> Iterator[tuple[str, Any]]:
        is_one = isinstance(self.source, str | os.PathLike | Mapping | np.ndarray)
        if not is_one and not isinstance(self.source, Iterable):
            raise OptionError(f"Calibration data is a path or an iterable of inputs, not {self.source!r}.")
        items: Any = [self.source] if is_one else self.source
        for index, item in enumerate(items):
            if isinstance(item, str | os.PathLike):
                yield from ((str(path), path) for path in _files(Path(item)))
            else:
                yield f"sample {index}", item

    def _read(self, path: Path, inputs: Inputs) -> Array | Sample:
        if path.suffix.lower() in images.SUFFIXES:
            return images.read(path, _only_input(str(path), inputs)[1], self.image_scaling)
        try:
            if isinstance(loaded := np.load(path, allow_pickle=False), np.ndarray):
                return loaded
            with loaded:
                return dict(loaded)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            raise OptionError(f"{path} is not a NumPy file of numbers. Save it with numpy.save or savez.") from None


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise OptionError(f"There is no calibration data at {path}. Check the path.")
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    if files := sorted(file for file in visible if file.suffix.lower() in ARRAY_SUFFIXES + images.SUFFIXES):
        return files
    raise OptionError(f"{path} holds no calibration data. Put .npy files, .npz files or images of real inputs in it.")


def _only_input(label: str, inputs: Inputs) -> tuple[str, Tensor]:
    if len(inputs) != 1:
        names = ", ".join(inputs)
        raise OptionError(f"{label} is one array, but the model takes {names}. Give .npz files or dicts of those.")
    return next(iter(inputs.items()))


def _fitted(label: str, item: Any, inputs: Inputs) -> Iterator[Sample]:
    if isinstance(item, Mapping) and len(item) == len(inputs) == 1:
        (item,) = item.values()
    if not isinstance(item, Mapping):
        item = {_only_input(label, inputs)[0]: item}
    if missing := [name for name in inputs if name not in item]:
        raise OptionError(f"{label} has {', '.join(map(str, item)) or 'nothing'}, but no '{missing[0]}'. Add it.")
    runs = {name: _runs(f"'{name}' of {label}", item[name], of) for name, of in inputs.items()}
    if len(counts := {len(arrays) for arrays in runs.values()}) > 1:
        raise Misfit(f"The arrays of {label} hold {' and '.join(map(str, sorted(counts)))} samples. Make them equal.")
    for arrays in zip(*runs.values()):
        sizes = {pair for array, of in zip(arrays, inputs.values()) for pair in zip(of.shape, array.shape)}
        if len(sizes) > len({dim for dim, _ in sizes}):
            raise Misfit(f"The arrays of {label} disagree on a dimension that the inputs share. Make them equal.")
        yield dict(zip(inputs, arrays))


def _runs(label: str, given: Any, of: Tensor) -> list[Array]:
    """Splits an array into the inputs of single runs. It may be one input, a stack of them, or rows of a batch."""
    array = _converted(label, given, of)
    if _fits(array.shape, of.shape):
        return [array]
    if array.ndim and _fits(array.shape[1:], of.shape):
        return [array[index, ...] for index in range(len(array))]
    rows = array[None] if array.ndim < of.rank else array
    if not (rows.ndim and of.rank and _fits(rows.shape[1:], of.shape[1:])):
        raise Misfit(f"{label} has the shape {list(array.shape)}, but the model takes {of}. Give that, or a stack.")
    batch = max(dims.lower(of.shape[0]), 1)
    return [np.resize(rows[start : start + batch], (batch, *rows.shape[1:])) for start in range(0, len(rows), batch)]


def _fits(shape: Ints, wanted: dims.Shape) -> bool:
    return len(shape) == len(wanted) and all(dims.lower(d) <= size <= dims.upper(d) for size, d in zip(shape, wanted))


def _converted(label: str, given: Any, of: Tensor) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise OptionError(f"{label} is not an array. Give the model's inputs alone, without labels.") from None
    if array.dtype.kind not in ("f" if of.dtype.kind == "f" else "biu"):
        raise OptionError(f"{label} is {array.dtype}, but the model takes {of.dtype}. Prepare it as for a real run.")
    with np.errstate(over="ignore"):
        converted = array.astype(of.dtype, copy=False)
    if not np.isfinite(converted).all():
        raise OptionError(f"{label} holds NaN or infinity, which has no range. Replace or remove that sample.")
    if of.dtype.kind != "f" and not np.array_equal(array, converted):
        raise OptionError(f"{label} holds values that {of.dtype} cannot. Prepare it as for a real run.")
    return converted
