"""A server across a network: split inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.remote import request_blob
from intarsia.codegen.tables import Tables
from intarsia.dialects import nn, remote
from intarsia.dialects.base import Function, Op, ops, tensor
from intarsia.lowering.remote import as_request
from intarsia.passes import privacy
from intarsia.passes.backend import Backend, Reason, needs_static_shapes
from intarsia.passes.placement.rules import matches
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

_RAW = Reason("denied", "it reads the raw input, which stays on the device", "unset remote.private_input")
_NAMED = Reason("denied", "it is, or feeds, a layer that stays on the device", "shorten remote.private_layers")


@dataclass(frozen=True, kw_only=True)
class RemoteBackend(Backend):
    name = space = "remote"

    private_input: bool = False
    """Whether the model's inputs stay on the device until a layer with weights has transformed them."""
    private_layers: str = ""
    """Comma-separated name patterns. The layers that match stay on the device, as does all that feeds them."""
    model: str = "split"
    """The name that the server offers its half under."""
    server_format: remote.Format = "intarsia"
    server_target: str = ""
    server_cpu: str = ""
    server_backends: str = ""
    """The three `server_` options above are `--target`, `--cpu` and `--backends` for the server's half."""

    def __post_init__(self) -> None:
        if not remote.MODEL_NAME.fullmatch(self.model):
            raise OptionError(f"remote.model cannot be '{self.model}'. Use up to 100 letters, digits, _, . and -.")
        if self.name in self.server_backends.split(","):
            raise OptionError("A server's half cannot be split again. Take remote out of remote.server_backends.")

    def decline(self, op: nn.NnOp) -> Reason | None:
        if nn.needs_a_backend(op):
            return Reason("unsupported", "the server has no kernel for it")
        if (self.private_input or self.private_layers) and op not in self._privacy:
            self._privacy.update(self._private_ops(_graph_of(op)))
        return self._privacy.get(op) or needs_static_shapes(op) or self._unexportable(op)

    def _unexportable(self, op: nn.NnOp) -> Reason | None:
        if self.server_format != "onnx":
            return None
        from intarsia.codegen.onnx import obstacle  # Importing onnx is slow.

        has_scalar = any(not tensor(value).rank for value in (*op.operands, op.value) if nn.constant_of(value) is None)
        text = obstacle(op) or ("servers take no tensor of rank 0" if has_scalar else None)
        return Reason("unsupported", f"in ONNX, {text}", "unset remote.server_format") if text else None

    def lower(self, region: Function) -> None:
        as_request(region, self.model, self.server_format)

    def describe(self, region: Function) -> Mapping[str, str | float]:
        return dict(zip(("model", "version"), _request(region).address))

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        return [Entry(Blob(self.space, request_blob(_request(region)))) for region in regions]

    @cached_property
    def _privacy(self) -> dict[Op, Reason | None]:
        """Caches why each op must stay on the device, or None if it may leave."""
        return {}

    def _private_ops(self, graph: nn.Graph) -> dict[Op, Reason | None]:
        every = [op for op in graph.body.walk() if isinstance(op, Op)]
        reasons: dict[Op, Reason | None] = dict.fromkeys(every)
        for pattern in filter(None, map(str.strip, self.private_layers.split(","))):
            if not (kept := privacy.up_to(graph, partial(matches, pattern))):
                hint = suggestion(pattern, {op.source for op in every if op.source})
                raise OptionError(f"remote.private_layers: '{pattern}' is no layer of the optimized model. {hint}")
            reasons |= dict.fromkeys(kept, _NAMED)
        return reasons | dict.fromkeys(privacy.readers_of_raw_input(graph) if self.private_input else (), _RAW)


def _graph_of(op: Op) -> nn.Graph:
    parent = op.parent_op()
    assert isinstance(parent, Op)
    return parent if isinstance(parent, nn.Graph) else _graph_of(parent)


def _request(region: Function) -> remote.Request:
    (request,) = (op for op in ops(region.block) if isinstance(op, remote.Request))
    return request


BACKEND = RemoteBackend
