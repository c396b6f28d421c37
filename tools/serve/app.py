"""Defines the protocol's routes, and the checks that a request passes before its body is read."""

from __future__ import annotations

import ipaddress
import secrets
from dataclasses import dataclass
from importlib import metadata

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from intarsia.support.errors import Error
from intarsia.support.inference_protocol import JSON_LENGTH
from intarsia.tools.serve import messages
from intarsia.tools.serve.models import Models, ServedModel
from intarsia.tools.serve.uploads import Uploads


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass
class Service:
    models: Models
    token: str | None
    max_request_bytes: int
    max_requests: int
    """This many requests may be waiting or running."""
    _requests: int = 0

    def __post_init__(self) -> None:
        self._uploads = Uploads(self.max_request_bytes, self.max_requests * self.max_request_bytes)

    def app(self) -> Starlette:
        routes = [
            Route("/v2", self._server),
            *(Route(f"/v2/health/{each}", self._health) for each in ("live", "ready")),
        ]
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes += [Route(model, self._metadata), Route(f"{model}/ready", self._ready)]
            routes.append(Route(f"{model}/infer", self._infer, methods=["POST"]))
        refused = (HTTPException, Error, ClientDisconnect)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(refused, _refusal))

    def _authorize(self, request: Request) -> None:
        if self.token is None:
            # A web page can reach loopback under a name that its author controls.
            if not is_loopback(request.url.hostname or ""):
                raise HTTPException(403, "Without a token, this server answers only to a loopback address.")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self.token.encode()):
            raise HTTPException(401, "The token is missing or wrong.", {"WWW-Authenticate": "Bearer"})

    def _model(self, request: Request) -> ServedModel:
        self._authorize(request)
        return self.models.find(**request.path_params)

    async def _server(self, request: Request) -> Response:
        self._authorize(request)
        try:
            version = metadata.version("intarsia")
        except metadata.PackageNotFoundError:
            version = "source"
        return JSONResponse({"name": "intarsia", "version": version, "extensions": ["binary_tensor_data"]})

    async def _metadata(self, request: Request) -> Response:
        model = self._model(request)
        inputs, outputs = ([*map(messages.describe, side)] for side in (model.inputs, model.outputs))
        about = {"name": model.name, "versions": self.models.versions(model.name), "platform": "intarsia"}
        return JSONResponse({**about, "inputs": inputs, "outputs": outputs})

    async def _ready(self, request: Request) -> Response:
        return JSONResponse({"name": self._model(request).name, "ready": True})

    async def _infer(self, request: Request) -> Response:
        model = self._model(request)
        self._require_room()
        asked = await self._body(request)
        self._require_room()  # A request takes a place in the queue only once it has fully arrived.
        self._requests += 1
        try:
            body, json_length = await model.infer(asked, request.headers.get(JSON_LENGTH))
        finally:
            self._requests -= 1
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, headers={JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")

    async def _body(self, request: Request) -> bytes:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "This server takes no compressed requests.")
        return await self._uploads.receive(request.stream(), int(request.headers.get("content-length", 0)))

    def _require_room(self) -> None:
        if self._requests >= self.max_requests:
            raise HTTPException(503, "The queue is full. Try again later.", {"Retry-After": "1"})

    async def _health(self, request: Request) -> Response:
        """Answers a health check. It needs no token, since an orchestrator's probes have none."""
        if request.url.path.endswith("/ready"):
            self._require_room()
        return JSONResponse({"live": True, "ready": self._requests < self.max_requests})


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return JSONResponse({"error": str(error)}, 400)
