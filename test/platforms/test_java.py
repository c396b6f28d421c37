"""The Java binding on the desktop's JVM, and the Gradle module as far as it can be built without Android's tools."""

import json
import platform
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from kit import shipped
from kit.commands import succeed
from kit.graphs import module_of
from kit.needs import needs_module, needs_program
from kit.servers import serving
from kit.signing import needs_openssl
from kit.targets import run

import intarsia
from intarsia.dialects.types import F32, Tensor
from intarsia.tools.runtime_package.java import jdk

pytestmark = [needs_program("javac", "default-jdk-headless"), needs_openssl, needs_module("starlette")]
DOCS = Path(__file__).parents[2] / "docs"
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def write_apk(folder):
    """Stores the artifact at a multiple of 4 that is not one of 8, as zipalign may. Returns its offset and length."""
    artifact = (folder / "plain.inta").read_bytes()
    with zipfile.ZipFile(folder / "app.apk", "w") as apk:
        apk.writestr("assets/classifier.inta", artifact)
    offset = (folder / "app.apk").read_bytes().index(artifact)
    assert offset % 8 == 4
    return offset, len(artifact)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    succeed("runtime", "--java", "-o", folder)
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    shipped.write_artifacts(folder)
    for entry, inputs in shipped.INPUTS.items():
        for number, array in enumerate(inputs.values()):
            (folder / f"{entry}.in{number}").write_bytes(
                np.int64([array.ndim, *array.shape]).tobytes() + array.tobytes()
            )
    square = module_of(lambda b, x: b.mul(x, x), x=Tensor((3,), F32))
    intarsia.compile(square, place={"mul": "remote"}).save(folder / "split.inta")
    java = (jdk() / "bin" / "java", *QUICK_JVM, "-Xcheck:jni", "-cp", "lib/intarsia.jar")
    with serving(folder / "split.server.inta") as server:
        printed = run(*java, Path(__file__).with_name("Checks.java"), *write_apk(folder), server.url, folder=folder)
    assert "WARNING" not in printed  # The JVM reports a misuse of JNI so.
    return dict(line.split("\t") for line in printed.splitlines())


def tensors(line):
    return [np.frombuffer(bytes.fromhex(data), kind.lower()).reshape(shape) for kind, shape, data in json.loads(line)]


def test_every_entry_is_right(seen):
    for entry in shipped.INPUTS:
        shipped.assert_right(entry, tensors(seen[entry]))
    assert all(f"{key}={value}".replace("\n", "\\n") in seen["metadata"] for key, value in shipped.METADATA.items())


def test_state_is_rewound_and_reset(seen):
    np.testing.assert_allclose(tensors(seen["rewound"])[0], tensors(seen["decode"])[0][:, 4:], atol=1e-6)
    assert seen["positions"] == "[6, 0]"


def test_outputs_go_to_the_callers_buffers(seen):
    shipped.assert_right("floats", tensors(seen["into"]))
    assert seen["shared"] == "true"


def test_an_asset_loads_from_its_descriptor(seen):
    shipped.assert_right("int8", tensors(seen["asset"]))


def test_the_transport_is_the_applications(seen):
    assert tensors(seen["served"])[0].tolist() == tensors(seen["offline"])[0].tolist() == [1, 4, 9]
    assert seen["served cause"] == "null"
    assert "flight mode" in seen["offline cause"]


REFUSALS = {
    "missing": "BAD_ARGUMENT: Input 'picks' is missing",
    "unknown": r"BAD_ARGUMENT: There is no input \[more\]",
    "type": "BAD_ARGUMENT: The input 'picks' is INT64",
    "shape": "BAD_ARGUMENT: .*'image'",
    "index": "MODEL_FAILED: .*range",
    "entry": "BAD_ARGUMENT: There is no entry 'train'",
    "room": "BAD_ARGUMENT: .*'scores'",
    "heap": "BAD_ARGUMENT: .*direct buffer",
    "negative": "BAD_ARGUMENT: .*shape",
    "rewind": "BAD_ARGUMENT: ",
    "closed": "BAD_ARGUMENT: The session is closed",
    "plan": "BAD_ARGUMENT: .*no plan",
    "absent": "BAD_FILE: Cannot open absent.inta",
    "empty": "BAD_FILE: ",
    "past the end": "BAD_FILE: .*too short",
    "altered": "BAD_SIGNATURE: .*altered",
    "unsigned": "BAD_SIGNATURE: .*no signature",
    "other key": "BAD_SIGNATURE: .*another key",
    "verifier": "BAD_SIGNATURE: ",
    "private key": "BAD_ARGUMENT: .*not an Ed25519 public key",
}


def test_each_refusal_names_its_cause(seen):
    assert not {name: seen[name] for name, pattern in REFUSALS.items() if not re.match(pattern, seen[name])}


NEWER_THAN_API_24 = "aligned_alloc|timespec_get|memfd_create|posix_spawn|getrandom|reallocarray|qsort_r"
JAVA_NEWER_THAN_API_24 = b"java/(?:nio/file|time|util/Base64|lang/ref/Cleaner)"


@needs_program("cmake", "cmake")
def test_the_gradle_module(folder, tmp_path):
    """This machine's compiler and JDK stand in for the NDK."""
    succeed("runtime", "--target", f"{platform.machine()}-linux-android", "-o", tmp_path)
    includes = " ".join(f"-I{header.parent}" for header in (jdk() / "include").rglob("jni*.h"))
    run("cmake", "-B", "build", f"-DCMAKE_C_FLAGS=-Werror {includes}", folder=tmp_path)
    run("cmake", "--build", "build", "--target", "intarsia_jni", folder=tmp_path)
    library = tmp_path / "build" / "libintarsia_jni.so"
    assert set(re.findall(r"LOAD .* (0x\w+)\n", run("readelf", "-lW", library))) == {"0x4000"}
    assert not re.findall(NEWER_THAN_API_24, run("nm", "-Du", library))

    declared = re.findall(r"native \S+ (\w+)\(", (tmp_path / "src/main/java/org/intarsia/Native.java").read_text())
    assert set(re.findall(r"Java_org_intarsia_Native_(\w+)", run("nm", "-D", library))) == set(declared)
    with zipfile.ZipFile(folder / "lib" / "intarsia.jar") as jar:
        classes = b"".join(jar.read(name) for name in jar.namelist() if name.endswith(".class"))
    assert not re.findall(JAVA_NEWER_THAN_API_24, classes)
    assert "minSdk = 24" in (tmp_path / "build.gradle.kts").read_text()


def test_the_manuals_example_compiles(folder):
    example = re.search("```java\n(.*?)```", (DOCS / "android.md").read_text("utf-8"), re.S)[1]
    imports = "import java.io.*; import java.util.*; import org.intarsia.*;"
    (folder / "Manual.java").write_text(f"{imports} class Manual {{ void use(float[] pixels) {{ {example} }} }}")
    quick = (f"-J{flag}" for flag in QUICK_JVM)
    run(jdk() / "bin" / "javac", *quick, "-cp", "lib/intarsia.jar", "Manual.java", folder=folder)
