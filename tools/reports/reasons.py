"""Says which changes would save most time, and why ops are not on a backend that the user preferred."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from intarsia.support.names import plural, shortened, some
from intarsia.support.units import time_text
from intarsia.tools.reports.report_format import DeclinedOp, PlanReport

PASSED_OVER = "not worth the transfer"
_LEAST_SHARE = 0.01
"""A reason that costs less than this share of a run is listed only if it is among the first `_FEW`."""
_FEW, _MOST = 2, 6


def advice(plan: PlanReport) -> list[str]:
    lines = []
    for change in plan.get("advice", [])[:3]:
        saving = f", and save about {time_text(change['saving_us'])}" if plan["predicted"] else ""
        effect = f"That would let {change['backend']} take {plural(change['ops'], 'op')} that it declines{saving}"
        lines += _sentences([change["remedy"], effect], "  ")
    return ["Changes that would save most", *lines] if lines else []


def reasons(plan: PlanReport, in_full: bool) -> list[str]:
    groups = [[entry] for entry in plan["declined"]] if in_full else grouped(plan["declined"])
    least = _LEAST_SHARE * sum(row["latency_us"] for row in plan["coverage"])
    shown = groups if in_full else [g for rank, g in enumerate(groups[:_MOST]) if rank < _FEW or _lost(g) > least]
    lines = []
    for group in shown:
        first, names = group[0], list(dict.fromkeys(map(_name, group)))
        lines.append(f"  Not on {first['backend']} ({first['category']}): {some(names, 2)}")
        reason = f"For {_name(first)}, " * (len({entry["reason"] for entry in group}) > 1) + first["reason"]
        is_costly = plan["predicted"] and _lost(group) > (0 if in_full else least)
        cost = f"That costs {time_text(_lost(group))}" if is_costly else ""
        remedy = f"To change it, {first['remedy']}" if in_full and first["remedy"] else ""
        lines += _sentences([reason, cost, remedy], "    ")
    if rest := len(groups) - len(shown):
        lines.append(f"  and {plural(rest, 'lesser reason')}, which --all lists")
    return ["Ops that are not on a preferred backend", *lines] if lines else []


def cause(group: Sequence[DeclinedOp]) -> str:
    others = f", and likewise {len(group) - 1} more" if len(group) > 1 else ""
    return f"{_name(group[0])}{others}: {group[0]['reason']}"


def grouped(declined: Iterable[DeclinedOp]) -> list[list[DeclinedOp]]:
    """Groups ops by reason, the costliest first. All ops that were not worth moving to a backend form one group."""
    groups: dict[tuple[str, ...], list[DeclinedOp]] = {}
    for entry in declined:
        text = "" if entry["category"] == PASSED_OVER else entry["reason"]
        groups.setdefault((entry["backend"], entry["category"], text), []).append(entry)
    return sorted(groups.values(), key=lambda group: (-_lost(group), -len(group)))


def _lost(group: Sequence[DeclinedOp]) -> float:
    return sum(entry["cost_us"] for entry in group)


def _name(entry: DeclinedOp) -> str:
    return f"{entry['op']} '{shortened(entry['name'])}'" if entry["name"] else entry["op"]


def _sentences(clauses: Iterable[str], indent: str) -> list[str]:
    text = " ".join(f"{clause[0].upper()}{clause[1:]}." for clause in clauses if clause)
    return textwrap.wrap(text, 116, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False)
