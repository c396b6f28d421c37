"""`intarsia serve` in a process of its own, and a stand-in that answers wrongly. Both listen on loopback alone."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "src"


@contextmanager
def serving(*arguments, port=0):
    """Gives the process, which also has the server's `url` and `port`."""
    command = [sys.executable, "-m", "intarsia.tools.cli", "serve", "--port", str(port)]
    environment = {k: v for k, v in os.environ.items() if k != "INTARSIA_TOKEN"} | {"PYTHONPATH": str(SOURCES)}
    with subprocess.Popen([*command, *arguments], env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r"https?://127\.0\.0\.1:(\d+)", process.stdout.readline())
            process.url, process.port = found[0], int(found[1])
            yield process
        finally:
            process.kill()


@contextmanager
def answering(answer):
    """The URL of a server that says every model is ready, and writes the bytes `answer` to each inference."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(response(b""))

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(answer)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def response(body, json_length=None, status=200):
    header = "" if json_length is None else f"Inference-Header-Content-Length: {json_length}\r\n"
    return f"HTTP/1.0 {status} X\r\nContent-Length: {len(body)}\r\n{header}\r\n".encode() + body
