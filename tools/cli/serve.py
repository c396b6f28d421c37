"""Defines `intarsia serve`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

import click

from intarsia.support.errors import OptionError
from intarsia.support.units import parse_bytes
from intarsia.tools.cli import printable

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve", context_settings={"show_default": True})
@click.argument("artifacts", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--host", default="127.0.0.1", help="Any but a loopback address needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--token-file", type=_FILE, help="Holds the bearer token that clients must send; or set INTARSIA_TOKEN.")
@click.option("--tls-certificate", type=_FILE, help="A PEM file, for HTTPS.")
@click.option("--tls-key", type=_FILE, help="The certificate's key, if that is in a file of its own.")
@click.option("--workers", type=click.IntRange(1, 256), default=2, help="How many runs of each model may overlap.")
@click.option("--threads", type=click.IntRange(1), default=1, help="How many threads each run has.")
@click.option("--max-queue", type=click.IntRange(0), default=32, help="How many more requests may wait.")
@click.option("--max-request-size", default="64MiB", metavar="SIZE", help="The largest body of a request.")
def command(
    artifacts: Sequence[Path],
    host: str,
    port: int,
    token_file: Path | None,
    tls_certificate: Path | None,
    tls_key: Path | None,
    workers: int,
    threads: int,
    max_queue: int,
    max_request_size: str,
) -> None:
    """Serves artifacts by the Open Inference Protocol, over HTTP."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise OptionError("Serving needs Intarsia's `serve` extra. Install it with `pip install starlette uvicorn`.")
    from intarsia.tools.serve.app import Service
    from intarsia.tools.serve.listener import Listener
    from intarsia.tools.serve.models import Models

    token = token_file.read_text("utf-8-sig", "replace").strip() if token_file else os.environ.get("INTARSIA_TOKEN")
    listener, max_bytes = Listener(host, port, token, tls_certificate, tls_key), parse_bytes(max_request_size)
    models = Models(artifacts, workers, threads)
    names = ", ".join(f"{model.name} (version {model.version})" for model in models.all)
    service = Service(models, token, max_bytes, workers * len(models.all) + max_queue)
    listener.serve(service, lambda url: click.echo(printable(f"Serving {names} at {url}")))
