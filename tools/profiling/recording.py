"""Records the runs of an artifact: in this process, or from the file that `intarsia-run --profile` wrote."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec

from intarsia.runtime.record import RunRecord, read_record
from intarsia.runtime.session import Session
from intarsia.runtime.tensors import Array
from intarsia.support.errors import OptionError
from intarsia.tools.profiling.feeds import run_again
from intarsia.tools.profiling.timing import time_runs
from intarsia.tools.reports.measured import Measured, ops_by_kernel, summarized
from intarsia.tools.reports.report_format import OpReport, Report

VERSION = 1
MAX_FILE_BYTES = 256 << 20
_Span = tuple[str, str, str | None, int, int, int, int]


class _File(msgspec.Struct):
    intarsia_profile: int
    report: dict[str, Any]
    runs: list[tuple[str, int, int, int, int, tuple[_Span, ...]]]


def recorded(session: Session, feed: Mapping[str, Array], seconds: float) -> list[RunRecord]:
    """Runs a session for `seconds`, and returns the record of each run but the first, which warms the caches."""
    records: list[RunRecord | None] = []
    time_runs(lambda: (run_again(session, feed), records.append(session.last_run)), seconds)  # type: ignore[func-returns-value]
    return [record for record in records[1:] if record]


@dataclass(frozen=True)
class Profile:
    report: Report
    """The report of the artifact that ran."""
    records: list[RunRecord]

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Profile:
        try:
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise OptionError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Profile fewer runs.")
            file = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_File)
        except OSError as error:
            raise OptionError(f"Cannot read the profile {path}: {error.strerror}. Check the path.") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise OptionError(f"{path} is not a whole file from `intarsia-run --profile`: {error}.") from None
        if file.intarsia_profile > VERSION:
            raise OptionError(f"{path} was written by a later release. Upgrade Intarsia.")
        if not (records := [record for record in map(read_record, file.runs) if record]) or "ops" not in file.report:
            raise OptionError(f"{path} holds no run of a compiled model. Profile the artifact again.")
        return Profile(cast(Report, file.report), records[1:] or records)

    @property
    def measured(self) -> Measured:
        return summarized(self.records)

    def op_times(self) -> list[tuple[OpReport, float]]:
        """Shares each kernel's time, or else each region's, among its ops in proportion to their predictions."""
        times, found = self.measured, list[tuple[OpReport, float]]()
        plan = next(plan for plan in (self.report, *self.report["other_plans"]) if plan["plan"] == times["plan"])
        for region in (*plan["regions"], *plan["host_regions"]):
            if not (seen := times["regions"].get(region["name"])) or seen["fallback"]:
                continue
            own = [op for op in plan["ops"] if op["region"] == region["name"]]
            shares = dict.fromkeys(map(id, own), 0.0)
            kernels = ops_by_kernel(plan, region)
            timed = zip(kernels, seen["kernels_us"]) if len(kernels) == len(seen["kernels_us"]) else ()
            for ops, time_us in list(timed) or [(own, 1.0)]:
                predicted = sum(op["latency_us"] for op in ops) or 1
                for op in ops:
                    shares[id(op)] += time_us * op["latency_us"] / predicted
            # The ops get the time of a device's region that is left after its launch and its transfers.
            overhead = region["latency_us"] - sum(op["latency_us"] for op in own)
            each_call = seen["time_us"] / seen["calls"]
            scale = max(each_call - overhead, each_call / 20) / (sum(shares.values()) or 1)
            found += [(op, scale * shares[id(op)]) for op in own]
        return found
