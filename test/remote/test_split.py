import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from kit.graphs import module_of
from kit.needs import needs_library, needs_module, needs_program
from kit.servers import answering, response, serving

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor
from intarsia.runtime.contents import Contents

pytestmark = [needs_module("starlette"), needs_module("uvicorn"), needs_library("curl", "libcurl4")]
INPUTS = {"x": np.random.default_rng(0).standard_normal((1, 96, 96, 8)).astype(F32)}
SYSTEM = """
[devices.remote]
watts = 1
launch_us = 1000
bandwidth_gb_s = 100
throughput.f32 = {{ conv = 1000, elementwise = 100 }}
link = {{ bandwidth_gb_s = {} }}

[devices.cpu]
watts = 1
bandwidth_gb_s = 10
throughput.f32 = {{ conv = 1, elementwise = 10 }}
"""


def funnel(seed=0):
    """A cheap first layer shrinks the input, and costly ones follow."""

    def build(b, x):
        rng = np.random.default_rng(seed)
        b.source = "flip"
        x = b.slice(x, 1, 95, 96, -1)
        for name, size in (("first", 1), ("second", 5), ("third", 5)):
            b.source = name
            weights = b.constant(rng.standard_normal((8, size, size, 8)) / 8, F32)
            x = b.emit(nn.Conv(x, weights, None, "nhwc", strides=(2, 2)))
        return x, b.reduce(x, "max", [1, 2])

    return module_of(build, x=Tensor(INPUTS["x"].shape, F32))


def split(seed=0, **options):
    options = {"backends": ["remote", "portable"], "partitioner": "priority"} | options
    backend_options = {"remote.private_input": True, "remote.server_backends": "portable"}
    return intarsia.compile(funnel(seed), **{"backend_options": backend_options} | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds an integer model's two halves."""
    folder = tmp_path_factory.mktemp("split")
    split(quantize="int8", calibration=[INPUTS]).save(folder / "model.inta")
    return folder


@pytest.fixture(scope="module")
def expected():
    whole = intarsia.compile(funnel(), backends=["portable"], quantize="int8", calibration=[INPUTS])
    return intarsia.load(bytes(whole)).run(INPUTS)


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder / "model.server.inta") as process:
        yield process


def connect(folder, url, fallback=True, deadline=None, **options):
    options = {f"remote.{key}": str(value) for key, value in {"url": url, **options}.items()}
    return intarsia.load(
        folder / "model.inta", 1, fallback, deadline=deadline, retry_after=1e-6, driver_options=options
    )


def causes(session, expected):
    """Runs once, checks that the bits are right, and returns the causes of the run's fallbacks."""
    np.testing.assert_equal(session.run(INPUTS), expected)
    return " ".join(region.cause for region in session.last_run.fallbacks)


def recovers(session, expected):
    return any(not causes(session, expected) or time.sleep(0.05) for _ in range(400))


def remote_layers(folder, bandwidth=1, **options):
    (folder / "system.toml").write_text(SYSTEM.format(bandwidth))
    backend_options = {f"remote.{key}": value for key, value in options.items()}
    options = {"system": folder / "system.toml", "backends": ["remote", "portable"], "backend_options": backend_options}
    ir = intarsia.compile(funnel(), emit="partition", **options)
    regions = [op for op in ir.module.ops if getattr(op, "backend", None) == "remote"]
    return [op.source for region in regions for op in region.walk() if isinstance(op, nn.Conv)]


def test_a_split_model_gives_the_bits_of_the_whole(folder, server, expected):
    session = connect(folder, server.url + "/", fallback=False)
    assert [causes(session, expected) for _ in range(3)] == [""] * 3
    assert "remote" in [region.backend for region in session.last_run.regions]


def test_the_cut_moves_with_the_bandwidth(tmp_path):
    counts = [len(remote_layers(tmp_path, bandwidth)) for bandwidth in (1, 0.03, 1e-5)]
    assert counts == [3, 2, 0]


def test_private_data_stays_on_the_device(tmp_path):
    assert remote_layers(tmp_path, private_input=True) == ["second", "third"]
    assert remote_layers(tmp_path, private_layers="sec*") == ["third"]
    with pytest.raises(intarsia.Error, match=r"'secnd' is no layer.*second"):
        remote_layers(tmp_path, private_layers="first, secnd")


def test_the_half_of_another_compilation_is_refused(server):
    other = split(seed=1, quantize="int8", calibration=[INPUTS])
    with pytest.raises(intarsia.Error, match=r"remote.*another compilation"):
        intarsia.load(bytes(other), fallback=False, driver_options={"remote.url": server.url}).run(INPUTS)


def test_no_address_costs_only_speed(folder, expected, monkeypatch):
    monkeypatch.delenv("INTARSIA_REMOTE_URL", raising=False)
    assert "set remote.url" in causes(intarsia.load(folder / "model.inta"), expected)


def test_a_killed_server_is_survived_and_found_again(folder, expected):
    with serving(folder / "model.server.inta") as first:
        session = connect(folder, first.url)
        assert causes(session, expected) == ""
    assert "no answer from the server" in causes(session, expected)
    with serving(folder / "model.server.inta", port=first.port):
        assert recovers(session, expected)


@pytest.mark.parametrize("patience", [{"deadline": 0.5}, {"timeout_ms": 500}], ids=str)
def test_a_stalled_server_is_survived(folder, server, expected, patience):
    session = connect(folder, server.url, **patience)
    assert recovers(session, expected)
    server.send_signal(signal.SIGSTOP)
    try:
        assert causes(session, expected)
    finally:
        server.send_signal(signal.SIGCONT)
    assert recovers(session, expected)


def sizes(tensors):
    return [np.empty(tensor.shape, tensor.dtype).nbytes for tensor in tensors]


@pytest.fixture(scope="module")
def answers(folder):
    """A well-formed answer of zeros, and then many that are not well formed."""
    half = Contents(folder / "model.server.inta")
    size, names = sum(sizes(half.outputs)), [{"name": output.name} for output in half.outputs]
    own_version, noise = half.report()["server_half"]["version"], np.random.default_rng(0).bytes

    def framed(data, version=own_version, outputs=names):
        head = json.dumps({"model_version": version, "outputs": outputs}).encode()
        return response(head + data, len(head))

    return [
        framed(bytes(size)),
        *(b"", noise(5000), response(b"<html>Sign in to this network</html>"), response(noise(400_000))),
        *(response(noise(size), length) for length in (0, -1, 2**18, 10**30)),
        *(response(noise(900), status=500), framed(noise(size - 1)), framed(noise(size + 1)), framed(noise(size))[:-1]),
        *(framed(noise(size), version="0" * 32), framed(noise(size), outputs=names[::-1])),
    ]


def test_garbage_is_survived(folder, expected, answers):
    with answering(answers[0]) as url, connect(folder, url, fallback=False) as session:
        assert not session.run(INPUTS)["y0"].any()
    for answer in answers[1:]:
        with answering(answer) as url, connect(folder, url) as session:
            assert "server" in causes(session, expected)


@needs_program("gcc", "gcc")
def test_the_driver_is_clean_under_the_sanitizers(folder, server, answers):
    half, blobs = Contents(folder / "model.server.inta"), Contents(folder / "model.inta").blobs()
    (folder / "blob").write_bytes(next(blob.data for blob in blobs if blob.driver == "remote"))
    flags = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *flags, Path(__file__).with_name("client.c"), "-o", folder / "client", "-ldl"], check=True)

    def exit_code(url):
        tensors = map(str, sizes(half.inputs + half.outputs))
        return subprocess.run([folder / "client", folder / "blob", f"remote.url={url}", *tensors]).returncode

    assert exit_code(server.url) == 0
    for index, answer in enumerate(answers):
        with answering(answer) as url:
            assert exit_code(url) == (3 if index else 0)


def self_signed(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    identity = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *identity], check=True, capture_output=True
    )
    return key, certificate


@needs_program("openssl", "openssl")
@needs_program("unshare", "util-linux")
def test_a_given_authority_replaces_those_of_the_system(folder, tmp_path):
    """The client runs in a mount namespace of its own, where the system's folder holds the server's certificate."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs unprivileged user namespaces")
    (system := tmp_path / "system").mkdir()
    (key, certificate), (_, stranger) = self_signed(system, "server"), self_signed(tmp_path, "stranger")
    subprocess.run(["openssl", "rehash", system], check=True)
    script = """
import intarsia, numpy, sys
for authority in sys.argv[3:]:
    session = intarsia.load(sys.argv[1], driver_options={"remote.url": sys.argv[2], "remote.ca_file": authority})
    session.run({"x": numpy.zeros(session.inputs[0].shape, "f")})
    print([each.cause for each in session.last_run.regions if each.cause])
"""
    private = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/ssl/certs && exec "$@"', system]
    with serving(folder / "model.server.inta", "--tls-certificate", certificate, "--tls-key", key) as server:
        client = [sys.executable, "-c", script, folder / "model.inta", server.url, certificate, stranger]
        trusted, refused = subprocess.check_output([*private, *client], text=True).splitlines()
    assert trusted == "[]" and "certificate" in refused


@needs_program("openssl", "openssl")
def test_tls_and_a_token(folder, expected, tmp_path):
    (key, certificate), token = self_signed(tmp_path, "server"), "0123456789abcdef"
    (tmp_path / "token").write_text(token)
    guards = ["--tls-certificate", certificate, "--tls-key", key, "--token-file", tmp_path / "token"]
    with serving(folder / "model.server.inta", *guards) as server:
        assert causes(connect(folder, server.url, ca_file=certificate, token=token), expected) == ""
        assert "401" in causes(connect(folder, server.url, ca_file=certificate, token="wrong"), expected)
        assert "certificate" in causes(connect(folder, server.url, token=token), expected)
