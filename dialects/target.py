"""The processor that native code is compiled for."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from intarsia.support import llvm
from intarsia.support.errors import OptionError


@dataclass(frozen=True)
class Feature:
    """An optional part of an instruction set that kernels may use, and that the runtime checks for."""

    name: str
    macro: str
    """What clang defines when it is there."""
    vector_bytes: int = 0
    vector_registers: int = 0


@dataclass(frozen=True)
class Architecture:
    cpu: str
    """The processor, as LLVM names it, that has only what every one has."""
    cpu_flag: str
    baseline: tuple[str, ...]
    features: tuple[Feature, ...]
    flags: tuple[str, ...] = ()


ARCHITECTURES: Mapping[str, Architecture] = {
    "x86_64": Architecture(
        cpu="x86-64",
        cpu_flag="-march",
        baseline=("sse2",),
        features=(
            Feature("sse2", "__SSE2__", 16, 16),
            Feature("avx2", "__AVX2__", 32, 16),
            Feature("fma", "__FMA__"),
            Feature("avxvnni", "__AVXVNNI__"),
            Feature("avx512f", "__AVX512F__", 64, 32),
            Feature("avx512bw", "__AVX512BW__"),
            Feature("avx512dq", "__AVX512DQ__"),
            Feature("avx512vl", "__AVX512VL__"),
            Feature("avx512vnni", "__AVX512VNNI__"),
        ),
    ),
    "aarch64": Architecture(
        cpu="generic",
        cpu_flag="-mcpu",
        baseline=("neon",),
        features=(Feature("neon", "__ARM_NEON", 16, 32), Feature("dotprod", "__ARM_FEATURE_DOTPROD")),
        flags=("-ffixed-x18",),  # Android keeps this register for itself
    ),
}


@dataclass(frozen=True)
class Target:
    """Code uses the instructions of `cpu` and of `features`, and no others."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()

    @staticmethod
    def host() -> Target:
        machine = platform.machine().lower()
        return Target.of(f"{_MACHINES.get(machine, machine)}-linux-gnu", "native")

    @staticmethod
    @cache
    def of(triple: str, cpu: str | None = None) -> Target:
        """With those features of `cpu`, such as "haswell" or "cortex-a76", that kernels use."""
        if (family := ARCHITECTURES.get(triple.partition("-")[0])) is None:
            raise OptionError(f"Cannot compile for {triple}. The architectures are {', '.join(ARCHITECTURES)}.")
        if cpu is None:
            return Target(triple, family.cpu, family.baseline)
        try:
            macros = llvm.clang("-target", triple, f"{family.cpu_flag}={cpu}", "-dM", "-E", "-x", "c", "-").split()
        except llvm.ToolFailed:
            raise OptionError(f"'{cpu}' is not a processor of {triple}. Use the name that clang has for it.") from None
        return Target(triple, family.cpu, tuple(each.name for each in family.features if each.macro in macros))

    def baseline(self) -> Target:
        """What runs on every processor of the architecture."""
        return replace(self, features=self._family.baseline)

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def vector_bytes(self) -> int:
        """The width of its widest vectors, or 0."""
        return max((feature.vector_bytes for feature in self._features), default=0)

    @property
    def vector_registers(self) -> int:
        return max((feature.vector_registers for feature in self._features), default=0)

    @property
    def flags(self) -> list[str]:
        """For clang."""
        enabled = [word for name in self.features for word in ("-Xclang", "-target-feature", "-Xclang", f"+{name}")]
        return ["-target", self.triple, f"{self._family.cpu_flag}={self.cpu}", *self._family.flags, *enabled]

    @property
    def _family(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    @property
    def _features(self) -> list[Feature]:
        return [feature for feature in self._family.features if feature.name in self.features]


_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
