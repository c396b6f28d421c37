"""Firmware and the C runtime with an Ethos-U, on an emulated Cortex-M55 and a stand-in for Arm's core driver."""

import numpy as np
import pytest
from click.testing import CliRunner
from kit import ethos_u
from kit.ethos_u import BOARD, CORE_DRIVER
from kit.graphs import module_of, random_array
from kit.needs import needs_module, needs_program
from kit.targets import HARNESS, STRICT, Firmware, run, run_on_cortex_m

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Quant, Tensor
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents
from intarsia.tools.cli import main

pytestmark = [
    needs_module("ethosu", "ethos-u-vela"),
    needs_program("qemu-system-arm", "qemu-system-arm"),
    needs_program("arm-none-eabi-gcc", "gcc-arm-none-eabi"),
]
IMAGE = Tensor((1, 24, 24, 4), I8, Quant.of(0.1, 3))
X = random_array(np.random.default_rng(0), IMAGE.shape, I8)


def conv(b, x, outputs, name=""):
    shape, b.source = (outputs, 3, 3, tensor(x).shape[-1]), name
    weights = b.constant(random_array(np.random.default_rng(outputs), shape, I8), quant=Quant.of(0.0004))
    sums = b.emit(nn.Conv(x, weights, None, "nhwc", before=(1, 1), after=(1, 1)))
    y, b.source = integer.rescale_conv(b, sums, x, weights, Tensor((), I8, IMAGE.quant)), ""
    return y


def whole(b, x):
    return conv(b, conv(b, conv(b, x, 48), 32), 2)


def interrupted(b, x):
    """The second region takes the CPU's result, the first region's, and the input, which so outlives the first."""
    first = conv(b, x, 8)
    second = b.concat([conv(b, first, 8, "on_cpu"), first], 3)
    return conv(b, b.concat([conv(b, second, 4), x], 3), 2, "on_cpu")


def options(chip, **more):
    placement = {"backends": "npu,cpu", "partitioner": "priority", "backend_options": {"npu.chip": chip}}
    return {"target": "thumb", "cpu": "cortex-m55", **placement, **more}


def firmware_of(build, chip, folder, board=None, **more):
    module = module_of(build, x=IMAGE)
    expected = list(evaluate(module.body.block.first_op, {"x": X}).values())
    firmware = Firmware(module, [X], expected, folder, **options(chip, **more))
    return firmware, ethos_u.write_jobs(firmware.module, [X], folder, board)


def check(firmware, *flags, compiler="gcc"):
    outputs = firmware.on_cortex_m("cortex-m55", compiler, [CORE_DRIVER[0], *flags], CORE_DRIVER[1:])
    assert np.array_equal(*outputs, *firmware.expected) and len(np.unique(outputs[0])) > 20
    return firmware.sources.report()


def test_a_whole_model_needs_no_more_ram_than_the_npus_scratch(tmp_path):
    firmware, (blob,) = firmware_of(whole, "u55-128", tmp_path)
    report = check(firmware)
    assert blob.manifest.scratch.size <= report["memory"]["ram_bytes"] < blob.manifest.scratch.size + 32
    assert firmware.ram < report["memory"]["ram_bytes"] + 400
    assert report["weight_bytes"] < len(blob.commands) + len(blob.weights) + 128
    check(firmware, "-DRANGE_HOOKS", "-DFAST_MEMORY_BYTES=32", compiler="clang")


def test_the_cpu_and_the_npu_take_turns_in_one_arena(tmp_path):
    firmware, blobs = firmware_of(interrupted, "u55-64", tmp_path, place={"on_cpu": "cpu"})
    assert [len(blob.manifest.inputs) for blob in blobs] == [1, 3]
    memory = check(firmware)["memory"]
    assert memory["arena_bytes"] < sum(blob.manifest.scratch.size for blob in blobs)


def test_a_fast_scratch_is_reported_and_can_be_the_core_drivers(tmp_path):
    firmware, (blob,) = firmware_of(whole, "u85-256", tmp_path)
    memory, size = check(firmware)["memory"], blob.manifest.fast_scratch.size
    assert size > 0 and memory["device_bytes"]["npu"] == pytest.approx(size, abs=31)
    assert memory["ram_bytes"] == memory["arena_bytes"] + memory["device_bytes"]["npu"]
    assert memory["ram_bytes"] < firmware.ram < memory["ram_bytes"] + 400
    check(firmware, "-DFAST_MEMORY_BYTES=393216")
    with pytest.raises(AssertionError, match=r"sizeof fast_memory\s.*needs an Ethos-U85-256, with \d+ bytes of fast"):
        check(firmware, "-DFAST_MEMORY_BYTES=32")


def test_a_board_with_another_chip_ends_the_run(tmp_path):
    firmware, _ = firmware_of(whole, "u55-128", tmp_path, board="u55-256")
    with pytest.raises(AssertionError, match=r"== MACS\s.*needs an Ethos-U55-128"):
        check(firmware)


def test_max_ram_is_velas_budget(tmp_path):
    firmware, _ = firmware_of(whole, "u55-128", tmp_path, max_ram="32KiB")
    memory = check(firmware)["memory"]
    assert memory["ram_bytes"] <= 32 * 1024 < 24 * 24 * (48 + 32) and memory["extra_macs"] == 0


def artifact_of(build, folder, **more):
    """Writes the artifact, the stand-in's jobs, and what the C programs need to know of the model."""
    module = module_of(build, x=IMAGE)
    (expected,) = evaluate(module.body.block.first_op, {"x": X}).values()
    planned = intarsia.compile(module, emit="plan", **options("u85-256", **more))
    artifact, jobs = intarsia.compile(planned), ethos_u.write_jobs(planned.module, [X], folder)
    artifact.save(folder / "model.inta")
    (folder / "inputs").write_bytes(X.tobytes())
    blob = next(bytes(each.data) for each in Contents(folder / "model.inta").blobs() if each.driver == "npu")
    (folder / "blob").write_bytes(blob)
    macros = {
        "INPUT_BYTES": X.nbytes,
        "OUTPUT_BYTES": expected.nbytes,
        "BLOB_BYTES": len(blob),
        "INPUT_RANK": X.ndim,
        "INPUT_SHAPE": str(X.shape)[1:-1],
        "EXPECTED_JOBS": len(jobs),
        "SPACE_BYTES": artifact.report()["memory"]["device_bytes"]["npu"],
        "INPUTS(X)": "X(model_input_0(), INPUT_BYTES)",
        "OUTPUTS(X)": "X(model_output_0(), OUTPUT_BYTES)",
    }
    functions = "void *model_input_0(void), *model_output_0(void);\nconst char *model_run(void);\n"
    (folder / "ports.h").write_text(f"#include <stdint.h>\n{ethos_u.defines(macros)}{functions}")
    return expected


def test_the_c_runtime_runs_an_artifact_from_flash(tmp_path):
    expected = artifact_of(interrupted, tmp_path, place={"on_cpu": "cpu"})
    assert b"TOSA" not in (tmp_path / "model.inta").read_bytes()
    build = ["--target", "thumb", "--cpu", "cortex-m55", "--backends", "npu", "-o", str(tmp_path / "package")]
    result = CliRunner().invoke(main, ["runtime", *build, "--check", str(tmp_path / "model.inta")])
    assert "fits the runtime" in result.output
    library = [path for part in ("core", "drivers") for path in tmp_path.glob(f"package/src/runtime/{part}/*.c")]
    flags = ["-std=gnu11", "-O0", "-DINTA_BARE", "-DINTA_DRIVERS=DRIVER(npu)", "-Ipackage/include", "-I."]
    files = [HARNESS, BOARD / "with_runtime.c", *CORE_DRIVER, *library]
    run_on_cortex_m("cortex-m55", [*flags, "--specs=nano.specs", "--specs=nosys.specs", *files], tmp_path)
    assert (tmp_path / "outputs").read_bytes()[:-4] == expected.tobytes()


def test_the_driver_refuses_a_damaged_blob(tmp_path):
    artifact_of(whole, tmp_path, fallback=False)
    files = (BOARD / "damaged_blobs.c", sources.ROOT / "drivers" / "npu.c", *CORE_DRIVER, f"-I{sources.INCLUDE}", "-I.")
    sanitizers = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    run("cc", *STRICT, *sanitizers, *files, "-o", "damaged", folder=tmp_path)
    run("./damaged", folder=tmp_path)


def test_the_driver_is_for_a_cortex_m(tmp_path):
    result = CliRunner().invoke(main, ["runtime", "--target", "aarch64", "--backends", "npu", "-o", str(tmp_path)])
    assert result.exit_code == 1 and "--target thumb" in result.output
