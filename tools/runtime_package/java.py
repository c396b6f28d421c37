"""Packages the Java binding, as a Gradle module for Android and as a jar for a desktop."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import zipfile
from pathlib import Path
from string import Template

from intarsia.runtime import sources
from intarsia.support.errors import Error, OptionError
from intarsia.support.files import write_files
from intarsia.tools.runtime_package.library import Build, Library

JAR = "lib/intarsia.jar"
_FOLDER = sources.ROOT / "java"
_CLASSES = Path("org", "intarsia")
_JNI = "runtime/java/jni.c"
_LIBRARY_NAMES = {"windows": "intarsia_jni.dll", "macos": "libintarsia_jni.dylib", "linux": "libintarsia_jni.so"}
_OLDEST_API, _OLDEST_API_WITH_MEMFD = 24, 30


def gradle_module(library: Library) -> dict[str, bytes]:
    """Returns the files that make a package of sources into a library module."""
    files = {path.name: path.read_bytes() for path in sorted((_FOLDER / "android").iterdir())}
    min_sdk = _OLDEST_API_WITH_MEMFD if "dsp" in library.drivers else _OLDEST_API
    files["build.gradle.kts"] = Template(files["build.gradle.kts"].decode()).substitute(min_sdk=min_sdk).encode()
    files["src/main/AndroidManifest.xml"] = files.pop("AndroidManifest.xml")
    files[f"src/{_JNI}"] = (_FOLDER / "jni.c").read_bytes()
    return files | {f"src/main/java/{_CLASSES.as_posix()}/{path.name}": path.read_bytes() for path in _java_sources()}


def jdk() -> Path:
    """Finds the JDK that JAVA_HOME names, or else the one whose compiler is on the PATH."""
    home = os.environ.get("JAVA_HOME")
    javac = shutil.which("javac", path=Path(home, "bin") if home else None)
    if not javac or not ((found := Path(javac).resolve().parents[1]) / "include" / "jni.h").exists():
        raise OptionError("--java needs a JDK, and none was found. Install one, or set JAVA_HOME to its folder.")
    return found


def jar(build: Build, home: Path) -> bytes:
    """Returns a jar of the binding's classes, with the native library beside them."""
    write_files(build.folder, {_JNI: (_FOLDER / "jni.c").read_bytes()})
    includes = (f"-I{header.parent}" for header in (home / "include").rglob("jni*.h"))
    name = _LIBRARY_NAMES[build.target.system]
    held = {name: build.link(name, "-shared", *includes, _JNI)}
    command = [home / "bin" / "javac", "--release", "8", "-nowarn", "-encoding", "UTF-8", "-d", ".", *_java_sources()]
    done = subprocess.run(list(map(str, command)), cwd=build.folder, capture_output=True, errors="replace")
    if done.returncode:
        raise Error(f"The JDK in {home} cannot compile the binding. Use JDK 11 or later.\n{done.stderr[:2000]}")
    held |= {path.name: path.read_bytes() for path in sorted((build.folder / _CLASSES).iterdir())}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in held.items():
            archive.writestr(zipfile.ZipInfo((_CLASSES / name).as_posix()), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def _java_sources() -> list[Path]:
    return sorted((_FOLDER / _CLASSES).glob("*.java"))
