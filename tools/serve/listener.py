"""Opens the server's socket, and checks that its token and TLS settings suit the address."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from intarsia.support.errors import OptionError
from intarsia.tools.serve.app import Service, is_loopback

SHORTEST_TOKEN = 16
IDLE_SECONDS = 75
"""A device that runs now and then keeps its connection, and saves the round trips of opening one."""


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    token: str | None
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        make_one = "`openssl rand -hex 16` makes one"
        if self.token is None and not is_loopback(self.host):
            raise OptionError(f"Serving on {self.host} needs a token. Set INTARSIA_TOKEN or --token-file; {make_one}.")
        if self.token is not None and (
            len(self.token) < SHORTEST_TOKEN or not all("!" <= c <= "~" for c in self.token)
        ):
            raise OptionError(f"A token is {SHORTEST_TOKEN} or more ASCII characters without spaces; {make_one}.")
        if self.key and not self.certificate:
            raise OptionError("A TLS key needs its certificate. Set --tls-certificate.")
        if not self.certificate and not is_loopback(self.host):
            logging.getLogger("intarsia").warning(
                "Without --tls-certificate, tensors and the token travel in the clear."
            )

    def serve(self, service: Service, announce: Callable[[str], None]) -> None:
        """Serves until a signal ends it. `announce` is given the URL once connections are accepted."""
        config = uvicorn.Config(
            service.app(),
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=5,
            ssl_certfile=self.certificate,
            ssl_keyfile=self.key,
        )
        try:
            config.load()
        except OSError as error:
            raise OptionError(f"Cannot use {self.certificate} for TLS: {error}. Give it and its key as PEM.") from None
        is_v6 = ":" in self.host
        try:
            bound = socket.create_server((self.host, self.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
        except OSError as error:
            raise OptionError(f"Cannot listen: {error.strerror}. Choose another --host or --port.") from None
        with bound:
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            host = f"[{self.host}]" if is_v6 else self.host
            announce(f"{'https' if self.certificate else 'http'}://{host}:{bound.getsockname()[1]}")
            uvicorn.Server(config).run([bound])
