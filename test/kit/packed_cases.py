"""Products with packed matrices of every format, at sizes below, at and above the edges of the kernels' tiles."""

from dataclasses import dataclass

import numpy as np
from kit.graphs import module_of

from intarsia.dialects import dims, nn
from intarsia.dialects.types import F32, I64, Tensor

MOST_ROWS = 300
ROWS = dims.symbol("rows", 1, MOST_ROWS)


@dataclass(frozen=True)
class Case:
    bits: int
    block: int
    depth: int
    columns: int
    may_round: bool
    scales: str = "float16"
    zeros: str | None = None

    def matrix(self):
        """The packed matrix, and the floats that it stands for, worked out without the product's own code."""
        rng, blocks = np.random.default_rng(self.depth), -(-self.depth // self.block)
        if self.bits > 8:
            floats = rng.standard_normal((self.columns, self.depth)).astype(f"float{self.bits}")
            return nn.PackedMatrix(self.bits, floats), floats.astype(float)
        codes = rng.integers(0, 2**self.bits, (self.columns, blocks * self.block), np.uint8)
        codes[0], codes[-1] = 2**self.bits - 1, 0
        scales = rng.uniform(-1, 1, (self.columns, blocks)).astype(self.scales)
        zeros = rng.uniform(0, 2**self.bits, scales.shape).astype(self.zeros) if self.zeros else None
        middle = 2 ** (self.bits - 1) if zeros is None else zeros.repeat(self.block, 1)
        floats = (codes.astype(float) - middle) * scales.repeat(self.block, 1)
        stored = codes[:, ::2] + 16 * codes[:, 1::2] if self.bits == 4 else codes
        return nn.PackedMatrix(self.bits, stored, scales, zeros), floats


CASES = (
    Case(4, 32, 96, 64, True),
    Case(8, 32, 70, 37, True),
    Case(4, 16, 48, 16, True, "float32", "uint8"),
    Case(8, 64, 128, 50, True, "float16", "float32"),
    Case(4, 128, 250, 33, False, "float32", "uint8"),
    Case(8, 48, 96, 5, False),
    Case(16, 32, 45, 48, False),
    Case(32, 32, 64, 19, False),
)


def module(cases=CASES):
    """Builds each case as a product with an epilogue, followed by some rows of the same matrix."""

    def build(b, x, indices):
        for case in cases:
            weights = tuple(map(b.constant, case.matrix()[0].arrays))
            product = nn.PackedMatMul(b.slice(x, 1, 0, case.depth), weights, case.bits, case.may_round)
            yield b.add(b.emit(product), b.constant(np.arange(case.columns), F32))
            yield b.emit(nn.PackedGather(indices, weights, case.bits))

    x = Tensor((ROWS, 250), F32)
    return module_of(lambda *arguments: list(build(*arguments)), x=x, indices=Tensor((3,), I64))


def inputs(rows):
    x = np.random.default_rng(rows).standard_normal((rows, 250)).astype(F32)
    x[-1, :32], x[0, 32:64] = 3, 0  # The largest sums that a chunk can have, and a chunk with no scale.
    return {"x": x, "indices": np.array([4, -1, 0])}


def check(outputs, given, cases=CASES):
    """Floats are held to float32's rounding. Rounded activations are held to six standard deviations of theirs."""
    for case, product, rows in zip(cases, outputs[::2], outputs[1::2], strict=True):
        x, floats = given["x"][:, : case.depth].astype(float), case.matrix()[1]
        np.testing.assert_allclose(rows, floats[given["indices"]], rtol=1e-6, atol=1e-5, err_msg=str(case))
        floats = floats[:, : case.depth]
        allowed = 2e-6 * np.abs(x) @ np.abs(floats).T + 1e-5
        if case.may_round:
            allowed += 6 * np.abs(x).max(1, keepdims=True) / 127 / 12**0.5 * np.linalg.norm(floats, axis=1)
        errors = np.abs(product - np.arange(case.columns) - x @ floats.T)
        assert (errors <= allowed).all(), f"{case} is off by {(errors / allowed).max():.3g} times what is allowed"
