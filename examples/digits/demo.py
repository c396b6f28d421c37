"""Compiles the digit classifier, in float and in int8, and checks its answers on digits that it never saw.

    python demo.py FOLDER

FOLDER is where train.py wrote the model. The artifacts are written there too.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

import intarsia

SHOWN = 8
SHADES = " .:*#"


def classify(artifact: Path, images: NDArray[np.float32]) -> NDArray[np.float32]:
    session = intarsia.load(artifact)
    return np.concatenate([session.run({"image": image[None]})["probabilities"] for image in images])


def build(model: Path, output: Path, calibration: Path | None = None) -> Path:
    artifact = intarsia.compile(model, quantize="int8" if calibration else None, calibration=calibration)
    artifact.save(output)
    report = artifact.report()
    print(f"{output.name}: {output.stat().st_size:,} bytes, and {report['memory']['arena_bytes']:,} of working memory")
    for region in report["regions"]:
        print(f"  on {region['backend']}: {' '.join(region['ops'])}")
    if report["host_ops"]:
        print(f"  on portable kernels: {' '.join(report['host_ops'])}")
    return output


def draw(images: NDArray[np.float32], answers: NDArray[np.float32]) -> None:
    shades = np.rint(images[:, 0] * (len(SHADES) - 1)).astype(int)
    for rows in shades.swapaxes(0, 1):
        print("  " + "  ".join("".join(SHADES[shade] for shade in row) for row in rows))
    print("  " + "  ".join(f"{answer.argmax()} {answer.max():.0%}".center(8) for answer in answers))


def check(holds: bool, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)


def main(folder: Path) -> None:
    model, held_out = folder / "digits.onnx", np.load(folder / "held_out.npz")
    images, labels = held_out["images"], held_out["labels"]

    answers = classify(build(model, folder / "digits.inta"), images)
    print()
    draw(images[:SHOWN], answers[:SHOWN])
    print()
    reference = ReferenceEvaluator(str(model))
    expected = np.concatenate([reference.run(None, {"image": image[None]})[0] for image in images[:SHOWN]])
    check(np.allclose(answers[:SHOWN], expected, atol=1e-5), "these are the answers of ONNX's reference evaluator")
    accuracy = np.mean(answers.argmax(1) == labels)
    check(accuracy > 0.95, f"{accuracy:.1%} of {len(labels)} held-out digits are right\n")

    small = build(model, folder / "digits_int8.inta", folder / "calibration.npy")
    accuracy_int8 = np.mean(classify(small, images).argmax(1) == labels)
    check(accuracy - accuracy_int8 < 0.005, f"{accuracy_int8:.1%} are right in int8, under half a point fewer at worst")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
