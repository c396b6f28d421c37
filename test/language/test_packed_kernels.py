"""Products with packed weights on each instruction set, against float64 arithmetic on the same weights."""

from types import SimpleNamespace

import numpy as np
import pytest
from kit import packed_cases
from kit.browser import needs_chromium
from kit.launching import check_kernels
from kit.needs import needs_program
from kit.packed_cases import CASES, MOST_ROWS, ROWS, check, inputs
from kit.targets import Linux, run, through_runner
from kit.web import Site, needs_npm

import intarsia
from intarsia.codegen.cpu import GENERATORS
from intarsia.lowering.cpu.convert_nn_to_cpu import lower
from intarsia.lowering.processors import host_target, target_of

ROUNDED = CASES[:3]
"""Only the kernels that round their rows have code of their own for each instruction set."""


def compiled(cases, multiplies=None, **options):
    """Compiles the cases, and checks that each product got the kernel that the test is about."""
    artifact = intarsia.compile(packed_cases.module(cases), partitioner="priority", **options)
    kernels = [kernel for region in artifact.report()["regions"] for kernel in region["kernels"]]
    found = [name for kernel in kernels if kernel["kind"] == "cpu.packed_matmul" for name in kernel["multiplies"]]
    assert len(found) == len(cases) and set(found) == (multiplies or set(found))
    return artifact


def check_here(artifact, cases, counts):
    for threads in (1, 3):
        with intarsia.load(bytes(artifact), threads=threads) as session:
            for given in map(inputs, counts):
                check(list(session.run(given).values()), given, cases)


@pytest.fixture(scope="module")
def native():
    return compiled(CASES)


def test_on_this_processor(native):
    check_here(native, CASES, (1, 2, 5, 6, 7, 15, 16, 17, 32, 33, 49, 133, MOST_ROWS))


@pytest.mark.parametrize("rows", [3, 40])
def test_nan_spoils_its_own_row_and_no_other(native, rows):
    given = inputs(rows)
    given["x"].view("uint32")[1, 3] = 0x7FFFFFFF
    for product in list(intarsia.load(bytes(native)).run(given).values())[::2]:
        assert np.isnan(product[1]).all() and np.isfinite(np.delete(product, 1, 0)).all()


def test_amx_runs_where_there_is_one(native):
    """A row's result depends on the rows beside it only if their number changes the kernel."""
    session, given = intarsia.load(bytes(native)), inputs(16)
    among_many, among_few = (session.run(given | {"x": given["x"][:rows]})["y0"][0] for rows in (16, 15))
    assert np.array_equal(among_many, among_few) != host_target().has_amx


def test_on_avx2():
    artifact = compiled(ROUNDED, {"u8_pairs", "i16"}, target="x86_64", cpu="haswell")
    if "avx2" in host_target().features:
        check_here(artifact, ROUNDED, (1, 3, 4, 9, MOST_ROWS))


def test_in_plain_loops():
    artifact = intarsia.compile(packed_cases.module(), backends="portable")
    assert {region["backend"] for region in artifact.report()["regions"]} <= {"portable"}
    check_here(artifact, CASES, (1, 5))


@needs_program("qemu-aarch64", "qemu-user")
@pytest.mark.parametrize(
    ("processor", "emulated", "multiply"),
    [("cortex-a76", "cortex-a76", "i8_dot"), ("cortex-a710", "max,sve=off,sme=off,pauth=off", "i8_matrix")],
)
def test_on_arm(processor, emulated, multiply, tmp_path):
    (board := Linux("aarch64-linux-gnu")).build(tmp_path)
    artifact = compiled(ROUNDED, {multiply}, target=board.triple, cpu=processor)
    for given in map(inputs, (1, 9)):
        check(through_runner(board.command(tmp_path, emulated), artifact, given.values(), 6, tmp_path), given, ROUNDED)


@needs_npm
@needs_chromium
def test_in_a_browser(tmp_path):
    """Relaxed SIMD takes the 4-bit product, and plain SIMD the 8-bit one."""
    compiled(CASES[:2], {"u8_pairs", "i16"}, target="web", cpu="relaxed-simd").save(tmp_path / "model.inta")
    script = 'const model = await load("model.inta"); return [await model.run(given.one), await model.run(given.many)];'
    feeds = {"one": inputs(1), "many": inputs(5)}
    for given, outputs in zip(feeds.values(), Site(tmp_path).in_chromium(script, **feeds), strict=True):
        check(list(outputs.values()), given, CASES[:2])


@needs_program("gcc", "gcc")
def test_under_the_sanitizers(tmp_path):
    module, cases = packed_cases.module(chosen := (CASES[1], CASES[6])), SimpleNamespace()
    lower(module.body.block.first_op, target_of("x86_64", "sapphirerapids"))
    cases.block, cases.runs = module.body.block.first_op.block, [{ROWS: rows} for rows in (1, 7, MOST_ROWS)]
    cases.inputs = lambda sizes: inputs(sizes[ROWS])
    cases.compare = lambda found, _: check(list(found.values()), inputs(len(found["y0"])), chosen)
    check_kernels(
        cases, tmp_path, GENERATORS, lambda *flags, folder: run("gcc", "-w", "-DLANES=16", *flags, folder=folder)
    )
