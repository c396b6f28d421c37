"""Runs the default pipeline, for callers that have no script."""

from xdsl.ir import Operation

from intarsia.passes.pipeline import Pipeline, resolve


def optimize(root: Operation) -> None:
    resolve(Pipeline.default()).run(root)
