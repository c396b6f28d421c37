"""Reads or makes up an artifact's inputs, and saves its outputs."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from intarsia.runtime.session import Session
from intarsia.runtime.tensors import Array, Arrays, TensorInfo
from intarsia.support.errors import RunError
from intarsia.support.files import atomic_write
from intarsia.tools.profiling.media import IMAGE_SUFFIXES, SOUND_SUFFIXES, Media


def read_inputs(expected: Sequence[TensorInfo], given: Sequence[str], media: Media | None = None) -> Arrays:
    """Reads one run's inputs. Each item is `NAME=FILE`, a file for the only input, or an .npz file of several."""
    first, *others = read_runs(expected, given, media or Media())
    if others:
        raise RunError("The sound is longer than the model's input. Shorten it, or use `intarsia run`.")
    return first


def read_runs(expected: Sequence[TensorInfo], given: Sequence[str], media: Media) -> list[Arrays]:
    """Returns the inputs of one run, or of a run for each frame if the only input is a long sound."""
    tensors, feed = {tensor.name: tensor for tensor in expected}, Arrays()
    names = list(tensors)
    for item in given:
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in item and not Path(item).exists():
            name = item.partition("=")[0]
        path = Path(item if name is None else item[len(name) + 1 :]).expanduser()
        name = next((tensor.name for tensor in expected if name in tensor.aliases), name)
        if path.suffix.lower() not in IMAGE_SUFFIXES + SOUND_SUFFIXES:
            feed |= _named(_read(path), name, names, item)
        elif (tensor := tensors.get(name or (names[0] if len(names) == 1 else ""))) is None:
            raise _unnamed(path, names)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            feed[tensor.name] = media.image(path, tensor)
        elif len(frames := media.sound(path, tensor)) == 1:
            feed[tensor.name] = frames[0]
        elif len(names) == 1:
            return [{tensor.name: frame} for frame in frames]
        else:
            raise RunError(f"{path} has more than the {frames[0].size} samples that '{name}' takes. Shorten it.")
    return [{next((t.name for t in expected if key in t.aliases), key): array for key, array in feed.items()}]


def _named(arrays: Arrays, name: str | None, names: Sequence[str], item: str) -> Arrays:
    """Returns a file's arrays by the names of the inputs that they are for."""
    if name is None and (len(arrays) != 1 or len(names) != 1):
        if "" in arrays:
            raise _unnamed(item, names)
        return arrays
    if name in arrays or len(arrays) == 1:
        return {name or names[0]: arrays[name] if name in arrays else next(iter(arrays.values()))}
    raise RunError(f"{item}: the file has no array '{name}', but {', '.join(arrays) or 'none'}. Rename one.")


def _unnamed(file: str | Path, names: Sequence[str]) -> RunError:
    return RunError(f"Say which input {file} is for, as in NAME={file}. The inputs are {', '.join(names)}.")


def _read(path: Path) -> Arrays:
    """Reads a .npy or .npz file. The one array of a .npy file is named ""."""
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
    """Makes up an input at its largest shape. Plain integers may be indices, so they are 0 or 1."""
    if tensor.dtype.kind == "f":
        return np.asarray(rng.standard_normal(tensor.shape), tensor.dtype)
    if tensor.scale or (tensor.dtype.kind != "b" and tensor.dtype.itemsize == 1):
        limits = np.iinfo(tensor.dtype)
        return np.asarray(rng.integers(limits.min, limits.max, tensor.shape, endpoint=True), tensor.dtype)
    return np.asarray(rng.integers(0, 2, tensor.shape), tensor.dtype)


def given_or_made_up(expected: Sequence[TensorInfo], given: Sequence[str] | Mapping[str, Array]) -> Arrays:
    """Completes some inputs, which are arrays by their names or else the items that `read_inputs` takes."""
    rng, arrays = np.random.default_rng(0), given if isinstance(given, Mapping) else read_inputs(expected, given)
    missing = (tensor for tensor in expected if arrays.keys().isdisjoint(tensor.aliases))
    return {tensor.name: made_up(tensor, rng) for tensor in missing} | dict(arrays)


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file. `numpy.savez` takes names as keywords, so it cannot write an output named "file"."""
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def run_again(session: Session, feed: Mapping[str, Array]) -> None:
    """Runs a language model from its first position, so that a run can be repeated and its context never fills."""
    if session.position:
        session.rewind(0)
    session.run(feed)


def repeatable(session: Session, feed: Mapping[str, Array]) -> Callable[[], object]:
    """Runs once, and returns a function that runs again and does nothing else that a model does not need."""
    session.run(feed)
    return (lambda: run_again(session, feed)) if session.position else lambda: session.run(feed)
