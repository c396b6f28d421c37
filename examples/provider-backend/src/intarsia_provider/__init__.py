"""Runs regions on an ONNX Runtime execution provider. `backend` is for the compiler, and `driver` for the device."""
