import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kit.graphs import module_of
from kit.needs import needs_module
from kit.onnx_models import model_of
from kit.servers import serving

import intarsia
from intarsia.dialects import dims
from intarsia.dialects.types import F32, I64, Tensor

pytestmark = [needs_module("starlette"), needs_module("uvicorn")]
ROWS = dims.symbol("rows", 1, 8)
X, N = np.arange(6, dtype=F32).reshape(2, 3), np.array([2**60 + 1, -5])
INFER = "/v2/models/sums/infer"
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    def build(b, x, n):
        return b.mul(x, 2), b.add(n, 1), b.less(x, 2)

    path = tmp_path_factory.mktemp("served") / "sums.inta"
    intarsia.compile(module_of(build, x=Tensor((ROWS, 3), F32), n=Tensor((2,), I64)), backends=["portable"]).save(path)
    return path


@pytest.fixture(scope="module")
def server(artifact):
    with serving(artifact, "--max-request-size", "4KiB", "--workers", "1", "--max-queue", "1") as process:
        yield process


def ask(server, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as response:
        return response.status, json.loads(response.read())


def request(outputs=None, **changes):
    x = {"name": "x", "datatype": "FP32", "shape": [2, 3], "data": X.tolist()} | changes
    return json.dumps(
        {"inputs": [x, {"name": "n", "datatype": "INT64", "shape": [2], "data": [1, 2]}], "outputs": outputs}
    )


@needs_module("tritonclient", "tritonclient[http]")
def test_tritonclient_reads_metadata_and_infers(server):
    import tritonclient.http as triton

    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("sums", "1")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert client.get_model_metadata("sums")["inputs"][0] == {"name": "x", "datatype": "FP32", "shape": [-1, 3]}
        for binary in (True, False):
            x, n = triton.InferInput("x", [2, 3], "FP32"), triton.InferInput("n", [2], "INT64")
            inputs = [x.set_data_from_numpy(X), n.set_data_from_numpy(N, binary)]
            chosen = [triton.InferRequestedOutput(name, name == "y2") for name in ("y2", "y1", "y0")]
            result = client.infer("sums", inputs, request_id="seven", outputs=None if binary else chosen)
            np.testing.assert_equal([result.as_numpy(f"y{i}") for i in range(3)], [2 * X, N + 1, X < 2])
            assert result.get_response()["id"] == "seven"
        with pytest.raises(triton.InferenceServerException, match="no model 'other'"):
            client.infer("other", inputs)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("<html>", 400, "not an inference request"),
        (request(name="z"), 400, "no input 'z'"),
        (request(name="n"), 400, "twice"),
        (request(shape=[3, 2]), 400, "'x'"),
        (request(shape=[2**40, 2**40]), 400, "values of FP32"),
        (request(shape=[-1, 3]), 400, ">= 0"),
        (request(datatype="FP64"), 400, "takes float32"),
        (request(datatype="BYTES"), 400, "Give one of"),
        (request(data=[None] * 6), 400, "not 6 values"),
        (request(parameters={"binary_data_size": 24}), 400, "not 6 values"),
        (request([{"name": "z"}]), 400, "no output 'z'"),
        (request([{"name": "y0", "parameters": {"classification": 2}}]), 400, "classification"),
        (" " * 5000, 413, "limit of 4096 bytes"),
        ([b" " * 3000] * 2, 413, "limit of 4096 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status, message):
    got, answer = ask(server, INFER, body)
    assert got == status and message in answer["error"]


@pytest.mark.parametrize("parameters", [None, {}, {"priority": 1, "trace": "on"}])
def test_null_and_unknown_parameters_are_ignored(server, parameters):
    body = json.loads(request([{"name": "y1", "parameters": parameters}], parameters=parameters))
    status, answer = ask(server, INFER, json.dumps(body | {"parameters": parameters}))
    assert (status, answer["outputs"][0]["data"]) == (200, [2, 3])


def test_stalled_uploads_keep_nobody_out_and_the_quietest_is_dropped(server):
    stalled = [socket.create_connection(("127.0.0.1", server.port), timeout=30) for _ in range(40)]
    for client in stalled:
        client.sendall(f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000\r\n\r\n{'':3000}".encode())
    assert stalled[0].recv(12) == b"HTTP/1.1 408"
    assert [ask(server, INFER, request())[0], ask(server, "/v2/health/ready")[0]] == [200, 200]
    for client in stalled:
        client.close()


def test_a_full_queue_refuses_says_so_and_then_recovers(tmp_path):
    slow = model_of("""(int64 n) => (float[1] y) {
        zero = Constant <value = float[1] {0}> ()
        y = Loop(n, , zero) <body = step (int64 i, bool go, float[1] x) => (bool more, float[1] next) {
            more = Identity(go) next = Cos(x) }> }""")
    intarsia.compile(slow).save(tmp_path / "slow.inta")

    def trips(count):
        return json.dumps({"inputs": [{"name": "n", "datatype": "INT64", "shape": [], "data": [count]}]})

    infer = "/v2/models/slow/infer"
    with serving(tmp_path / "slow.inta", "--workers", "1", "--max-queue", "0") as server, ThreadPoolExecutor() as pool:
        long = pool.submit(ask, server, infer, trips(10_000_000))
        assert any(ask(server, "/v2/health/ready")[0] == 503 or time.sleep(0.005) for _ in range(2000))
        assert [ask(server, infer, trips(1))[0], ask(server, "/v2/health/live")[0]] == [503, 200]
        assert [long.result()[0], ask(server, infer, trips(1))[0], ask(server, "/v2/health/ready")[0]] == [200] * 3


def test_without_a_token_only_loopback_names_are_answered(server):
    assert ask(server, "/v2/models/sums", Host="page.invalid")[0] == 403


def test_a_token_guards_all_but_health(artifact, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    with serving(artifact, "--token-file", tmp_path / "token") as server:
        assert ask(server, "/v2/health/ready")[0] == 200
        assert [ask(server, path)[0] for path in ("/v2", "/v2/models/sums", "/v2/models/other")] == [401] * 3
        assert ask(server, INFER, request(), Authorization=f"Bearer {TOKEN}0")[0] == 401
        assert ask(server, INFER, request(), Authorization=f"Bearer {TOKEN}")[1]["outputs"][1]["data"] == [2, 3]


def test_other_addresses_need_a_sound_token():
    """A `Listener` is checked when it is made, and opens no socket until it serves."""
    from intarsia.tools.serve.listener import Listener

    for host in ("0.0.0.0", "::", "", "gateway.invalid"):
        with pytest.raises(intarsia.Error, match="needs a token"):
            Listener(host, 0, None)
    with pytest.raises(intarsia.Error, match="16 or more"):
        Listener("127.0.0.1", 0, "secret")
