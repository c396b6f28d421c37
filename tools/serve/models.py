"""Holds the artifacts that a server runs, by name and version."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from intarsia.runtime.contents import Contents
from intarsia.runtime.session import Session, load
from intarsia.support.errors import OptionError
from intarsia.tools.serve import messages


class ServedModel:
    """A served artifact. A split model's half has the name and version that its device asks for, and others their
    file's."""

    def __init__(self, path: Path, workers: int, threads: int) -> None:
        session = load(path, threads)
        half = Contents(path).report().get("server_half", {})
        self.name: str = half.get("model", path.stem)
        self.version: str = half.get("version", "1")
        self.inputs, self.outputs = session.inputs, session.outputs
        self._idle: asyncio.Queue[Session] = asyncio.Queue()
        for worker in range(workers):
            self._idle.put_nowait(session.clone() if worker else session)

    async def infer(self, body: bytes, json_length: str | None) -> tuple[bytes, int | None]:
        session = await self._idle.get()
        try:
            return await run_in_threadpool(self._infer, session, body, json_length)
        finally:
            self._idle.put_nowait(session)

    def _infer(self, session: Session, body: bytes, json_length: str | None) -> tuple[bytes, int | None]:
        request = messages.decode(body, json_length, [output.name for output in self.outputs])
        session.reset()  # No client may see the state that another left.
        return messages.encode(self.name, self.version, request, session.run(request.inputs))


class Models:
    def __init__(self, paths: Iterable[Path], workers: int, threads: int) -> None:
        self.all: list[ServedModel] = []
        for path in paths:
            model = ServedModel(path, workers, threads)
            if model.version in self.versions(model.name):
                raise OptionError(f"Two of the artifacts would be served as '{model.name}'. Rename or drop {path}.")
            self.all.append(model)

    def versions(self, name: str) -> list[str]:
        return [model.version for model in self.all if model.name == name]

    def find(self, name: str, version: str | None = None) -> ServedModel:
        for model in self.all:
            if model.name == name and version in (None, model.version):
                return model
        if self.versions(name):
            raise HTTPException(404, f"The server's '{name}' is from another compilation. Serve the matching half.")
        raise HTTPException(404, f"There is no model '{name}'. There is {', '.join({m.name: m for m in self.all})}.")
