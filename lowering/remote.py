"""Lowers `nn` to `remote`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, Region

from intarsia.dialects import host, nn, remote
from intarsia.dialects.base import Function, new_block, tensor
from intarsia.passes.base import Pass


@dataclass(frozen=True)
class ConvertNnToRemote(Pass):
    """Makes each region of the remote backend one request."""

    name = "convert-nn-to-remote"
    model: str = "split"

    def run(self, root: Operation) -> None:
        for region in [op for op in root.walk() if isinstance(op, host.Region) and op.backend == "remote"]:
            if not isinstance(region.block.first_op, remote.Request):
                as_request(region, self.model)


def as_request(region: Function, model: str, format: remote.Format = "intarsia") -> None:
    half = region.body.detach_block(region.block)
    region.body.add_block(block := new_block(map(tensor, half.args)))
    builder = nn.Builder(block)
    builder.insert(
        nn.Yield(builder.insert(remote.Request(tuple(block.args), Region(half), model=model, format=format)))
    )
