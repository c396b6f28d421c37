"""What post-training quantization did to a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.dialects.types import Array
from intarsia.passes.quantize.measure import Difference

LARGE_ERROR = 0.25


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    error: float | None
    """What it adds by itself in int8, relative to its result. None if that was not measured."""
    float_because: str | None


@dataclass(frozen=True)
class Output:
    name: str
    error: float
    agreement: float | None
    """The share of rows whose largest element is the float model's; for integers, the share that are equal."""

    @staticmethod
    def compare(name: str, exact: Sequence[Array], rough: Sequence[Array]) -> Output:
        difference, matches = Difference(), []
        for x, y in zip(exact, rough):
            if x.shape != y.shape:  # a size that depends on the data
                difference.add(x, np.zeros_like(x))
                continue
            difference.add(x, y)
            if x.dtype.kind != "f":
                matches.append(np.ravel(x == y))
            elif x.size and (axes := [axis for axis, size in enumerate(x.shape) if size > 1]):
                matches.append(np.ravel(x.argmax(axes[-1]) == y.argmax(axes[-1])))
        same = np.concatenate([np.empty(0), *matches])
        return Output(name, difference.relative, float(same.mean()) if same.size else None)


@dataclass(frozen=True)
class Report:
    samples: int
    measured_samples: int
    layers: tuple[Layer, ...]
    outputs: tuple[Output, ...]

    def summary(self) -> Iterator[str]:
        integer = sorted((layer for layer in self.layers if not layer.float_because), key=lambda x: -(x.error or 0))
        yield f"Quantized {len(integer)} of {len(self.layers)} layers to int8, from {self.samples} samples."
        yield "  Largest errors: " + ", ".join(f"{layer.name} {layer.error or 0:.1%}" for layer in integer[:3])
        for reason in dict.fromkeys(layer.float_because for layer in self.layers if layer.float_because):
            names = [layer.name for layer in self.layers if layer.float_because == reason]
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield f"  In float: {', '.join(names[:3])}{more} ({reason})"
        for output in self.outputs:
            agrees = "" if output.agreement is None else f", and picks the same element in {output.agreement:.1%}"
            yield f"  Output {output.name} is {output.error:.1%} from float on {self.measured_samples} samples{agrees}"
