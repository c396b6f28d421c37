"""The camera's recipes in docs/inputs.md."""

import contextlib
import ctypes
import re
from pathlib import Path

import numpy as np
import onnx
from kit.onnx_models import model_of
from kit.targets import run
from PIL import Image

from intarsia.runtime import sources
from intarsia.runtime.extension import native

MANUAL = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text("utf-8")
STRIDE = 704

_ANDROID = """
#include <stdint.h>
enum { AHARDWAREBUFFER_USAGE_CPU_READ_OFTEN = 3 };
typedef struct { void *data; uint32_t pixelStride, rowStride; } AHardwareBuffer_Plane;
typedef struct { uint32_t planeCount; AHardwareBuffer_Plane planes[4]; } AHardwareBuffer_Planes;
typedef struct { AHardwareBuffer_Planes planes; int locks; } AHardwareBuffer;
static int AHardwareBuffer_lockPlanes(AHardwareBuffer *b, uint64_t usage, int32_t fence, const void *rect,
                                      AHardwareBuffer_Planes *out) { return *out = b->planes, b->locks++; }
static int AHardwareBuffer_unlock(AHardwareBuffer *b, int32_t *fence) { return --b->locks; }
"""
_APPLICATION = """
int convert(const char *path, char *nv12, uint32_t stride, float *rgb) {
  char *chroma = nv12 + 480 * stride;
  AHardwareBuffer frame = {{3, {{nv12, 1, stride}, {chroma, 2, stride}, {chroma + 1, 2, stride}}}};
  inta_model *model = NULL;
  inta_session *session = NULL;
  inta_error error;
  int failed = inta_model_open(path, NULL, &model, &error) || inta_session_create(model, NULL, &session, &error) ||
               run_frame(session, &frame, -1, &(inta_tensor){rgb, 3 * 224 * 224 * sizeof *rgb}, &error);
  return inta_session_destroy(session), inta_model_close(model), failed || frame.locks;
}
"""


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.S)[1]


def test_a_padded_nv12_frame_becomes_the_picture_that_pillow_makes(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    photo = Image.fromarray(colours).resize((640, 480), Image.Resampling.BICUBIC)
    planes = photo.convert("YCbCr")
    frame = np.full((720, STRIDE), 255, np.uint8)
    frame[:480, :640] = np.asarray(planes)[..., 0]
    frame[480:, :640] = np.asarray(planes.reduce(2))[..., 1:].reshape(240, 640)

    model = model_of("(float[1, 3, 224, 224] image) => (float[1, 3, 224, 224] y) { y = Neg(image) }")
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "model.onnx")
    with contextlib.chdir(tmp_path):
        exec(example("python"), {})
    (tmp_path / "android").mkdir()
    (tmp_path / "android" / "hardware_buffer.h").write_text(_ANDROID)
    (tmp_path / "app.c").write_text(example("c") + _APPLICATION)
    run(
        "cc",
        "-Werror",
        "-shared",
        "-fPIC",
        "-I.",
        f"-I{sources.INCLUDE}",
        "app.c",
        native.__file__,
        "-o",
        "app.so",
        folder=tmp_path,
    )

    negated = np.empty((3, 224, 224), np.float32)
    convert = ctypes.CDLL(str(tmp_path / "app.so")).convert
    assert convert(bytes(tmp_path / "camera.inta"), frame.ctypes, STRIDE, negated.ctypes) == 0
    expected = np.asarray(photo.resize((224, 224), Image.Resampling.BILINEAR, (80, 0, 560, 480)))
    np.testing.assert_allclose(-255 * negated.transpose(1, 2, 0), expected, atol=4)  # YCbCr is rounded to bytes.
