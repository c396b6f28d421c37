"""Tests what `--emit c` gives besides kernels: control flow, state, sizes, failures, and room for other models."""

import pytest
from kit.targets import STRICT, run

import intarsia
from intarsia.dialects import text

COUNTER = """
nn.graph @main(%x: tensor<1xf32>, %total: tensor<1xf32>) with {inputs = ["x */ \\22??/"], states = 1} {
  %limit = nn.constant 100.0 : tensor<1xf32>
  %start = nn.add(%x, %total) : tensor<1xf32>
  %small = nn.less(%start, %limit) : tensor<1xi1>
  %y = nn.loop(%small, %start) : tensor<1xf32> body(%a: tensor<1xf32>) {
    %twice = nn.add(%a, %a) : tensor<1xf32>
    %again = nn.less(%twice, %limit) : tensor<1xi1>
    nn.yield(%again, %twice)
  }
  nn.yield(%y, %start)
}"""
LOOKUP = """
nn.graph @main(%i: tensor<(n[1, 8])xi32>) {
  %table = nn.constant [10, 20, 30] : tensor<3xi32>
  %y = nn.gather(%table, %i) {axis = 0} : tensor<(n[1, 8])xi32> loc("lookup")
  nn.yield(%y)
}"""
MAIN = """
#include <stdio.h>
#include "counter.h"
#include "lookup.h"

_Alignas(64) uint8_t shared[COUNTER_ARENA_BYTES > LOOKUP_ARENA_BYTES ? COUNTER_ARENA_BYTES : LOOKUP_ARENA_BYTES];

static void count(float x) {
  *counter_input_0() = x;
  if (!counter_run()) printf("%g\\n", *counter_output_0());
}

static void look_up(int size, int last) {
  lookup_dims[0] = size;
  lookup_input_0()[0] = 0, lookup_input_0()[1] = last;
  const char *failure = lookup_run();
  if (failure) puts(failure);
  else printf("%d %d\\n", (int)lookup_output_0_count(), (int)lookup_output_0()[1]);
}

int main(void) {
  count(3), look_up(2, -1), count(4), counter_reset(), count(5), look_up(2, 3), look_up(9, 0);
}
"""


def test_two_models_in_one_program_and_one_arena(tmp_path):
    for name, source in (("counter", COUNTER), ("lookup", LOOKUP)):
        intarsia.compile(text.from_text(source), emit="c").save(tmp_path / f"{name}.c")
    (tmp_path / "main.c").write_text(MAIN)
    sharing = ("-DCOUNTER_ARENA=shared", "-DLOOKUP_ARENA=shared")
    run("cc", *STRICT, "-O2", *sharing, *tmp_path.glob("*.c"), "-o", tmp_path / "main")
    *answers, out_of_range, too_long = run(tmp_path / "main").splitlines()
    assert answers == ["192", "2 30", "112", "160"]
    assert "lookup" in out_of_range
    assert "from 1 to 8" in too_long


def test_a_folder_takes_the_models_name(tmp_path):
    (tmp_path / "8-bit Net.mlir").write_text(LOOKUP)
    paths = intarsia.compile(tmp_path / "8-bit Net.mlir", emit="c").save(tmp_path / "out")
    assert [path.name for path in paths] == ["model_8_bit_net.h", "model_8_bit_net.c", "model_8_bit_net_weights.c"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"backends": "remote,cpu"}, "CPU and an NPU alone"),
        ({"target": "x86_64", "cpu": "x86-64,haswell"}, "one processor"),
    ],
)
def test_what_c_cannot_hold(options, complaint):
    with pytest.raises(intarsia.Error, match=complaint):
        intarsia.compile(text.from_text(LOOKUP), emit="c", **options)
