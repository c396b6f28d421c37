"""Implements the plan phase, which orders the steps, adds transfers and waits, and gives every buffer an offset."""

from __future__ import annotations

from intarsia.passes.base import Pass
from intarsia.passes.plan.assign_memory import AssignMemory
from intarsia.passes.plan.keep_caches import KeepCaches
from intarsia.passes.plan.keep_tensors import KeepTensors
from intarsia.passes.plan.order_for_memory import OrderForMemory
from intarsia.passes.plan.overlap_devices import OverlapDevices
from intarsia.support.format import ALIGNMENT


def plan_passes(alignment: int = ALIGNMENT, io_in_arena: bool = False) -> list[Pass]:
    return [KeepCaches(), OrderForMemory(), OverlapDevices(), KeepTensors(), AssignMemory(alignment, io_in_arena)]
