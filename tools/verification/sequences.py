"""Builds sequences of runs, so that the state which each run leaves is checked by the runs after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from intarsia.tools.verification.comparison import Reference


def sequence(by_entry: Mapping[str, Sequence[Reference]]) -> list[tuple[str, Reference]]:
    """Goes three times through the entries, with their smallest inputs, their largest and their smallest again.

    It leaves out a run that the model itself fails at that point, as when its context is full.
    """
    runs: list[tuple[str, Reference]] = []
    for choose in (min, max, min):
        for entry, references in by_entry.items():
            chosen = choose(references, key=lambda each: sum(array.size for array in each.inputs.values()))
            if (run := replace(chosen, previous=runs[-1][1] if runs else None)).is_valid:
                runs.append((entry, run))
    return runs
