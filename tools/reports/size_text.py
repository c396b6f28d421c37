"""Explains where the bytes go when an artifact is much larger than its model."""

from __future__ import annotations

import json

from intarsia.support.units import bytes_text
from intarsia.tools.reports.report_format import Report

MUCH_LARGER = 1.5
_NEGLIGIBLE_BYTES = 128 * 1024
"""Kernels and the report alone make a small model's artifact larger by about this much."""


def lines(report: Report) -> list[str]:
    if (size := report.get("size")) is None or (own := report.get("model_weight_bytes")) is None:
        return []
    parts = {f"{name} weights": count for name, count in size["weight_bytes"].items()}
    for name, count in size["code_bytes"].items():
        holds_weights = name not in size["weight_bytes"] and name not in ("cpu", "portable")
        parts[f"{name} code" + " and weights" * holds_weights] = count
    parts["other constants"] = report["weight_bytes"] - sum(size["weight_bytes"].values())
    parts["this report"] = len(json.dumps(report, separators=(",", ":")))
    total = sum(parts.values())
    if total < max(MUCH_LARGER * own, own + _NEGLIGIBLE_BYTES):
        return []
    largest = [name for name in sorted(parts, key=parts.__getitem__, reverse=True) if parts[name] >= total / 100]
    listed = ", ".join(f"{name} {bytes_text(parts[name])}" for name in largest)
    said = [f"Size: {bytes_text(total)}, from {bytes_text(own)} of weights in the model. It holds {listed}."]
    if size["winograd_bytes"] >= total / 20:
        said.append(f"Winograd's filters add {bytes_text(size['winograd_bytes'])}, unless you give --prefer size.")
    elif size["weight_bytes"].get("cpu", 0) > MUCH_LARGER * own:
        said.append("The cpu's weights are widened or padded for speed, which --prefer size limits.")
    if size["has_fallbacks"]:
        said.append("The cpu has its own copy of each device's layers to fall back on, unless you give --no-fallback.")
    return said
