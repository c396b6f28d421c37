"""Receives request bodies within one budget of memory, so that stalled clients cannot keep others out."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

BODY_SECONDS = 60
"""A body has this long to arrive whole."""


@dataclass
class Uploads:
    max_body_bytes: int
    budget_bytes: int
    """All the bodies that are still arriving may hold this much together."""
    _held: dict[asyncio.Timeout, int] = field(default_factory=dict)
    """Maps each upload's deadline to the bytes that it holds. The one that has been silent longest comes first."""

    async def receive(self, stream: AsyncIterator[bytes], announced_bytes: int) -> bytes:
        self._check_size(announced_bytes)
        pieces, size, deadline = [], 0, asyncio.timeout(BODY_SECONDS)
        try:
            async with deadline:
                async for piece in stream:
                    self._check_size(size := size + len(piece))
                    pieces.append(piece)
                    self._hold(deadline, size)
        except TimeoutError:
            raise HTTPException(408, "The request's body arrived too slowly. Send it again.") from None
        finally:
            self._held.pop(deadline, None)
        return b"".join(pieces)

    def _hold(self, deadline: asyncio.Timeout, size: int) -> None:
        self._held.pop(deadline, None)
        self._held[deadline] = size
        while sum(self._held.values()) > self.budget_bytes:
            del self._held[quietest := next(iter(self._held))]
            if not quietest.expired():
                quietest.reschedule(0)

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise HTTPException(413, f"The request is over this server's limit of {self.max_body_bytes} bytes.")
