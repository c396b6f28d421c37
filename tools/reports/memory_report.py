"""Reports the arena's use over time, from what the plan's checker saw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from intarsia.dialects import host
from intarsia.dialects.base import Op
from intarsia.passes.plan.check_plan import Use
from intarsia.passes.plan.spans import ByteSpan
from intarsia.tools.reports.report_format import ArenaTimeline


def timeline(uses: Sequence[Use]) -> ArenaTimeline:
    """Finds each buffer's live range by walking backward, as the checker does, from its last use to its write."""
    lives: list[tuple[int, int, ByteSpan]] = []
    covers, last = Counter[ByteSpan](), dict[ByteSpan, int]()
    for step, use in reversed(list(enumerate(uses))):
        for span, count in use.changes:
            covers[span] += count
        for span, _ in use.changes:
            if covers[span]:
                last.setdefault(span, step)
            elif span in last:
                lives.append((step + 1, last.pop(span), span))
        if not isinstance(use.op, host.Wait):  # A wait's results have been live since the submit.
            lives += [(step, last.pop(span), span) for span in use.written if span in last]
    lives += [(0, end, span) for span, end in last.items()]
    buffers = [(a, b, s.low, s.high - s.low) for a, b, s in lives if s.place == "arena" and s.high > s.low]
    return ArenaTimeline(steps=[(*_label(use.op), use.bytes) for use in uses], buffers=sorted(buffers))


def _label(op: Op) -> tuple[str, str]:
    match op, op.parent_op():
        case host.Program(), _:
            return "inputs and outputs", ""
        case host.Submit(), _:
            return op.kind, op.callee
        case host.Wait(), _:
            return op.kind, op.submit.callee
        case _, host.Region() as region:
            return op.source or op.kind, region.symbol
    return op.source or op.kind, ""
