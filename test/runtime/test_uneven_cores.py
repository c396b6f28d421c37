"""Sharing work between big and little cores. The tests count tasks under a simulated clock, and time nothing."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from intarsia.runtime import sources

CORE = sources.ROOT / "core"
FAST = 10_000


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cores")
    cc = ["cc", *sources.FLAGS, "-Werror", "-I", sources.INCLUDE, '-DINTA_CPU_FOLDER="."']
    subprocess.run([*cc, "-Dos_now_ns=real_now_ns", "-c", CORE / "platform_posix.c"], cwd=folder, check=True)
    files = [Path(__file__).with_name("uneven_cores.c"), CORE / "pool.c", CORE / "cores.c", "platform_posix.o"]
    subprocess.run([*cc, *files, "-lpthread", "-o", "program"], cwd=folder, check=True)
    return folder / "program"


def shares(program, tasks, *phases):
    """The tasks that each of three threads did, in each launch. A phase is its launches and each thread's cost."""
    arguments = [str(number) for phase in phases for number in phase]
    printed = subprocess.check_output([program, str(tasks), *arguments], text=True, timeout=60)
    return np.array([line.split() for line in printed.splitlines()], int)


def test_a_slow_thread_gets_less_work_until_it_is_fast_again(program):
    done = shares(program, 70, (40, FAST, FAST, 3 * FAST), (40, FAST, FAST, FAST))
    assert done[0, 2] >= 23
    assert np.abs(done[39] - [30, 30, 10]).max() <= 1
    assert sorted(done[-1]) == [23, 23, 24]


def test_the_calling_thread_may_be_the_slow_one(program):
    assert np.abs(shares(program, 90, (50, 4 * FAST, FAST, FAST))[-1] - [10, 40, 40]).max() <= 1


def test_a_slow_thread_is_mostly_left_out_of_a_kernel_with_few_tasks(program):
    done = shares(program, 3, (80, 20 * FAST, 20 * FAST, 200 * FAST))
    assert 0 < done[30:, 2].sum() <= 10  # it is tried now and then, since it may have moved to another core


def test_like_cores_keep_even_shares_through_noise_and_a_stall(program):
    done = shares(program, 60, (20, FAST, FAST, FAST * 11 // 10), (1, FAST, 100 * FAST, FAST), (5, FAST, FAST, FAST))
    assert (done == 20).all()


@pytest.mark.parametrize(
    ("capacities", "big"),
    [([], []), ([1024, 1024], []), ([1024, 980], []), ([1024, 1024, 400, 400], [0, 1]), ([300, 870, 1024], [1, 2])],
)
def test_the_default_is_a_thread_for_each_big_core(capacities, big, program, tmp_path):
    for core, capacity in enumerate(capacities):
        (tmp_path / f"cpu{core}").mkdir()
        (tmp_path / f"cpu{core}" / "cpu_capacity").write_text(f"{capacity}\n")
    expected = max(len(set(big) & os.sched_getaffinity(0)), 1)
    assert int(subprocess.check_output([program], cwd=tmp_path)) == expected
