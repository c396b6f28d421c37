"""Puts a report into words: the summary and warnings that end a compilation, and the text of `inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from intarsia.passes.quantize import report as quantization
from intarsia.support.names import plural, shortened, some
from intarsia.support.units import bytes_text, count_text, energy_text, time_text
from intarsia.tools.reports import reasons, size_text
from intarsia.tools.reports.measured import Measured, ops_by_kernel
from intarsia.tools.reports.report_format import PlanReport, Predicted, Report

LITTLE = 0.5
"""A requested accelerator is warned of if it gets under this share of the work that preferred ones did not take."""
MOST_PORTABLE = 0.2
"""A model is warned of if more than this share of its time is on portable kernels."""
_NEGLIGIBLE_US = 10
_ROWS = 6
_NATIVE = ("cpu", "portable")


def summary(report: Report) -> str:
    others = (f"{_title(plan)}: {_shares(plan)}." for plan in report["other_plans"])
    has_entries = any(plan.get("entry") != report.get("entry") for plan in report["other_plans"])
    title = [f"{_title(report)}:"] if has_entries else []
    return "\n".join(
        [*_quantization(report), *title, *_coverage(report), *_prediction(report), *others, *size_text.lines(report)]
    )


def warnings(report: Report) -> Iterator[str]:
    yield from _idle_accelerators(report)
    yield from _slow_kernels(report)


def _slow_kernels(report: Report) -> Iterator[str]:
    """Warns if ops that the cpu backend declined take much of the time."""
    times = {row["backend"]: row["latency_us"] for row in report["coverage"]}
    slow, total = times.get("portable", 0), sum(times.values())
    declined = [entry for entry in report["declined"] if (entry["backend"], entry["placed_on"]) == _NATIVE]
    if declined and slow > max(MOST_PORTABLE * total, _NEGLIGIBLE_US):
        declined.sort(key=lambda entry: -entry["cost_us"])
        yield (
            f"{slow / total:.0%} of the predicted time is on portable kernels, which are plain loops. "
            f"Chiefly {reasons.cause(reasons.grouped(declined)[0])}. `intarsia inspect` gives each reason."
        )


def _idle_accelerators(report: Report) -> Iterator[str]:
    """Warns of each accelerator that got little work, unless one that the user preferred to it got that work."""
    left, shares_by_design = 1.0, "splits" in report or "period_us" in report
    for row in () if shares_by_design else report["coverage"]:
        if row["backend"] not in _NATIVE and left >= LITTLE and row["cost_share"] < LITTLE * left:
            groups = reasons.grouped(entry for entry in report["declined"] if entry["backend"] == row["backend"])
            cause = f" Chiefly {reasons.cause(groups[0])}." if groups else ""
            got = f"{row['backend']} got {row['cost_share']:.0%} of the work, in {plural(row['regions'], 'region')}"
            is_preset = report["system"] == "host" and groups and groups[0][0]["category"] == reasons.PASSED_OVER
            advice = ", and `intarsia measure` replaces the preset's figures with this machine's" if is_preset else ""
            yield f"{got}.{cause} `intarsia inspect` gives each reason{advice}."
        left -= row["cost_share"] if row["backend"] not in _NATIVE else 0


def explanation(report: Report, in_full: bool = False, measured: Measured | None = None) -> str:
    features = f" ({', '.join(report['cpu_features'])})" if report["cpu_features"] else ""
    sections = [[f"Compiled for {report['target']}{features}, with {bytes_text(report['weight_bytes'])} of weights."]]
    sections += [size_text.lines(report), _quantization(report)]
    for plan in (report, *report["other_plans"]):
        limit = None if in_full else _ROWS
        times = measured if measured and measured["plan"] == plan["plan"] else None
        sections += [_heading(plan), [*_coverage(plan), *_prediction(plan), *_measurement(times)], reasons.advice(plan)]
        sections += [reasons.reasons(plan, in_full), _regions(plan, limit, times), _kernels(plan, limit, times)]
        sections.append(_boundaries(plan, limit))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _quantization(report: Report) -> list[str]:
    return [line for each in report.get("quantization", ()) for line in quantization.summary(each)]


def _title(plan: PlanReport) -> str:
    if "entry" not in plan:
        return f"Plan {plan['plan']}"
    return f"Entry {plan['entry']}" + (f", plan {plan['plan']}" if plan["plan"] != plan["entry"] else "")


def _heading(plan: PlanReport) -> list[str]:
    without = f", without {' and '.join(plan['without'])}" if plan["without"] else ""
    aim = f"by {plan['partitioner']}" + f" for {plan['objective']}" * (plan["partitioner"] in ("cost", "greedy"))
    rows = [("input", *item) for item in plan["inputs"].items()] + [("output", *i) for i in plan["outputs"].items()]
    return [f"{_title(plan)}: {count_text(plan['macs'])} multiply-adds, placed {aim}{without}", *table(rows)]


def _coverage(plan: PlanReport) -> list[str]:
    rows = [
        (
            row["backend"],
            str(row["regions"]),
            f"{row['ops']} ({row['op_share']:.0%})",
            f"{row['cost_share']:.0%}",
            _time(plan, row["latency_us"]),
        )
        for row in plan["coverage"]
        if row["ops"] or row["backend"] != "portable"
    ]
    return table([("backend", "regions", "ops", "work", "time" * bool(plan["predicted"])), *rows])


def _prediction(plan: PlanReport) -> Iterator[str]:
    if (cost := plan["predicted"]) and (host := plan["host_alone"]):
        alone = "" if host == cost else f"; the CPU alone, {_cost(host)}"
        yield f"Modelled on the system '{plan['system']}': {_cost(cost)}{alone}."
    else:
        yield "No time is predicted, since nothing describes this target. Give --cpu a common core, or give --system."
    if splits := plan.get("splits"):
        yield f"Two processors share layers in {plural(splits, 'place')}, unless you give --no-split-layers."
    if period := plan.get("period_us"):
        yield f"A stream of runs gives a result every {time_text(period)}."
    if plan["search_bounded"]:
        yield "The search was bounded, so a better placement may exist."
    memory = plan["memory"]
    devices = "".join(f", {bytes_text(size)} on {name}" for name, size in memory["device_bytes"].items())
    bound = bytes_text(memory["lower_bound_bytes"])
    yield f"Memory: an arena of {bytes_text(memory['arena_bytes'])} (lower bound {bound}){devices}."
    if "npu" in memory["device_bytes"] and "ram_bytes" in memory:
        yield f"The NPU has no memory of its own, so the board needs {bytes_text(memory['ram_bytes'])} of RAM in all."
    if extra := memory.get("extra_macs"):
        share, total = extra / (plan["macs"] - extra), bytes_text(memory.get("ram_bytes", 0))
        yield f"Running in strips takes {share:.1%} more multiply-adds, and {total} of RAM in all."


def _measurement(times: Measured | None) -> list[str]:
    return (
        [f"Measured on the device: {time_text(times['time_us'])}, the median of {times['runs']} runs."] if times else []
    )


def _regions(plan: PlanReport, limit: int | None, times: Measured | None) -> list[str]:
    position = {op["region"]: index for index, op in enumerate(plan["ops"])}
    regions = sorted((*plan["regions"], *plan["host_regions"]), key=lambda region: position.get(region["name"], 0))
    rows = []
    for region in regions:
        kinds = [f"{count} {kind}" for kind, count in Counter(region["ops"]).most_common()]
        details = "" if limit else "".join(f"; {key} {value}" for key, value in region.get("details", {}).items())
        predicted, seen = region["latency_us"] * region.get("trips", 1), times and times["regions"].get(region["name"])
        figures = count_text(region["macs"]), _time(plan, predicted), time_text(seen["time_us"]) if seen else ""
        cells = region["name"], *figures, some(kinds, limit and 6) + details
        rows.append((seen["time_us"] if seen else predicted, cells))
    header = "name", "multiply-adds", "time" * bool(plan["predicted"]), "measured" * bool(times), "ops"
    return _section("Regions", header, rows, limit)


def _kernels(plan: PlanReport, limit: int | None, times: Measured | None) -> list[str]:
    rows = []
    for region in (*plan["regions"], *plan["host_regions"]):
        if times and (seen := times["regions"].get(region["name"])):
            for kernel, ops, time_us in zip(region.get("kernels", ()), ops_by_kernel(plan, region), seen["kernels_us"]):
                predicted = sum(op["latency_us"] for op in ops) * region.get("trips", 1)
                cells = kernel["kind"], _time(plan, predicted), time_text(time_us), shortened(kernel["name"])
                rows.append((time_us, cells))
    return _section("Kernels", ("kind", "time" * bool(plan["predicted"]), "measured", "first layer"), rows, limit)


def _boundaries(plan: PlanReport, limit: int | None) -> list[str]:
    rows = []
    for each in plan["boundaries"]:
        crossing = f"{'into' if each['direction'] == 'in' else 'out of'} {each['region']}"
        way = "resident" if each.get("resident") else "copied" if each["copied"] else "shared"
        how = ", ".join([way, *each["conversions"]])
        figures = bytes_text(each["bytes"]), _time(plan, each["latency_us"])
        rows.append((each["latency_us"], (crossing, *figures, how, f"{each['type']} {shortened(each['name'])}")))
    title = f"Boundaries: {bytes_text(sum(each['bytes'] for each in plan['boundaries']))} in all"
    return _section(title, ("crossing", "size", "time" * bool(plan["predicted"]), "how", "tensor"), rows, limit)


def _time(plan: PlanReport, microseconds: float) -> str:
    return time_text(microseconds) if plan["predicted"] else ""


def _shares(plan: PlanReport) -> str:
    shares = [f"{row['cost_share']:.0%} on {row['backend']}" for row in plan["coverage"] if row["ops"]]
    return ", ".join([_cost(plan["predicted"]), *shares] if plan["predicted"] else shares)


def _cost(cost: Predicted) -> str:
    return f"{time_text(cost['latency_us'])} and {energy_text(cost['energy_uj'])}"


def _section(
    title: str, header: Sequence[str], rows: Sequence[tuple[float, Sequence[str]]], limit: int | None
) -> list[str]:
    """Formats a titled table of the `limit` slowest rows, in their original order. Each row comes with its time."""
    shown = sorted(sorted(range(len(rows)), key=lambda index: -rows[index][0])[:limit])
    rest = [f"  and {len(rows) - len(shown)} more, which --all lists"] * (len(shown) < len(rows))
    return [title, *table([header, *(rows[index][1] for index in shown)]), *rest] if rows else []


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns the columns, and leaves out any that is empty."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [("  " + "  ".join(c.ljust(width) for c, width in zip(row, widths) if width)).rstrip() for row in rows]
