"""The server's half as ONNX: its answers in ONNX Runtime, and a round trip through NVIDIA's Triton server."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest
from kit import sweeps
from kit.commands import succeed
from kit.needs import needs_library
from kit.numerics import Cases, build
from kit.onnx_models import oracle
from kit.tflite_files import Net, assert_same, weighted

import intarsia
from intarsia.codegen.onnx import export, obstacle
from intarsia.dialects import dataflow, nn
from intarsia.dialects.evaluator import evaluate
from intarsia.importers import sweep

TRITON = Path(__file__).parents[2] / ".venv-triton/pytriton/tritonserver"
# This build of Triton has only the Python backend, so that runs ONNX Runtime in place of the usual one.
# Tensors go through DLPack, since the backend misreads the arrays of NumPy 2.
BACKEND = """
import numpy as np, onnxruntime, triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(f"{args['model_repository']}/{args['model_version']}/model.onnx")

    def execute(self, requests):
        return [self.answer({each.name(): np.from_dlpack(each) for each in request.inputs()}) for request in requests]

    def answer(self, feed):
        names = [each.name for each in self.session.get_outputs()]
        return triton.InferenceResponse(list(map(triton.Tensor.from_dlpack, names, self.session.run(names, feed))))
"""


def is_exportable(value):
    op = value.owner
    return not isinstance(op, nn.NnOp) or (not obstacle(op) and all(map(is_exportable, dataflow.reads(op))))


@pytest.mark.parametrize(
    "suite",
    [sweeps.integer_layers, sweeps.integer_images, sweeps.conversions, sweeps.movement, sweeps.products, sweeps.images],
)
def test_what_is_exported_computes_the_same_in_onnx_runtime(suite):
    def exportable(cases: Cases):
        suite(cases)
        cases.expectations = [each for each in cases.expectations if is_exportable(each.value)]

    cases, module = build(exportable)
    graph, inputs = module.ops.first, cases.inputs({})
    sweep(graph.block)
    assert len(cases.expectations) > 3
    model = export(graph.block, "cases")
    onnx.checker.check_model(model, full_check=True)
    cases.compare(oracle(model, inputs), evaluate(graph, inputs))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def triton_serving(repository, folder):
    backend = shutil.copytree(TRITON / "backends", folder / "backends") / "python"
    shutil.copy(
        TRITON / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub", backend
    )
    for config in repository.glob("*/config.pbtxt"):
        config.write_text(config.read_text().replace('backend: "onnxruntime"', 'backend: "python"'))
    for model in repository.glob("*/*/model.onnx"):
        model.with_name("model.py").write_text(BACKEND)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [TRITON / "bin/tritonserver", f"--model-repository={repository}", f"--backend-directory={backend.parent}"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    command += ["--backend-config=python,shm-default-byte-size=1048576", "--disable-auto-complete-config"]
    command += ["--exit-timeout-secs=0"]
    libraries = [TRITON.parents[1] / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    environment = os.environ | {
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "PYTHONPATH": ":".join(sys.path),
        "PYTHONHOME": sys.base_prefix,
    }
    url, log = f"http://127.0.0.1:{port}", folder / "triton.log"
    with log.open("w") as stream, subprocess.Popen(command, env=environment, stderr=stream) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


@needs_library("curl", "libcurl4")
@pytest.mark.skipif(not TRITON.exists(), reason="needs nvidia-pytriton, which `make test` puts in .venv-triton")
def test_triton_hosts_the_half_of_an_integer_model_with_the_same_bits(tmp_path):
    net = Net()
    y = net.input("int8", (1, 12, 12, 8))
    for keep in (False, True):
        *operands, to = weighted(net, y, (8, 3, 3, 8))
        y = net.op("CONV_2D", [y, *operands], to, "Conv2D", keep=keep, strideH=1, strideW=1)
    net.op("AVERAGE_POOL_2D", [y], options="Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    options = ["--backend-option", "remote.server_format=onnx", "--backend-option", "remote.private_input=true"]
    options += ["--backends", "remote,cpu", "--partitioner", "priority", "-o", tmp_path / "split.inta"]
    assert "for Triton" in succeed("compile", net.save(tmp_path), *options)
    (half,) = (tmp_path / "split.server").glob("split-*/*/model.onnx")
    assert 0 < int(half.parent.name) < 2**63
    with triton_serving(tmp_path / "split.server", tmp_path) as url:
        session = intarsia.load(tmp_path / "split.inta", fallback=False, driver_options={"remote.url": url})
        assert_same(session.run(net.feed), net.expected()[0])
        assert [region.backend for region in session.last_run.regions] == ["cpu", "remote"]
