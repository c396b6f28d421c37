"""Runs the schedules of any processor under the sanitizers, on this one's instructions or the generic forms."""

import re
import subprocess

from kit.launching import check_kernels
from kit.numerics import build

from intarsia.codegen.cpu import GENERATORS
from intarsia.lowering.cpu.convert_nn_to_cpu import lower, machine_for
from intarsia.lowering.processors import host_target
from intarsia.lowering.vector.machine import Machine
from intarsia.support import llvm


def lowered(suite, target, **options):
    cases, module = build(suite)
    lower(module.body.block.first_op, target, machine_for(target, **options))
    module.verify()
    return cases


def system_includes():
    search = subprocess.run(["gcc", "-E", "-v", "-xc", "-"], input="", capture_output=True, text=True).stderr
    return [f"-idirafter{folder}" for folder in re.findall(r"^ (/usr/include\S*)$", search, re.MULTILINE)]


def check_sanitized(suite, target, folder, **options):
    """Checks every result, and gives the lowered cases."""
    run_sanitized(cases := lowered(suite, target, **options), target, folder)
    return cases


def run_sanitized(cases, target, folder):
    def clang(*arguments, folder):
        flags = ("-O0", "-fpie", "-ffp-contract=off", "-Wno-psabi", f"-DLANES={Machine.of(target).lanes}")
        llvm.clang(
            *host_target().flags, *flags, *system_includes(), *arguments, "-fno-sanitize=function", folder=folder
        )

    check_kernels(cases, folder, GENERATORS, clang)
