"""Any GPU that has Vulkan, Metal or Direct3D 12, and any browser with WebGPU."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.backends.gpu import Gpu
from intarsia.codegen.gpu.languages import WGSL


@dataclass(frozen=True, kw_only=True)
class WebGpu(Gpu):
    name = space = "webgpu"
    language = WGSL


BACKEND = WebGpu
