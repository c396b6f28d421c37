"""Lays out a server's halves as ONNX models, in the repository that Triton, KServe and OpenVINO Model Server read."""

from __future__ import annotations

from collections.abc import Iterable

from intarsia.codegen import onnx
from intarsia.dialects import remote
from intarsia.dialects.base import Values, tensor
from intarsia.support.errors import OptionError
from intarsia.support.inference_protocol import DATATYPES

_MAX_BYTES = 2**31 - 1
"""Protocol buffers allow no larger message."""


def repository(requests: Iterable[remote.Request]) -> dict[str, bytes]:
    """Returns the contents of each file, by its path in the repository."""
    files = {}
    for request in requests:
        name, version = request.address
        model = onnx.export(request.block, name)
        if sum(len(constant.raw_data) for constant in model.graph.initializer) > _MAX_BYTES - (1 << 24):
            raise OptionError("The server's half is over ONNX's limit of 2 GiB. Serve it with `intarsia serve`.")
        files[f"{name}/{version}/model.onnx"] = model.SerializeToString()
        sides = _tensors("input", "x", request.inputs) + _tensors("output", "y", request.outputs)
        files[f"{name}/config.pbtxt"] = f'backend: "onnxruntime"\nmax_batch_size: 0\n{sides}'.encode()
    return files


def _tensors(side: str, letter: str, values: Values) -> str:
    line = '{} {{ name: "{}{}" data_type: TYPE_{} dims: {} }}\n'
    typed = enumerate(map(tensor, values))
    return "".join(line.format(side, letter, at, DATATYPES[of.dtype.name], list(of.static_shape)) for at, of in typed)
