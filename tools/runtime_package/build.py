"""Lays the runtime out for a target, as that platform's own tools expect it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from intarsia.dialects.target import Target
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents
from intarsia.support.errors import OptionError
from intarsia.support.format import NATIVE_DRIVER
from intarsia.tools.runtime_package import cmake, java
from intarsia.tools.runtime_package.library import BARE_SYSTEMS, RUNNER, Library
from intarsia.tools.runtime_package.linking import LinkedCode
from intarsia.tools.runtime_package.manifest import FILE_NAME, Manifest
from intarsia.tools.runtime_package.swift import swift_package
from intarsia.tools.runtime_package.web import npm_package

__all__ = ["RUNNER", "Package"]

_DESKTOPS = ("linux", "windows", "macos")
_APPLE = ("macos", "ios")
_KINDS = {
    "web": "an npm package",
    "android": "a Gradle library module",
    "macos": "the runtime and a Swift package",
    "ios": "a Swift package",
    "freestanding": "the runtime's sources, which CMake builds with your toolchain,",
}


@dataclass(frozen=True)
class Package:
    target: Target
    drivers: Sequence[str] = ()
    """The drivers to build in, besides the native one."""
    artifacts: Sequence[Path] = ()
    """The artifacts whose code is to be linked in."""
    with_jar: bool = False

    def __post_init__(self) -> None:
        system, triple = self.target.system, self.target.triple
        if system == "web" and (self.drivers or self.artifacts):
            raise OptionError(
                "The web's runtime loads any artifact, and takes its drivers in JavaScript. Give no more."
            )
        for name in self.drivers:
            if name in sources.FIRMWARE_DRIVERS:
                if not self.target.is_microcontroller:
                    raise OptionError(f"The driver {name} is for firmware on a Cortex-M. Give --target thumb.")
            elif system in BARE_SYSTEMS or name not in sources.c_drivers(system):
                raise OptionError(f"The driver {name} cannot run on {triple}. Leave it out.")
        if triple == "wasm32-freestanding":
            raise OptionError("The runtime needs a C library. Use the target wasm32-wasi, or compile with --emit c.")
        if system == "ios" and not self.artifacts:
            raise OptionError("iOS runs only the code that an application is built with. Give each artifact to --link.")
        if self.artifacts and self.target.is_microcontroller:
            raise OptionError("A microcontroller runs an artifact's code where it lies. Leave out --link.")
        if self.with_jar and system not in (*_DESKTOPS, "android"):
            raise OptionError(f"There is no Java for {triple}. Leave out --java.")

    @property
    def kind(self) -> str:
        return _KINDS.get(self.target.system, "the runtime")

    def files(self) -> dict[str, bytes]:
        system = self.target.system
        # The Java binding always has the remote driver, since it brings the transport.
        drivers = sorted({*self.drivers, *["remote"] * (self.with_jar or system == "android")})
        library = Library(self.target, drivers, self._linked())
        names = [each.name for each in library.linked]
        built_in = ["webgpu"] * (system == "web")
        manifest = Manifest(self.target.triple, list(self.target.features), [NATIVE_DRIVER, *drivers, *built_in], names)
        return {**(npm_package() if system == "web" else self._native(library)), FILE_NAME: manifest.text().encode()}

    def _linked(self) -> list[LinkedCode]:
        blobs = [blob for path in self.artifacts for blob in Contents(path).blobs() if blob.driver == NATIVE_DRIVER]
        if strangers := {blob.architecture for blob in blobs} - {self.target.image_kind}:
            raise OptionError(f"Cannot link code for {strangers.pop()}. Compile with --target {self.target.triple}.")
        return list(dict.fromkeys(map(LinkedCode.of, blobs)))

    def _native(self, library: Library) -> dict[str, bytes]:
        """Returns a native package's files. Android, iOS and firmware get sources, since only their toolchains have a
        libc."""
        system = self.target.system
        is_prebuilt = system in (*_DESKTOPS, "wasi")
        files = {f"include/{path.name}": path.read_bytes() for path in sorted(sources.INCLUDE.glob("*.h"))}
        files[cmake.CONFIG_FILE] = cmake.config(library, is_prebuilt)
        if is_prebuilt:
            jdk = java.jdk() if self.with_jar else None
            with library.compiled() as build:
                files |= build.binaries() | ({java.JAR: java.jar(build, jdk)} if jdk else {})
        if not is_prebuilt or system in _APPLE:
            files |= {f"src/{name}": content for name, content in library.sources().items()}
        if system == "android":
            files |= java.gradle_module(library)
        if system in _APPLE:
            files |= swift_package(library)
        return files
