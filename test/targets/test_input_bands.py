"""Firmware that takes its input in bands of rows, as a camera gives it."""

import pytest
from kit import micro_layers, numerics
from kit.needs import needs_program
from kit.targets import STRICT, Firmware, run

import intarsia
from intarsia.dialects import text
from intarsia.dialects.evaluator import evaluate

IMAGE_BYTES = 61 * 32 * 8
TWO_READERS = """
nn.graph @main(%x: tensor<1x7x2xi32>, %y: tensor<1x1x2xi32>) {
  %top = nn.slice(%x) {starts = [0, 1, 0], sizes = [1, 1, 2], steps = [1, 1, 1]} : tensor<1x1x2xi32>
  %sum = nn.add(%top, %y) : tensor<1x1x2xi32>
  %low = nn.slice(%x) {starts = [0, 4, 0], sizes = [1, 1, 2], steps = [1, 1, 1]} : tensor<1x1x2xi32>
  %all = nn.mul(%sum, %low) : tensor<1x1x2xi32>
  nn.yield(%all)
}"""
CAMERA = """
#include <stdio.h>
#include "model.h"

static int lost_row = -1;

int model_read_input_0(int first_row, int row_count, void *rows) {
  printf("%d+%d ", first_row, row_count);
  for (int i = 0; i < row_count * MODEL_INPUT_0_ROW_BYTES / 4; i++) ((int32_t *)rows)[i] = 2 * first_row + i;
  return first_row == lost_row;
}

int main(void) {
  for (int frame = 0; frame < 3; frame++) {
    lost_row = frame == 1 ? MODEL_INPUT_0_BAND_ROWS : -1;
    model_input_1()[0] = 100, model_input_1()[1] = 200;
    const char *failure = model_run();
    if (failure) puts(failure);
    else printf("%d %d\\n", (int)model_output_0()[0], (int)model_output_0()[1]);
  }
}
"""


def shrinking(c):
    x = micro_layers.activations(c, (1, 61, 32, 8))
    for _ in range(2):
        x = micro_layers.rescaled(c, micro_layers.sums(c, x, (8, 3, 3, 8), strides=(2, 2), **micro_layers.SAME), 0)
    c.expect(x)


@needs_program("qemu-system-arm", "qemu-system-arm")
@needs_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
@pytest.mark.parametrize(("core", "rows"), [("cortex-m4", 1), ("cortex-m55", 6)])
def test_a_model_runs_in_less_ram_than_its_input(core, rows, tmp_path):
    cases, module = numerics.build(shrinking)
    inputs = cases.inputs({})
    expected = evaluate(module.body.block.first_op, inputs)
    options = {"target": "thumb", "cpu": core, "max_ram": IMAGE_BYTES // 2, "input_band": rows}
    firmware = Firmware(module, list(inputs.values()), list(expected.values()), tmp_path, **options)
    cases.compare(dict(zip(expected, firmware.on_cortex_m(core))), expected)
    assert firmware.ram < IMAGE_BYTES // 2 + 400


def test_each_row_is_asked_for_once_and_a_lost_frame_ends_only_its_run(tmp_path):
    planned = intarsia.compile(text.from_text(TWO_READERS), emit="plan", input_band=3)
    intarsia.compile(planned, emit="c").save(tmp_path / "model.c")
    (tmp_path / "main.c").write_text(CAMERA)
    run("cc", *STRICT, "-fsanitize=address,undefined", *tmp_path.glob("*.c"), "-o", tmp_path / "main")
    first, lost, again = run(tmp_path / "main").splitlines()
    assert first == again == f"0+3 3+3 6+1 {102 * 8} {203 * 9}"
    assert lost.startswith("0+3 3+3 ") and "did not give the input's rows" in lost


@pytest.mark.parametrize(
    ("shape", "options", "complaint"),
    [
        ("1x7x2", {"input_band": 2}, "Add --emit c"),
        ("1x7x2", {"input_band": 0, "emit": "c"}, "at least 1 row"),
        ("1x7x2", {"input_band": "2", "emit": "c"}, "a number of rows"),
        ("2x7x2", {"input_band": 2, "emit": "c"}, r"shaped \[1, rows"),
        ("1x70x2", {"max_ram": 64, "emit": "c"}, "With --input-band"),
    ],
)
def test_refusals(shape, options, complaint):
    source = f"nn.graph @main(%x: tensor<{shape}xi32>) {{\n %y = nn.neg(%x) : tensor<{shape}xi32>\n nn.yield(%y)\n}}"
    with pytest.raises(intarsia.Error, match=complaint):
        intarsia.compile(text.from_text(source), **options)
