"""Describes the processor that native code is compiled for."""

from __future__ import annotations

import typing
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from intarsia.support.format import ALIGNMENT

OperatingSystem: TypeAlias = Literal["android", "linux", "windows", "macos", "ios", "web", "wasi", "freestanding"]
Precision: TypeAlias = Literal["float16", "bfloat16"]
PRECISIONS: tuple[Precision, ...] = typing.get_args(Precision)


@dataclass(frozen=True)
class Feature:
    """An optional part of an instruction set that kernels may use, and that the runtime checks for."""

    name: str
    macro: str
    """The macro that clang defines when the feature is enabled."""
    vector_bytes: int = 0
    vector_registers: int = 0
    precision: Precision | None = None
    """The reduced precision that the feature computes in. A target has such a feature only on request."""


@dataclass(frozen=True)
class Architecture:
    cpu: str
    """LLVM's name for the processor that has only the baseline features."""
    cpu_flag: str
    baseline: tuple[str, ...]
    features: tuple[Feature, ...]
    systems: tuple[str, ...]
    """The suffixes that may follow the architecture in a triple."""
    flags: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()
    """The features that are assumed when no processor is named, though some processors lack them."""
    needs_helpers: bool = False
    """Whether the C compiler calls functions for some arithmetic, such as 64-bit division."""


_LINUX = ("linux-gnu", "linux-musl")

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
            Feature("avx512fp16", "__AVX512FP16__", precision="float16"),
            Feature("avx512bf16", "__AVX512BF16__", precision="bfloat16"),
        ),
        systems=(*_LINUX, "linux-android", "windows-gnu", "macos"),
    ),
    "aarch64": Architecture(
        cpu="generic",
        cpu_flag="-mcpu",
        baseline=("neon",),
        features=(
            Feature("neon", "__ARM_NEON", 16, 32),
            Feature("dotprod", "__ARM_FEATURE_DOTPROD"),
            Feature("i8mm", "__ARM_FEATURE_MATMUL_INT8"),
            Feature("fullfp16", "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC", precision="float16"),
        ),
        systems=(*_LINUX, "linux-android", "windows-gnu", "macos", "ios"),
        flags=("-ffixed-x18",),  # Every system but Linux keeps this register for itself.
    ),
    "arm": Architecture(
        cpu="generic",
        cpu_flag="-mcpu",
        baseline=("vfp3",),
        features=(
            Feature("vfp3", "__ARM_VFPV3__"),
            Feature("vfp4", "__ARM_VFPV4__"),
            Feature("neon", "__ARM_NEON", 16, 16),
        ),
        systems=("linux-gnueabihf", "linux-musleabihf", "linux-androideabi"),
        flags=("-march=armv7-a",),
        usual=("neon",),
        needs_helpers=True,
    ),
    "riscv64": Architecture(
        cpu="generic-rv64",
        cpu_flag="-mcpu",
        baseline=("m", "f", "d", "c"),
        features=(
            Feature("m", "__riscv_m"),
            Feature("f", "__riscv_f"),
            Feature("d", "__riscv_d"),
            Feature("c", "__riscv_c"),
        ),
        systems=_LINUX,
        flags=("-march=rv64gc", "-mabi=lp64d", "-mno-relax"),
    ),
    "wasm32": Architecture(
        cpu="generic",
        cpu_flag="-mcpu",
        baseline=(),
        features=(Feature("simd128", "__wasm_simd128__", 16, 16), Feature("relaxed-simd", "__wasm_relaxed_simd__")),
        systems=("wasi", "freestanding", "web"),
        usual=("simd128",),
    ),
    "thumb": Architecture(
        cpu="cortex-m4",
        cpu_flag="-mcpu",
        baseline=(),
        features=(Feature("dsp", "__ARM_FEATURE_DSP"), Feature("mve", "__ARM_FEATURE_MVE", 16, 8)),
        systems=("freestanding-eabihf", "freestanding-eabi"),
        needs_helpers=True,
    ),
}


@dataclass(frozen=True)
class Target:
    """A processor to compile for. Code uses the instructions of `cpu` and of `features`, and no others."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()
    best_variant: Target | None = None
    """In an artifact for several processors, this is the target whose weight layout this one shares."""
    has_amx: bool = False
    """Whether kernels may try AMX. It is not among `features`, since they ask at run time and can do without."""
    has_one_multiplier: bool = False
    """Whether the core multiplies only one vector of integers a cycle, though it adds three. Zen 1 and 2 do."""

    def baseline(self) -> Target:
        """Returns the target that runs on every processor of the architecture. A microcontroller is its own
        baseline."""
        return self if self.is_microcontroller else replace(self, features=self._family.baseline, has_amx=False)

    @property
    def is_microcontroller(self) -> bool:
        return self.architecture == "thumb"

    @property
    def alignment(self) -> int:
        """The alignment of buffers, which is a cache line unless the target is a microcontroller."""
        return 8 if self.is_microcontroller else ALIGNMENT

    @property
    def needs_helpers(self) -> bool:
        return self._family.needs_helpers

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def system(self) -> OperatingSystem:
        systems: tuple[OperatingSystem, ...] = typing.get_args(OperatingSystem)
        return next(system for system in systems if system in self.triple)

    @property
    def image_kind(self) -> str:
        """The kind of runtime that can load the code: the architecture, unless the system's calling convention
        differs."""
        return {"x86_64-windows-gnu": "x86_64-windows", "wasm32-web": "web"}.get(self.triple, self.architecture)

    @property
    def precision(self) -> Precision | None:
        """The reduced precision that float32 products may be computed in, or None."""
        return next((feature.precision for feature in self._features if feature.precision), None)

    @property
    def vector_bytes(self) -> int:
        """The width of its widest vectors, or 0."""
        return max((feature.vector_bytes for feature in self._features), default=0)

    @property
    def vector_registers(self) -> int:
        return max((feature.vector_registers for feature in self._features), default=0)

    @property
    def flags(self) -> list[str]:
        """The flags that make clang compile for this target."""
        enabled = [word for name in self.features for word in ("-Xclang", "-target-feature", "-Xclang", f"+{name}")]
        if "avx2" in self.features:
            enabled += ["-mf16c", "-mbmi"]  # Every processor with AVX2 has these.
        if self.architecture == "arm":
            version = "vfpv4" if "vfp4" in self.features else "vfpv3"
            enabled = [f"-mfpu=neon-{version}" if "neon" in self.features else f"-mfpu={version}-d16"]
        return ["-target", self.llvm_triple, f"{self._family.cpu_flag}={self.cpu}", *self._family.flags, *enabled]

    @property
    def llvm_triple(self) -> str:
        """The triple for clang. Kernels call no library, so they are ELF everywhere, with the system's calling
        convention."""
        if self.system in ("macos", "ios", "windows"):
            return "x86_64-pc-windows-elf" if self.image_kind == "x86_64-windows" else f"{self.architecture}-linux-gnu"
        triple = self.triple.replace("wasm32-wasi", "wasm32-wasip1").replace("web", "freestanding")
        return triple.replace("freestanding", "unknown-none")

    @property
    def _family(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    @property
    def _features(self) -> list[Feature]:
        return [feature for feature in self._family.features if feature.name in self.features]


TRIPLES = tuple(f"{name}-{system}" for name, family in ARCHITECTURES.items() for system in family.systems)
