"""Finds the `Target` that a triple and a processor's name stand for, by asking clang what the processor has."""

from __future__ import annotations

import platform
from functools import cache

from intarsia.dialects.target import ARCHITECTURES, TRIPLES, Precision, Target
from intarsia.support import llvm
from intarsia.support.errors import OptionError

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "armv7": "arm", "armv7a": "arm", "armv7l": "arm"}
_SYSTEMS = {
    **dict.fromkeys(("darwin", "macosx"), "macos"),
    **dict.fromkeys(("windows", "windows-msvc", "mingw32"), "windows-gnu"),
}
_VENDORS = ("unknown", "pc", "apple", "w64")
_OLDEST_PROCESSORS = {"aarch64-macos": "apple-m1"}


def host_target(*precisions: Precision) -> Target:
    return target_of(_host_triple(), "native", *precisions)


def chosen_target(triple: str | None, cpu: str | None, *precisions: Precision) -> Target:
    """Gives the target that `--target` and `--cpu` name, or this machine if both are left out."""
    if triple is None and cpu is None:
        return host_target(*precisions)
    return target_of(triple or _host_triple(), cpu, *precisions)


def _host_triple() -> str:
    return f"{platform.machine()}-{_SYSTEMS.get(platform.system().lower(), '')}"


@cache
def target_of(triple: str, cpu: str | None = None, *precisions: Precision) -> Target:
    """Gives a target with those features of `cpu`, such as "haswell" or "cortex-a76", that kernels use.

    It has no arithmetic that is less exact than float32, except in the `precisions` that are given.
    """
    triple = _canonical(triple)
    family = ARCHITECTURES[triple.partition("-")[0]]
    cpu = cpu or _OLDEST_PROCESSORS.get(triple)
    generic = Target(triple, family.cpu, family.baseline + family.usual)
    if cpu is None and not generic.is_microcontroller:
        return generic
    cpu = (cpu or family.cpu).lower().replace("_", "-")  # zig writes cortex_m4, and clang cortex-m4
    if generic.architecture == "wasm32" and cpu in (levels := [each.name for each in family.features]):
        return Target(triple, family.cpu, tuple(levels[: levels.index(cpu) + 1]))  # clang has no names for these
    macros = _macros(generic, f"{family.cpu_flag}={cpu}")
    features = tuple(
        each.name for each in family.features if each.macro in macros and each.precision in (None, *precisions)
    )
    is_m_profile = macros.get("__ARM_ARCH_PROFILE") == "'M'"
    if not macros or not set(family.baseline) <= set(features) or is_m_profile != generic.is_microcontroller:
        raise OptionError(f"'{cpu}' is not a processor of {triple}. Use the name that clang has for it.")
    if triple.endswith("eabihf") and "__ARM_FP" not in macros:
        raise OptionError(f"{cpu} has no floating-point unit. Use the target {triple.removesuffix('hf')}.")
    return Target(
        triple,
        cpu if generic.is_microcontroller else family.cpu,
        features,
        has_amx="__AMX_BF16__" in macros,
        has_one_multiplier="__znver1__" in macros or "__znver2__" in macros,
    )


def _canonical(triple: str) -> str:
    """Normalizes a triple. An architecture alone gets its default system, and a vendor or a version is dropped."""
    spelled = triple.strip().lower().replace("x86-64", "x86_64")
    name, *rest = ("wasm32-web" if spelled == "web" else spelled).split("-")
    system = "-".join(part for part in rest if part not in _VENDORS)
    name, system = _MACHINES.get(name, name), _SYSTEMS.get(system) or system.rstrip("0123456789.")
    system = _SYSTEMS.get(system, system)
    canonical = f"{name}-{system or (ARCHITECTURES[name].systems[0] if name in ARCHITECTURES else '')}"
    if canonical not in TRIPLES:
        raise OptionError(
            f"Cannot compile for '{triple}'. The targets are {', '.join(TRIPLES).replace('wasm32-web', 'web')}."
        )
    return canonical


def _macros(target: Target, cpu_option: str) -> dict[str, str]:
    """Returns the macros that clang defines for a processor, or none if it does not know the processor."""
    try:
        lines = llvm.clang("-target", target.llvm_triple, cpu_option, "-dM", "-E", "-x", "c", "-").splitlines()
    except llvm.ToolFailed:
        return {}
    return {name: text for name, _, text in (line.removeprefix("#define ").partition(" ") for line in lines)}
