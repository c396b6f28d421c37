"""Runs one artifact across a DSP, an NPU, a GPU and the CPU, and checks it against the CPU alone."""

import sys

import numpy as np
from model import COLOURS, detector, scene

import intarsia

SQUARES = [(14, 19), (42, 85), (83, 30)]
PLACES = {"resize*": "dsp", "backbone*": "npu", "head*": "gpu"}


def check(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"failed: {claim}")
    print(f"ok: {claim}")


def main() -> None:
    inputs = {"frame": scene(SQUARES)}
    artifact = intarsia.compile(detector(), backends=["dsp", "npu", "gpu", "cpu"], place=PLACES)
    report = artifact.report()
    for region in report["regions"]:
        print(f"{region['backend']:>8}  {' '.join(region['ops'])}")
    print(f"    host  {' '.join(report['host_ops'])}\n")

    session = intarsia.load(bytes(artifact), fallback=False)
    outputs = session.run(inputs)
    for device in session.devices:
        print(f"{device.driver:>8}  {device.name}")
    print()
    for _, colour, box in outputs["found"]:
        print(f"{COLOURS[colour]:>8}  {outputs['boxes'][0, box].round().tolist()}")
    print()

    alone = intarsia.load(bytes(intarsia.compile(detector()))).run(inputs)
    ran = {region.backend for region in session.last_run.regions}
    check(ran >= {"dsp", "npu", "gpu"} and "suppress" in report["host_ops"], "all four processors took part")
    check(np.array_equal(outputs["found"], alone["found"]), "it chose the boxes that the CPU alone chooses")
    check(np.allclose(outputs["boxes"], alone["boxes"], rtol=0, atol=1e-4), "every box is the CPU's, to rounding")
    corners = outputs["boxes"][0, outputs["found"][:, 2], :2]
    check(corners.shape == (3, 2) and np.allclose(corners, SQUARES, atol=2), "it found each square, within 2 pixels")


if __name__ == "__main__":
    main()
