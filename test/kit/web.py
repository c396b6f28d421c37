"""Runs JavaScript against the npm package, as `npm pack` makes it, in node or in Chromium."""

import base64
import json
import queue
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from kit.browser import chromium_command
from kit.commands import succeed
from kit.needs import needs_program
from kit.targets import run

needs_npm = needs_program("npm", "npm")
_NPM = ("npm", "--offline", "--no-audit", "--no-fund", "--no-update-notifier")
_SECONDS = 300

_MODULE = """\
import {{ load, IntarsiaError }} from "{package}";
import {{ decoded, failure, report }} from "./exchange.mjs";
const given = decoded({given});
await report(async () => {{ {script} }});
"""
_PAGE = """<!doctype html><script type="importmap">{"imports": {"intarsia": "/node_modules/intarsia/index.js"}}</script>
<script>
const complain = (error) => fetch("/report", { method: "POST", body: JSON.stringify({ error: `${error?.message}` }) });
</script><body><script>%s</script></body>"""


@cache
def _tarball():
    with TemporaryDirectory() as folder:
        succeed("runtime", "--target", "web", "-o", folder)
        return (Path(folder) / run(*_NPM, "pack", folder=folder).split()[-1]).read_bytes()


class Site:
    """A project in `folder` that has installed the package. Its scripts reach the folder's files by their names.

    A script is the body of an async function. It sees `load`, `IntarsiaError`, `failure(act)`, which describes what
    `act` throws, and `given`, which holds the keyword arguments. An array there is `{data, shape}`, and a tensor in
    what the script returns comes back as an array.
    """

    def __init__(self, folder):
        self.folder = folder
        (folder / "intarsia.tgz").write_bytes(_tarball())
        (folder / "package.json").write_text('{"private": true, "type": "module"}')
        shutil.copy(Path(__file__).with_name("exchange.mjs"), folder)
        run(*_NPM, "install", "./intarsia.tgz", folder=folder)

    def in_node(self, script, **given):
        self._write(script, given)
        return _result(run("node", "script.mjs", folder=self.folder))

    def in_chromium(self, script, *flags, worker=False, **given):
        """A worker has no import map, so it names the package by its path."""
        self._write(script, given, "/node_modules/intarsia/index.js" if worker else "intarsia")
        in_worker = 'new Worker("script.mjs", { type: "module" }).onerror = complain'
        (self.folder / "page.html").write_text(
            _PAGE % (in_worker if worker else 'import("./script.mjs").catch(complain)')
        )
        with _serving(self.folder) as (url, reports):
            command = [
                *chromium_command(self.folder / "profile"),
                *flags,
                "--remote-debugging-pipe",
                f"{url}/page.html",
            ]
            with _open_until_exit(command):
                return _result(reports.get(timeout=_SECONDS))

    def _write(self, script, given, package="intarsia"):
        given = json.dumps(json.dumps(given, default=_encoded))
        (self.folder / "script.mjs").write_text(_MODULE.format(package=package, given=given, script=script), "utf-8")


def _encoded(array):
    return {"base64": base64.b64encode(array.tobytes()).decode(), "type": array.dtype.name, "shape": array.shape}


def _result(text):
    def decoded(value):
        if "base64" not in value:
            return value
        return np.frombuffer(base64.b64decode(value["base64"]), value["type"]).reshape(value["shape"])

    outcome = json.loads(text, object_hook=decoded)
    assert "error" not in outcome, outcome["error"]
    return outcome.get("value")


@contextmanager
def _open_until_exit(command):
    """Chromium ends, with all of its processes, when its debugging pipe (descriptors 3 and 4) closes."""
    piped = ["sh", "-c", 'exec "$@" 3<&0 4>/dev/null', "sh", *command]
    with subprocess.Popen(piped, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        yield


@contextmanager
def _serving(folder):
    reports = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", reports
        finally:
            server.shutdown()
