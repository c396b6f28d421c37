"""A report in words: the summary and warnings that end a compilation, and the explanation that `inspect` gives."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from intarsia.passes.quantize import report as quantization
from intarsia.support.names import shortened
from intarsia.support.units import bytes_text, count_text, energy_text, time_text
from intarsia.tools.reports.report_format import DeclinedOp, PlanReport, Predicted, Report

LITTLE = 0.5
"""The share of the work under which an accelerator that was asked for earns a warning."""
_PASSED_OVER = "not worth the transfer"
_ROWS = 12
_NATIVE = ("cpu", "portable")


def summary(report: Report) -> str:
    others = (f"Plan {plan['plan']}: {_cost(plan['predicted'])}, {_shares(plan)}." for plan in report["other_plans"])
    return "\n".join([*_quantization(report), *_coverage(report), *_prediction(report), *others])


def warnings(report: Report) -> Iterator[str]:
    """One for each accelerator that got little, unless another that the user preferred got the work."""
    left = 1.0
    for row in report["coverage"]:
        if row["backend"] not in _NATIVE and left >= LITTLE and row["cost_share"] < LITTLE * left:
            groups = _grouped(entry for entry in report["declined"] if entry["backend"] == row["backend"])
            cause = f" Chiefly {_cause(groups[0])}." if groups else ""
            got = f"{row['backend']} got {row['cost_share']:.0%} of the work, in {_plural(row['regions'], 'region')}"
            is_preset = report["system"] == "host" and groups and groups[0][0]["category"] == _PASSED_OVER
            advice = ", and `intarsia measure` replaces the preset's figures with this machine's" if is_preset else ""
            yield f"{got}.{cause} `intarsia inspect` gives each reason{advice}."
        left -= row["cost_share"] if row["backend"] not in _NATIVE else 0


def explanation(report: Report, in_full: bool = False) -> str:
    features = f" ({', '.join(report['cpu_features'])})" if report["cpu_features"] else ""
    sections = [[f"Compiled for {report['target']}{features}, with {bytes_text(report['weight_bytes'])} of weights."]]
    sections.append(_quantization(report))
    for plan in (report, *report["other_plans"]):
        limit = None if in_full else _ROWS
        sections += [_heading(plan), [*_coverage(plan), *_prediction(plan)]]
        sections += [_regions(plan, limit), _boundaries(plan, limit), _reasons(plan, limit)]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _quantization(report: Report) -> list[str]:
    return [line for each in report.get("quantization", ()) for line in quantization.summary(each)]


def _heading(plan: PlanReport) -> list[str]:
    without = f", without {' and '.join(plan['without'])}" if plan["without"] else ""
    aim = "by priority" if plan["partitioner"] == "priority" else f"by {plan['partitioner']} for {plan['objective']}"
    rows = [("input", *item) for item in plan["inputs"].items()] + [("output", *i) for i in plan["outputs"].items()]
    return [f"Plan {plan['plan']}: {count_text(plan['macs'])} multiply-adds, placed {aim}{without}", *table(rows)]


def _coverage(plan: PlanReport) -> list[str]:
    rows = [
        (
            row["backend"],
            str(row["regions"]),
            f"{row['ops']} ({row['op_share']:.0%})",
            f"{row['cost_share']:.0%}",
            time_text(row["latency_us"]),
        )
        for row in plan["coverage"]
        if row["ops"] or row["backend"] != "portable"
    ]
    return table([("backend", "regions", "ops", "work", "time"), *rows])


def _prediction(plan: PlanReport) -> Iterator[str]:
    alone = "" if plan["host_alone"] == plan["predicted"] else f"; the CPU alone, {_cost(plan['host_alone'])}"
    yield f"Modelled on the system '{plan['system']}': {_cost(plan['predicted'])}{alone}."
    if plan["search_bounded"]:
        yield "The search was bounded, so a better placement may exist."
    memory = plan["memory"]
    devices = "".join(f", {bytes_text(size)} on {name}" for name, size in memory["device_bytes"].items())
    bound = bytes_text(memory["lower_bound_bytes"])
    yield f"Memory: an arena of {bytes_text(memory['arena_bytes'])} (lower bound {bound}){devices}."
    if extra := memory.get("extra_macs"):
        share, total = extra / (plan["macs"] - extra), bytes_text(memory.get("ram_bytes", 0))
        yield f"Running in strips takes {share:.1%} more multiply-adds, and {total} of RAM in all."


def _regions(plan: PlanReport, limit: int | None) -> list[str]:
    position = {op["region"]: index for index, op in enumerate(plan["ops"])}
    regions = sorted((*plan["regions"], *plan["host_regions"]), key=lambda region: position.get(region["name"], 0))
    rows = []
    for region in regions:
        kinds = [f"{count} {kind}" for kind, count in Counter(region["ops"]).most_common()]
        details = "".join(f"; {key} {value}" for key, value in region.get("details", {}).items())
        cells = count_text(region["macs"]), time_text(region["latency_us"]), _some(kinds, limit and 6) + details
        rows.append((region["name"], *cells))
    return _section("Regions", ("name", "multiply-adds", "time", "ops"), rows, limit)


def _boundaries(plan: PlanReport, limit: int | None) -> list[str]:
    rows = [
        (
            f"{'into' if each['direction'] == 'in' else 'out of'} {each['region']}",
            bytes_text(each["bytes"]),
            time_text(each["latency_us"]),
            ", ".join(["copied" if each["copied"] else "shared", *each["conversions"]]),
            f"{each['type']} {shortened(each['name'])}",
        )
        for each in plan["boundaries"]
    ]
    title = f"Boundaries: {bytes_text(sum(each['bytes'] for each in plan['boundaries']))} in all"
    return _section(title, ("crossing", "size", "time", "how", "tensor"), rows, limit)


def _reasons(plan: PlanReport, limit: int | None) -> list[str]:
    groups = _grouped(plan["declined"]) if limit else [[entry] for entry in plan["declined"]]
    lines = []
    for group in groups[:limit]:
        first, lost = group[0], sum(entry["cost_us"] for entry in group)
        lines.append(f"  Not on {first['backend']} ({first['category']}): {_members(group)}")
        cause = f"For {_name(first)}, " * (len({entry["reason"] for entry in group}) > 1) + first["reason"]
        sentences = [cause, f"That costs {time_text(lost)}" if lost else "", _remedy(first)]
        text = " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences if sentence)
        lines += textwrap.wrap(text, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return ["Ops that are not on a preferred backend", *lines, *_rest(len(groups), limit)] if groups else []


def _cause(group: Sequence[DeclinedOp]) -> str:
    others = f", and likewise {len(group) - 1} more" if len(group) > 1 else ""
    return f"{_name(group[0])}{others}: {group[0]['reason']}"


def _remedy(entry: DeclinedOp) -> str:
    return entry["remedy"] and f"To change it, {entry['remedy']}"


def _grouped(declined: Iterable[DeclinedOp]) -> list[list[DeclinedOp]]:
    """Ops with one cause, the costliest first. Those that were not worth moving differ only in their figures."""
    groups: dict[tuple[str, ...], list[DeclinedOp]] = {}
    for entry in declined:
        cause = "" if entry["category"] == _PASSED_OVER else entry["reason"]
        groups.setdefault((entry["backend"], entry["category"], cause), []).append(entry)
    return sorted(groups.values(), key=lambda group: (-sum(entry["cost_us"] for entry in group), -len(group)))


def _members(group: Sequence[DeclinedOp]) -> str:
    return _some(list(dict.fromkeys(map(_name, group))), 3)


def _name(entry: DeclinedOp) -> str:
    return f"{entry['op']} '{shortened(entry['name'])}'" if entry["name"] else entry["op"]


def _shares(plan: PlanReport) -> str:
    return ", ".join(f"{row['cost_share']:.0%} on {row['backend']}" for row in plan["coverage"] if row["ops"])


def _cost(cost: Predicted) -> str:
    return f"{time_text(cost['latency_us'])} and {energy_text(cost['energy_uj'])}"


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _some(items: Sequence[str], limit: int | None) -> str:
    shown = items[:limit]
    return ", ".join(shown) + (f" and {len(items) - len(shown)} more" if len(shown) < len(items) else "")


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None) -> list[str]:
    return [title, *table([header, *rows[:limit]]), *_rest(len(rows), limit)] if rows else []


def _rest(count: int, limit: int | None) -> list[str]:
    return [f"  and {count - limit} more, which --all lists"] if limit and count > limit else []


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
