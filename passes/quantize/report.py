"""Reports what post-training quantization did to a graph, as JSON for `intarsia inspect` and in words."""

import shlex
from collections.abc import Iterator
from typing import NotRequired, TypedDict


class LayerReport(TypedDict):
    name: str
    op: str
    error: float | None
    """The error that the layer alone adds in int8, relative to its result, or None if that was not measured."""
    float_because: str | None


class OutputReport(TypedDict):
    name: str
    error: float
    agreement: float | None
    """The share of rows whose largest element is the float model's; for integers, the share that are equal."""


class QuantizationReport(TypedDict):
    samples: int
    measured_samples: int
    validated: NotRequired[bool]
    """Whether the outputs were measured on other samples than those that gave the ranges."""
    layers: list[LayerReport]
    outputs: list[OutputReport]


def summary(report: QuantizationReport) -> Iterator[str]:
    by_reason: dict[str | None, list[LayerReport]] = {}
    for layer in report["layers"]:
        by_reason.setdefault(layer["float_because"], []).append(layer)
    integer = sorted(by_reason.pop(None, []), key=lambda layer: -(layer["error"] or 0))
    yield f"Quantized {len(integer)} of {len(report['layers'])} layers to int8, from {report['samples']} samples."
    yield "  Largest errors: " + ", ".join(f"{_name(layer)} {layer['error'] or 0:.1%}" for layer in integer[:3])
    for reason, layers in by_reason.items():
        more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
        yield f"  In float: {', '.join(map(_name, layers[:3]))}{more} ({reason})"
    measured = f"{report['measured_samples']} {'validation ' * report.get('validated', False)}samples"
    for output in report["outputs"]:
        agrees = "" if output["agreement"] is None else f", and agrees with it in {output['agreement']:.1%}"
        yield f"  On {measured}, {output['name']} is {output['error']:.1%} from float{agrees}"


def _name(layer: LayerReport) -> str:
    """Returns the layer's full name, quoted so that a shell passes it on to --keep-float."""
    return shlex.quote(layer["name"])
