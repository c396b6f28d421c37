import os
import runpy
import subprocess
import sys
from pathlib import Path

from kit.needs import needs_library, needs_module, needs_program

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.host import regions

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/detector"
pytestmark = needs_module("ethosu", "ethos-u-vela")


@needs_program("qemu-hexagon", "qemu-user")
@needs_program("tosa_reference_model", "tosa-tools")
@needs_library("OpenCL", "ocl-icd-libopencl1")
def test_the_demo_passes_its_own_checks():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src"), "POCL_WORK_GROUP_METHOD": "loops"}
    done = subprocess.run([sys.executable, EXAMPLE / "demo.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok: ") == 4


def conversions(**options):
    """Each op that changes a tensor's layout or its kind of number, by its backend and the shape that it reads."""
    model = runpy.run_path(str(EXAMPLE / "model.py"))["detector"]()
    lowered = intarsia.compile(model, emit="lower", fallback=False, partitioner="priority", **options)
    return [
        (region.backend, op.kind, tensor(op.x).shape)
        for region in regions(lowered.module).values()
        for op in region.walk()
        if isinstance(op, nn.Quantize | nn.Dequantize | nn.Transpose)
        or (isinstance(op, nn.Cast) and op.tensor.quant is not None)
    ]


def test_each_tensor_is_converted_once_and_only_where_it_must_be():
    """The frame is channels-last, the model channels-first and uint8, and two layers of the head read the features."""
    places = {"resize*": "dsp", "backbone*": "npu", "head*": "gpu"}
    assert conversions(backends=["dsp", "npu", "gpu", "cpu"], place=places) == [
        ("dsp", "cast", (1, 128, 128, 3)),  # to int8, for the NPU: nothing more is needed on the way there
        ("gpu", "dequantize", (1, 13, 13, 3)),
        ("gpu", "transpose", (1, 13, 13, 3)),
        ("gpu", "transpose", (1, 4, 169)),  # the model's own
    ]


def test_no_layout_changes_between_backends_that_agree_on_it():
    found = conversions(backends=["dsp", "cpu"], place={"backbone_colours": "cpu"})
    assert [(kind, shape) for _, kind, shape in found if kind != "cast"] == [
        ("dequantize", (1, 13, 13, 3)),
        ("transpose", (1, 169, 3)),  # the scores, which suppression wants by colour
    ]
