"""Compiles each of the server's halves of a split model as a model of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia.backends.remote import RemoteBackend
from intarsia.codegen.artifact import ArtifactContents
from intarsia.dialects import host, remote
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.reports.report_format import ServerHalf


def server_halves(
    module: ModuleOp, configuration: Configuration, build: Callable[[ModuleOp, dict[str, Any]], ArtifactContents]
) -> list[ArtifactContents]:
    """Returns the artifact of each half. `build` compiles a module with the given options."""
    halves = []
    for (model, version), request in _requests(module, "intarsia").items():
        server = configuration.placement.backend(RemoteBackend.name)
        assert isinstance(server, RemoteBackend)
        options = {"target": server.server_target, "cpu": server.server_cpu, "backends": server.server_backends}
        half = build(ModuleOp([request.half()]), {name: value or None for name, value in options.items()})
        identity = ServerHalf(model=model, version=version)
        halves.append(replace(half, report={**half.report, "server_half": identity}))
    return halves


def server_repository(module: ModuleOp) -> dict[str, bytes]:
    if not (requests := _requests(module, "onnx")):
        return {}
    from intarsia.tools.driver.repository import repository  # Importing onnx is slow.

    return repository(requests.values())


def _requests(module: ModuleOp, format: remote.Format) -> dict[tuple[str, str], remote.Request]:
    """Returns the requests in a format by their address, so that a half which several plans share appears once."""
    regions = (region for region in host.regions(module).values() if region.backend == RemoteBackend.name)
    requests = (op for region in regions for op in region.block.ops if isinstance(op, remote.Request))
    return {request.address: request for request in requests if request.format == format}
