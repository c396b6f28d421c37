"""The C runtime under the sanitizers: seeded faults in every HAL call, and a fuzzed loader."""

import os
import platform
import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from kit.artifacts import INT32, LONGEST, SIZE, SLOT, TESTS, X, Y, call, offloaded, plan, serialized, slot, submit

from intarsia.codegen import artifact as a
from intarsia.runtime import sources
from intarsia.support.format import POSITION_STATE, BufferPlace

FUZZ_ROUNDS = int(os.environ.get("INTARSIA_FUZZ_ROUNDS", 20_000))
STATE = a.Buffer(BufferPlace.STATE, SIZE)
STATES = [a.Tensor("sum", INT32, [LONGEST])]
SANITIZERS = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=8", "TSAN_OPTIONS": "halt_on_error=1"}


def cc(sanitizer, platform_flag, *arguments, folder):
    checks = ["-Werror", "-O1", "-g1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    command = ["cc", *sources.FLAGS, "-I", sources.INCLUDE, *checks, platform_flag, *arguments]
    subprocess.run(command, cwd=folder, check=True)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Programs with the same sanitizer and platform share the library's objects."""

    @cache
    def objects(*kind):
        cc(*kind, "-c", *sources.c_sources(), folder=(folder := tmp_path_factory.mktemp("library")))
        return sorted(folder.glob("*.o"))

    def program(folder, main, sanitizer, platform_flag, *link_flags):
        files = [*objects(sanitizer, platform_flag), TESTS / main]
        cc(sanitizer, platform_flag, *link_flags, *files, "-o", "program", "-lpthread", folder=folder)
        return folder / "program"

    return program


def run(program, *arguments):
    done = subprocess.run([program, *map(str, arguments)], env=os.environ | SANITIZERS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    print(done.stdout)
    return [int(number) for number in re.findall(r"\d+", done.stdout)]


def plans(ending):
    """Three regions at once on two devices, a failure that may strike while they run, and a third device."""
    first = [submit(driver, X, slot(i), f"r{i}", cost=10) for i, driver in enumerate(["apart", "mapped", "apart"])]
    total = [call("add", [slot(0), slot(1)], [slot(0)]), call("add", [slot(0), slot(2)], [slot(0)])]
    check = call("refuse_negative", [X], [])
    spread = [*first, check, *map(a.Wait, reversed(first)), *total, *offloaded("shared", slot(0), slot(3), cost=10)]
    alone = [*(call("scale", [X], [slot(i)]) for i in range(3)), *total, call("scale", [slot(0)], [slot(3)])]
    return plan(spread + ending, cost=a.PredictedCost(40, 9)), plan(
        [*alone, *ending, check], name="cpu", cost=a.PredictedCost(900, 1)
    )


def resident(driver):
    """Computes what `plans` does, as s(s(x)) + 6 s(x). Both x and the first s(x) stay on the device."""
    x, once = a.Transfer(X, 0), a.Transfer(slot(0), SLOT, is_resident=True)
    edges = [
        (x, once),
        (once, a.Transfer(slot(3), 2 * SLOT)),
        (replace(x, is_resident=True), a.Transfer(slot(1), SLOT)),
    ]
    regions = (submit(driver, X, Y, f"r{i}").region for i in range(3))
    submits = [a.Submit(region, [source], [target]) for region, (source, target) in zip(regions, edges)]
    sums = [call("add", [slot(3), slot(1)], [slot(3)])] * 6
    return [*(step for each in submits for step in (each, a.Wait(each))), *sums, call("refuse_negative", [X], [])]


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_ten_thousand_runs_with_faults(build, tmp_path, sanitizer):
    stateful, stateless, staying = (tmp_path / f"{name}.inta" for name in ("stateful", "stateless", "resident"))
    ending = [call("add", [slot(3), STATE], [STATE]), a.Copy(STATE, Y)]
    stateful.write_bytes(serialized(*plans(ending), states=STATES))
    # The driver `mapped` borrows some tensors, so it must be given every one.
    lengths = {"mapped": (0, LONGEST // 4), "apart": (LONGEST // 4 + 1, LONGEST)}
    each = (plan([*resident(name), *ending], n, device_bytes={name: 3 * SLOT}) for name, n in lengths.items())
    staying.write_bytes(serialized(*each, states=STATES))
    stateless.write_bytes(serialized(plans([a.Copy(slot(3), Y)])[0]))
    program = build(tmp_path, "chaos.c", sanitizer, "-pthread", "-Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign")
    # The thread sanitizer of older compilers cannot map its shadow under the address randomization of newer kernels.
    fixed = ["setarch", platform.machine(), "-R"]
    launcher = fixed if subprocess.run([*fixed, "true"], capture_output=True).returncode == 0 else []
    right, refused, fallbacks, _ = run(*launcher, program, 10_000, stateful, stateless, staying)
    assert right + refused >= 10_000 and right > 8_000 and fallbacks > 1_000


@pytest.mark.parametrize(("platform_flag", "rounds"), [("-DINTA_BARE", FUZZ_ROUNDS), ("-pthread", FUZZ_ROUNDS // 20)])
def test_fuzzed_tables(build, tmp_path, platform_flag, rounds):
    top, end = a.Label(), a.Label()
    loop = [top, call("is_small", [X], [slot(0)]), a.JumpUnless(slot(0), end), a.Fail("No."), a.Jump(top), end]
    ending = [*loop, a.Copy(a.Buffer(BufferPlace.WEIGHTS, 4), STATE), a.Copy(STATE, Y)]
    other = plan([call("add", [STATE, X], [STATE]), a.Copy(STATE, Y)], name="other", entry="other")
    states = [*STATES, a.Tensor(POSITION_STATE, np.dtype(np.int64), [])]
    (tmp_path / "seed.inta").write_bytes(serialized(*plans(ending), other, states=states))
    program = build(tmp_path, "fuzz.c", "address,undefined", platform_flag)
    [accepted] = run(program, tmp_path / "seed.inta", rounds, 1)
    assert rounds / 20 < accepted < rounds * 0.9
