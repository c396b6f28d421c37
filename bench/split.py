"""Times every cut of a model through a throttled loopback link, beside the cut that the cost model chooses.

    python bench/split.py

The device is played by the portable kernels and the server by the tuned ones, so the server is truly faster. The
model is a small convolutional net. It fails unless the cut moves, and is always within 10% of the best.
"""

import contextlib
import logging
import math
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import intarsia

MEGABITS = (5, 40, 200, 1000)
RUNS = 25
ROUND_TRIP = 0.004
WIDTHS, KERNELS = (3, 4, 8, 16, 64, 256, 256), (3, 5, 7, 7, 5, 5)
INPUTS = {"x": np.random.default_rng(0).standard_normal((1, 3, 192, 192), np.float32)}
SYSTEM = """
[devices.remote]
watts = 1
launch_us = {launch_us}
bandwidth_gb_s = 10
throughput.f32 = {{ conv = {server}, elementwise = {server} }}
link = {{ bandwidth_gb_s = {link} }}

[devices.portable]
watts = 1
bandwidth_gb_s = 10
throughput.f32 = {{ conv = {device}, elementwise = {device} }}

[devices.cpu]
watts = 1
bandwidth_gb_s = 10
throughput.f32 = {{ conv = {server}, elementwise = {server} }}
"""


def network() -> onnx.ModelProto:
    """Stages of a convolution and a pool, named pool1, pool2, ..."""
    lines, weights, rng, x = [], [], np.random.default_rng(0), "x"
    for stage, (inputs, outputs, size) in enumerate(zip(WIDTHS, WIDTHS[1:], KERNELS), 1):
        filters = rng.standard_normal((outputs, inputs, size, size), np.float32) / (size * inputs**0.5)
        weights.append(numpy_helper.from_array(filters, f"w{stage}"))
        lines.append(f'[conv{stage}] c{stage} = Conv<auto_pad = "SAME_UPPER">({x}, w{stage})')
        lines.append(f"[pool{stage}] p{stage} = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c{stage})")
        x = f"p{stage}"
    header = '<ir_version: 8, opset_import: ["" : 17]> net (float[1, 3, 192, 192] x) => (float[1, 256, 1, 1] y)'
    model = onnx.parser.parse_model(f"{header} {{ {' '.join(lines)} y = GlobalMaxPool({x}) }}")
    model.graph.initializer.extend(weights)
    return model


class Link:
    """A relay between two loopback ports, which delays each piece as a link of that speed would."""

    def __init__(self, port: int) -> None:
        self.bytes_a_second = 1e12
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port: int) -> None:
        while True:
            ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target in (ends, ends[::-1]):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=(source, target), daemon=True).start()

    def _relay(self, source: socket.socket, target: socket.socket) -> None:
        arrives = 0.0
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 20):
                # A piece that comes hard on the heels of another was on the wire behind it.
                if time.perf_counter() > arrives + ROUND_TRIP / 2:
                    arrives = time.perf_counter() + ROUND_TRIP / 2
                arrives += len(piece) / self.bytes_a_second
                time.sleep(max(arrives - time.perf_counter(), 0))
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)


def milliseconds(sessions: dict[str, Any]) -> dict[str, float]:
    """The best of runs that take turns, since three processes share the machine. The hopeless drop out early."""
    best = dict.fromkeys(sessions, math.inf)
    for turn in range(RUNS):
        for name, session in sessions.items():
            if turn < 2 or best[name] < 3 * min(best.values()) or len(sessions) < 3:
                session.run(INPUTS)
                best[name] = min(best[name], session.last_run.time_us / 1e3)
    return best


def remote_ops(artifact: intarsia.Artifact) -> list[str]:
    return [op["name"] for op in artifact.report()["ops"] if op["backend"] == "remote"]


def main(work: Path) -> bool:
    model, both = network(), ["remote", "portable"]
    cuts = {"device": intarsia.compile(model, backends=["portable"])}
    for layer in ("", *(f"pool{stage}" for stage in range(1, len(WIDTHS)))):
        options = {"remote.private_layers": layer}
        cuts[layer or "server"] = intarsia.compile(
            model, backends=both, partitioner="priority", backend_options=options
        )

    macs = cuts["device"].report()["macs"]
    alone = {"device": intarsia.load(bytes(cuts["device"])), "server": intarsia.load(bytes(intarsia.compile(model)))}
    device, server = (macs / taken / 1e6 for taken in milliseconds(alone).values())
    print(f"The device does {device:.1f} and the server {server:.1f} billion multiply-adds a second.")
    chosen = {}
    for megabits in MEGABITS:
        figures = {"launch_us": ROUND_TRIP * 1e6 + 1000, "link": megabits / 8e3, "device": device, "server": server}
        (work / "system.toml").write_text(SYSTEM.format(**figures))
        artifact = intarsia.compile(model, backends=both, system=work / "system.toml")
        same = (name for name, cut in cuts.items() if remote_ops(cut) == remote_ops(artifact))
        chosen[megabits] = next(same, f"own{megabits}")
        cuts.setdefault(chosen[megabits], artifact)
    for name, artifact in cuts.items():
        artifact.save(work / f"{name}.inta")

    command = [sys.executable, "-m", "intarsia.tools.cli", "serve", "--port", "0", *work.glob("*.server*.inta")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = Link(int(re.findall(r":(\d+)$", process.stdout.readline())[0]))
            options = {"remote.url": link.url, "remote.timeout_ms": "60000"}
            sessions = {name: intarsia.load(work / f"{name}.inta", 1, False, driver_options=options) for name in cuts}
            print("Milliseconds, by the last layer on the device:")
            print("Mbit/s" + "".join(f"{name:>9}" for name in cuts) + "   chosen  over the best")
            losses = []
            for megabits in MEGABITS:
                link.bytes_a_second = megabits * 1e6 / 8
                times = milliseconds(sessions)
                losses.append(times[chosen[megabits]] / min(times.values()) - 1)
                cells = "".join(f"{taken:9.1f}" for taken in times.values())
                print(f"{megabits:6}{cells}{chosen[megabits]:>9}  {losses[-1]:.1%}")
        finally:
            process.terminate()
    return len(set(chosen.values())) > 1 and max(losses) <= 0.1


if __name__ == "__main__":
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(folder)) else "The chosen cut did not move, or was over 10% from the best.")
