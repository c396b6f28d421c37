"""Ordinary mistakes and mishaps, through the command: a sentence, no traceback and no half-written file."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from kit.commands import invoke, succeed
from kit.onnx_models import model_of

import intarsia

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
WEB_PAGE = "\n\n<!DOCTYPE html>\n<html>"
FLAGS = ("--backends", "portable", "--dim", "n=64")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("(float[n,96] x) => (float[] y) { y = MatMul(x, w) }", w=(96, 96)), "m.onnx")
    succeed("compile", "m.onnx", *FLAGS)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, sentence):
    before, result = files(), invoke(*command.split())
    assert (result.exit_code, sentence in result.stderr) == (1, True), result.stderr
    assert files() == before


@pytest.mark.parametrize(("contents", "sentence"), [(POINTER, "git lfs pull"), (WEB_PAGE, "is a web page")])
@pytest.mark.parametrize(
    "command", ["compile m.onnx", "verify m.tflite", "compile m.pt2", "run m.inta", "inspect m.inta"]
)
def test_a_download_that_went_wrong(command, contents, sentence):
    Path(command.split()[1]).write_text(contents)
    assert_refused(command, sentence)


def test_a_wrong_extension():
    Path("m.onnx").rename("m.tflite")
    assert_refused("compile m.tflite", "Rename it to end in .onnx")
    assert_refused("compile m.inta -o n.inta", "compiled already")
    assert_refused("run m.tflite", "intarsia compile")


def test_missing_external_data():
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data")
    Path("m.data").write_text(POINTER)
    assert_refused("compile m.onnx", "Git LFS pointer")
    Path("m.data").unlink()
    assert_refused("compile m.onnx", "m.data, which is missing")


@pytest.mark.parametrize("shape", ["64x96", "64,96", "[64, 96]", "(64, 96)"])
def test_a_shape_in_any_spelling(shape):
    succeed("compile", "m.onnx", "--backends", "portable", "--shape", f"x={shape}", "-o", "n.inta")
    assert Path("n.inta").read_bytes() == Path("m.inta").read_bytes()


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes, as if the disk were full then."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "command",
    [
        f"compile m.onnx {' '.join(FLAGS)}",
        f"compile m.onnx {' '.join(FLAGS)} --emit plan",
        f"compile m.onnx {' '.join(FLAGS)} --emit c",
        "run m.inta -i x.npy -o y.npz",
        "inspect m.inta --html m.html",
    ],
)
def test_a_full_disk_leaves_every_old_file(command):
    np.save("x.npy", np.ones((64, 96), np.float32))
    sources = files().keys()
    succeed(*command.split())
    for written in files().keys() - sources:
        written.write_text("old")
    with room_for(20_000):
        assert_refused(command, "free space")


@pytest.mark.parametrize("command", ["intarsia.tools.cli inspect m.inta --json", "intarsia.tools.opt --list-passes"])
def test_a_full_disk_under_standard_output(command, request):
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath / "src"), "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("PYTHONUNBUFFERED", None)  # with which Python overlooks a short write
    with Path("out").open("w") as out, room_for(100):
        arguments = [sys.executable, "-m", *command.split()]
        done = subprocess.run(arguments, stdout=out, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr.count("\n"), "Make room" in done.stderr) == (1, 1, True), done.stderr


def test_ctrl_c_while_writing_leaves_the_old_file(monkeypatch):
    def interrupted(contents, stream):
        stream.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr("intarsia.tools.driver.results.write_artifact", interrupted)
    before, result = files(), invoke("compile", "m.onnx", *FLAGS)
    assert (result.exit_code, result.stderr.strip(), files()) == (130, "Interrupted.", before)


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with Path("copy").open("wb") as copy, subprocess.Popen(["cat", "pipe"], stdout=copy) as reader:
        try:
            succeed("compile", "m.onnx", *FLAGS, "-o", "pipe")
            assert Path("pipe").is_fifo()
            reader.wait(60)
        finally:
            reader.kill()
    assert intarsia.load("copy").inputs[0].shape == (64, 96)
