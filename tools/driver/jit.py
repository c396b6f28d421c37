"""Compiles a model for each set of input shapes on its first use, and keeps the artifacts on disk."""

from __future__ import annotations

import hashlib
import inspect
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import intarsia
from intarsia.runtime.session import Session, load
from intarsia.runtime.tensors import Arrays
from intarsia.support.errors import Error, OptionError, RunError
from intarsia.support.files import cache_folder

MAX_CACHE_BYTES = 4 << 30

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_LOAD_ONLY = inspect.signature(load).parameters.keys() - {"source", "fallback", "denylist", "objective"}


def jit(model: Any, **options: Any) -> Jit:
    """Returns a session for inputs of any shapes. It takes the keywords of `compile` and of `load`."""
    if unusable := sorted(options.keys() & {"shapes", "dims", "emit"}):
        raise OptionError(f"jit takes no `{unusable[0]}`: it compiles for the shapes of the arrays that it is given.")
    return Jit(model, options)


class Jit:
    """Runs a model on inputs of any shapes. Each set of shapes has its own session, and so its own state."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model = model
        self._loading = {name: value for name, value in options.items() if name in _LOAD_ONLY or name == "fallback"}
        self._compiling = {name: value for name, value in options.items() if name not in _LOAD_ONLY}
        self._sessions: dict[_Shapes, Session] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        return self.session(inputs).run(inputs)

    __call__ = run

    def session(self, inputs: Mapping[str, Any]) -> Session:
        """Returns the session for inputs of these shapes, and compiles it on first use."""
        try:
            shapes = tuple(sorted((name, tuple(np.shape(value))) for name, value in inputs.items()))
        except (AttributeError, TypeError, ValueError):
            raise RunError("The inputs are not a dict of arrays. Give one, by the model's input names.") from None
        with self._lock:
            if shapes not in self._sessions:
                self._sessions[shapes] = self._open(shapes)
            return self._sessions[shapes]

    def _open(self, shapes: _Shapes) -> Session:
        path = self._cached_at(shapes)
        if path is not None:
            # A file that is missing, damaged or for another processor is compiled again.
            with suppress(Error, OSError):
                os.utime(path)
                return load(path, **self._loading)
        artifact: intarsia.Artifact = intarsia.compile(self._model, shapes=dict(shapes), **self._compiling)
        if path is not None:
            with suppress(Error, OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                _make_room(path.parent)
                artifact.save(path)
                return load(path, **self._loading)
        return load(bytes(artifact), **self._loading)

    def _cached_at(self, shapes: _Shapes) -> Path | None:
        """Returns the cache path, or None if the model or an option cannot be hashed, as an iterator of samples
        cannot."""
        if self._compiling.get("pipeline"):  # A script may include others, and run any code.
            return None
        digest = hashlib.sha256()
        try:
            for part in _identity([self._compiler, shapes, self._model, sorted(self._compiling.items())]):
                digest.update(len(part).to_bytes(8) + part)
        except (_NoIdentity, OSError, ValueError):
            return None
        return cache_folder("jit") / f"{digest.hexdigest()}.inta"

    @cached_property
    def _compiler(self) -> list[tuple[str, int, int]]:
        """A fingerprint of the compiler's files, which any upgrade or edit changes."""
        folders = os.walk(Path(intarsia.__file__).parent, followlinks=True)
        files = (Path(folder, name) for folder, _, names in folders for name in names if not name.endswith(".pyc"))
        return sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


class _NoIdentity(Exception):
    pass


def _identity(value: Any) -> Iterator[bytes]:
    """Yields the bytes that identify a value in the cache key. A path stands for the contents of its files."""
    if isinstance(value, str | os.PathLike) and os.path.exists(value):  # noqa: PTH110 (any text may come here)
        yield os.fsencode(value)
        yield from _contents(Path(value))
    elif isinstance(value, Mapping | list | tuple):
        yield f"{len(value)} items".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _identity(item)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif hasattr(value, "SerializeToString"):
        yield value.SerializeToString(deterministic=True)
    elif isinstance(value, str | int | float | None):
        yield repr(value).encode()
    else:
        raise _NoIdentity


def _contents(path: Path) -> Iterator[bytes]:
    for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        data = file.read_bytes()
        yield os.fsencode(file.name) + hashlib.sha256(data).digest()
        if file == path and file.suffix.lower().startswith(".onnx") and b"location" in data:
            from intarsia.importers.onnx.files import parse

            for location in sorted(set(_locations(parse(file)))):
                status = (file.parent / location).stat()
                yield f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()


def _locations(message: Any) -> Iterator[str]:
    """Yields the external data files that an ONNX message names, at any depth."""
    yield from (entry.value for entry in getattr(message, "external_data", ()) if entry.key == "location")
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(inner)


def _make_room(folder: Path) -> None:
    """Evicts the least recently used artifacts until the cache is within its limit."""
    room = MAX_CACHE_BYTES
    for file in sorted(folder.glob("*.inta"), key=lambda file: -file.stat().st_mtime):
        room -= file.stat().st_size
        if room < 0:
            file.unlink(missing_ok=True)
