"""The device's half: runs each blob in an ONNX Runtime session. It imports none of the compiler."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnxruntime  # type: ignore[import-untyped]

from intarsia.runtime.hal import Bytes, Call, Device, Driver, Program
from intarsia.support.errors import DeviceLostError

CPU = "CPUExecutionProvider"
PREFIX = "provider."


class ProviderDevice(Device):
    version = onnxruntime.__version__

    def __init__(self, name: str, settings: dict[str, str]) -> None:
        self.name, self._options = name, onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = int(settings.pop("threads", 1))
        if name != CPU:  # a region that the provider cannot take whole must fall back in the open
            self._options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if library := settings.pop("library", None):
            self._options.add_provider_for_devices(_plugin_devices(name, library), settings)
        elif name in (available := onnxruntime.get_available_providers()):
            self._options.add_provider(name, settings)
        else:
            raise DeviceLostError(f"this ONNX Runtime has no {name}, only {', '.join(available)}")

    def load(self, blob: Bytes, weights: Bytes) -> Program:
        session = onnxruntime.InferenceSession(blob.tobytes(), self._options, enable_fallback=False)
        shapes = {each.name: each.shape for each in session.get_inputs()}

        def run(call: Call) -> None:
            feed = {name: data.view(np.float32).reshape(shapes[name]) for name, data in zip(shapes, call.inputs)}
            for output, result in zip(call.outputs, session.run(None, feed), strict=True):
                output.view(np.float32)[:] = result.ravel()

        return run


def _plugin_devices(name: str, library: str) -> list[onnxruntime.OrtEpDevice]:
    def devices() -> list[onnxruntime.OrtEpDevice]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]

    if not devices():
        onnxruntime.register_execution_provider_library(name, library)
    if not devices():
        raise DeviceLostError(f"{name} finds no device on this machine")
    return devices()[:1]


class ProviderDriver(Driver):
    name = "provider"

    def probe(self, options: Mapping[str, str]) -> Device:
        settings = {key.removeprefix(PREFIX): value for key, value in options.items() if key.startswith(PREFIX)}
        return ProviderDevice(settings.pop("name", CPU), settings)


DRIVER = ProviderDriver()
