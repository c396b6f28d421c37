"""Runs a graph on many samples, on all cores where the runs are long and do not depend on each other."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.types import Array
from intarsia.passes.quantize.samples import Sample
from intarsia.passes.quantize.stored import dequantized, quantized

T = TypeVar("T")
Compiled: TypeAlias = Callable[[Sample], Iterable[Array]]
"""Runs a graph natively, and carries its state from each call to the next."""

_WORTH_THREADS = 10**8
"""In a run of fewer multiply-adds, the time goes to Python, which only one thread can run."""
_MOST_THREADS = 8


class Runner:
    """Runs a graph and returns its dequantized outputs. It carries the graph's state from each run to the next."""

    def __init__(self, graph: nn.Graph, compiled: Compiled | None = None) -> None:
        self._graph, self._compiled = graph, compiled
        self._states = [
            np.zeros(of.static_shape, of.dtype) for of in map(tensor, graph.block.args[len(graph.inputs) :])
        ]

    def __call__(self, sample: Sample, evaluator: Evaluator | None = None) -> list[Array]:
        graph, inputs = self._graph, zip(self._graph.inputs, map(tensor, self._graph.block.args))
        feed = {
            name: sample[name] if sample[name].dtype == of.dtype else quantized(sample[name], of) for name, of in inputs
        }
        if self._compiled:
            results = list(self._compiled(feed))
        else:
            results = (evaluator or Evaluator()).run(graph.block, [*feed.values(), *self._states])
            self._states = results[len(graph.outputs) :]
        outputs = map(tensor, nn.yielded(graph.block)[: len(graph.outputs)])
        return [dequantized(y, of) if of.quant else y for y, of in zip(results, outputs)]


def work(graph: nn.Graph) -> int:
    """Counts the multiply-adds of one run."""
    return max(sum(dims.upper(op.macs) for op in graph.walk() if isinstance(op, nn.Conv | nn.MatMul)), 1)


def each(graph: nn.Graph, samples: Iterable[Sample], task: str, run: Callable[[int, Sample], T]) -> Iterator[T]:
    """Yields `run(index, sample)` for each sample, in order. Samples are copied, since an iterable may reuse arrays."""
    shown = tqdm(samples, task, unit=" samples", disable=None, leave=False, delay=1)
    copies = enumerate({name: array.copy() for name, array in sample.items()} for sample in shown)
    if graph.states or work(graph) < _WORTH_THREADS:
        yield from (run(*numbered) for numbered in copies)
        return
    threads, pending = min(os.cpu_count() or 1, _MOST_THREADS), deque[Future[T]]()
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        for numbered in copies:
            pending.append(pool.submit(run, *numbered))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
