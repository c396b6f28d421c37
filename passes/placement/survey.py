"""Turns one block of IR into a placement problem."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.passes.backend import PORTABLE, Backend, Reason
from intarsia.passes.placement import caches, tags
from intarsia.passes.placement.admission import Admission, BackendVerdict
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.problem import HOST, Cost, Flow, Place, PlacementNode, Problem, total
from intarsia.passes.placement.units import Unit, is_control
from intarsia.passes.placement.workload import is_fused, workloads
from intarsia.support.units import bytes_text


@dataclass
class Survey:
    """Holds a block's units, with their verdicts and prices. Unit n is node n of the problem.

    A unit that is placed on the host runs on the first host backend that admits it.
    """

    units: Sequence[Unit]
    verdicts: Sequence[BackendVerdict]
    prices: Mapping[str, Prices]
    """The prices of each backend, in order of preference."""
    control: Mapping[Op, Cost]
    """The cost of the bodies of each `if` and `loop`."""

    def __post_init__(self) -> None:
        self.devices = [name for name, prices in self.prices.items() if prices.backend.is_device]
        self.place_of = dict.fromkeys(self.prices, HOST) | {name: at for at, name in enumerate(self.devices, 1)}
        self.work = workloads(op for unit in self.units for op in unit.ops if not is_control(op))

    @staticmethod
    def of(units: Sequence[Unit], admission: Admission, prices: Sequence[Prices], control: Mapping[Op, Cost]) -> Survey:
        limited = [each for each in prices if each.backend.is_device and each.device.memory is not None]
        verdicts = [admission.verdict(unit, _unfit(unit, limited)) for unit in units]
        estimated = {}
        for each in prices:
            plain = (unit for unit, verdict in zip(units, verdicts) if _may_run(each.backend, verdict))
            estimated[each.backend.name] = each.estimating([op for unit in plain for op in unit.ops])
        return Survey(units, verdicts, estimated, control)

    def backend_of(self, node: int, place: int) -> str | None:
        """Returns the backend that would run a node on a place, or None for control flow."""
        return next((name for name in self.verdicts[node].admitting if self.place_of[name] == place), None)

    @property
    def native_prices(self) -> Prices:
        return next(prices for prices in self.prices.values() if not prices.backend.is_device)

    def compute(self, op: Op, backend: str) -> Cost:
        return self.prices[backend].compute(op, self.work[op])

    def unit_cost(self, unit: Unit, backend: str) -> Cost:
        return total(self.compute(op, backend) for op in unit.ops)

    def host_cost(self, node: int) -> Cost:
        """Returns what a unit would cost with no device, even if it is pinned to one."""
        unit, verdict = self.units[node], self.verdicts[node]
        if is_control(unit.root):
            return Cost()
        return self.unit_cost(unit, verdict.native)

    def problem(self, taken: Mapping[str, int], has_fallbacks: bool) -> Problem:
        """Builds the problem. `taken` holds the bytes of each device that other blocks' weights already fill."""
        producers: dict[Value, int] = {made: at for at, unit in enumerate(self.units) for made in unit.root.results}
        outputs = dict.fromkeys(value for unit in self.units for value in unit.outputs)
        values = dict.fromkeys(value for unit in self.units for value in unit.reads) | outputs
        numbers = {value: number for number, value in enumerate(values)}
        return Problem(
            [Place(), *(_place(self.prices[name], taken.get(name, 0), has_fallbacks) for name in self.devices)],
            [self._node(unit, verdict, numbers) for unit, verdict in zip(self.units, self.verdicts)],
            [Flow(producers.get(v), self._crossing(v), v in outputs, self._staying(v)) for v in values],
        )

    def _crossing(self, value: Value) -> list[Cost]:
        devices = (self.prices[name] for name in self.devices)
        return [Cost(), *(prices.crossing(caches.moved(prices.backend, value)) for prices in devices)]

    def _staying(self, value: Value) -> dict[int, Cost]:
        """Prices a value for each device that can keep it in its space, where a kept cache does not lie."""
        of, devices = tensor(value), ((self.place_of[name], self.prices[name]) for name in self.devices)
        keeping = ((at, each) for at, each in devices if each.backend.keep_tensors)
        return {at: each.staying(of) for at, each in keeping if caches.moved(each.backend, value) == of}

    def _cache_uploads(self, cache: Value, names: Mapping[int, str]) -> dict[int, Cost]:
        """Returns the cost of reading a cache that another region appended to, which a device then needs whole."""
        keeping = {place: self.prices[name] for place, name in names.items() if self.prices[name].backend.keeps_caches}
        return {place: keeping[place].crossing(tensor(cache)) if place in keeping else Cost() for place in names}

    def _node(self, unit: Unit, verdict: BackendVerdict, numbers: Mapping[Value, int]) -> PlacementNode:
        reads = [numbers[value] for value in unit.reads]
        if is_control(unit.root):
            return PlacementNode({HOST: self.control.get(unit.root, Cost())}, reads)
        names: dict[int, str] = {}
        for name in verdict.admitting:
            names.setdefault(self.place_of[name], name)
        costs = {place: self.unit_cost(unit, name) for place, name in names.items()}
        if not self.devices:
            return PlacementNode(costs, reads)
        fused = {value for op in unit.ops for value in op.operands if is_fused(value, op)}
        unfused = {
            numbers[value]: {place: self.prices[name].unfused(tensor(value)) for place, name in names.items()}
            for value in unit.reads
            if value in fused
        }
        unfused |= {numbers[each]: self._cache_uploads(each, names) for each in unit.reads if caches.appended_by(each)}
        suggested = next((place for place, name in names.items() if name == tags.MEANT_FOR.get(unit.root)), None)
        memory = weight_bytes(unit), _working_bytes(unit)
        return PlacementNode(costs, reads, unfused, *memory, names.get(HOST) == PORTABLE, suggested)


def _may_run(backend: Backend, verdict: BackendVerdict) -> bool:
    """Checks whether a backend takes a unit as it is. Portable kernels get only what the CPU's own leave to them."""
    if backend.name == PORTABLE and verdict.native != PORTABLE:
        return verdict.admitting == [PORTABLE]
    return backend.name in verdict.admitting and backend.name not in verdict.rewrites


def weight_bytes(unit: Unit) -> int:
    constants = {value for op in unit.ops for value in op.operands if isinstance(value.owner, nn.Constant)}
    return sum(tensor(value).max_bytes for value in constants)


def _working_bytes(unit: Unit) -> int:
    return sum(tensor(value).max_bytes for value in (*unit.reads, *unit.root.results))


def _place(prices: Prices, taken: int, has_fallbacks: bool) -> Place:
    device = prices.device
    capacity = math.inf if device.capacity is None else device.capacity - taken * (not device.streams_weights)
    return Place(prices.launch, capacity, not device.streams_weights, device.concurrent, has_fallbacks)


def _unfit(unit: Unit, limited: Sequence[Prices]) -> dict[str, Reason]:
    reasons = {}
    for prices in limited:
        needed = _working_bytes(unit) + weight_bytes(unit) * (not prices.device.streams_weights)
        if needed > (capacity := prices.device.capacity or 0):
            text = f"it needs {bytes_text(needed)}, and the device has room for {bytes_text(capacity)}"
            reasons[prices.backend.name] = Reason("capacity", text, "give it more `memory`, or use a smaller input")
    return reasons
