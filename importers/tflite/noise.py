"""Random numbers."""

from __future__ import annotations

import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.importers.common import noise
from intarsia.importers.tflite.node import Node, Rules


def _seed(n: Node) -> tuple[int, int] | None:
    options = n.options(tflite.RandomOptions)
    return seeds if any(seeds := (options.Seed(), options.Seed2())) else None


def _multinomial(n: Node) -> Value:
    return n.b.cast(noise.categorical(n.b, n.b.emit(nn.Softmax(n[0], 1)), n.sizes(1)[0], _seed(n)), n.to.dtype)


RULES: Rules = {
    "RANDOM_UNIFORM": lambda n: noise.uniform(n.b, n.sizes(0), n.to.dtype, seed=_seed(n)),
    "RANDOM_STANDARD_NORMAL": lambda n: noise.normal(n.b, n.sizes(0), n.to.dtype, seed=_seed(n)),
    "MULTINOMIAL": _multinomial,
}
