"""ONNX Runtime as the benchmarks use it: a peer, an oracle and a quantizer."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

Feed = dict[str, np.ndarray]


def open_session(model: Path, threads: int = 1, optimize: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def quantize(model: Path | onnx.ModelProto, output: Path, samples: Iterable[Feed]) -> None:
    """Quantizes per channel and with unsigned activations, with which the peers are at their fastest on x86."""
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(model, output, _Reader(samples), per_channel=True, activation_type=unsigned)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Feed]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feed | None:
        return next(self.samples, None)
