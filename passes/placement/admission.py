"""Asks each backend about each unit, under the user's rules."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, new_block, ops, tensor
from intarsia.passes.backend import PORTABLE, Backend, Reason
from intarsia.passes.placement.rules import Deny, Pin, matches
from intarsia.passes.placement.tags import REFUSED
from intarsia.passes.placement.units import Unit, is_control
from intarsia.support.errors import OptionError

_SHARED_SUMS = Reason("quantization", "its 32-bit sums are shared with another layer, so they stay on the host")


@dataclass
class BackendVerdict:
    """Records which backends admit one unit, and why the others decline it."""

    admitting: list[str] = field(default_factory=list)
    """The backends that admit the unit, in order of preference."""
    reasons: dict[str, tuple[Op | None, Reason]] = field(default_factory=dict)
    """Maps each declining backend to the op that it objects to, if any, and its reason."""
    rewrites: dict[str, list[Op]] = field(default_factory=dict)
    """Maps a backend to the ops that it must rewrite before it can run them."""
    native: str = PORTABLE
    """The first host backend that admits the unit, ignoring pins."""

    def refuse(self, backend: str, reason: Reason, culprit: Op | None = None) -> None:
        self.admitting = [name for name in self.admitting if name != backend]
        self.reasons.setdefault(backend, (culprit, reason))


def label(op: Op) -> str:
    return f"{op.kind} '{op.source}'" if op.source else f"an unnamed {op.kind}"


@dataclass(frozen=True)
class Admission:
    backends: Sequence[Backend]
    """The backends in order of preference. The portable one comes last."""
    pins: Sequence[Pin] = ()
    denials: Sequence[Deny] = ()

    def verdict(self, unit: Unit, unfit: Mapping[str, Reason]) -> BackendVerdict:
        """Asks every backend about a unit. `unfit` names the backends that have too little memory for it."""
        verdict = BackendVerdict()
        if is_control(unit.root):
            return verdict
        for backend in self.backends:
            verdict.admitting.append(backend.name)
            if backend.name != PORTABLE:
                self._ask(backend, unit, verdict)
        verdict.native = next(b.name for b in self.backends if not b.is_device and b.name in verdict.admitting)
        for name, reason in unfit.items():
            verdict.refuse(name, reason)
        for op in (op for op in unit.ops if isinstance(op, nn.Custom) and nn.needs_a_backend(op)):
            for backend in (backend for backend in self.backends if not backend.is_device):
                verdict.refuse(backend.name, Reason("unsupported", f"{op.operator} has no C kernel"), op)
            if not verdict.admitting:
                raise OptionError(
                    f"No backend in use takes {op.operator}, in node '{op.source}'. Add one that does, or give the "
                    "operator a decomposition or a C kernel."
                )
        if (pin := self.pin_of(unit)) and pin.backend in verdict.admitting:
            reason = Reason("denied", f"'{pin.pattern}' is pinned to {pin.backend}", "remove the pin")
            for name in verdict.admitting:
                if name != pin.backend:
                    verdict.refuse(name, reason)
        return verdict

    def native(self, op: Op) -> str:
        """Returns the first host backend that admits an op without rewriting it."""
        hosts = (backend for backend in self.backends if not backend.is_device)
        return next((b.name for b in hosts if not (self._forbidden(b, op) or _declined(b, op))), PORTABLE)

    def pin_of(self, unit: Unit) -> Pin | None:
        return next((pin for pin in reversed(self.pins) if any(matches(pin.pattern, op) for op in unit.ops)), None)

    def check_pins(self, verdicts: Iterable[tuple[Unit, BackendVerdict]]) -> None:
        """Raises if none of a pin's ops can follow it, and warns if only some can."""
        placed = [(unit, verdict) for unit, verdict in verdicts if not is_control(unit.root)] if self.pins else []
        for pin in self.pins:
            fitting = [(unit, v) for unit, v in placed if any(matches(pin.pattern, op) for op in unit.ops)]
            governed = [(unit, verdict) for unit, verdict in fitting if self.pin_of(unit) is pin]
            if refused := [(unit, v.reasons[pin.backend]) for unit, v in governed if pin.backend in v.reasons]:
                unit, (culprit, reason) = refused[0]
                cause = f"{label(culprit or unit.root)} cannot go to {pin.backend}, where '{pin.pattern}' is pinned"
                if len(refused) == len(governed):
                    raise OptionError(f"The {cause}: {reason.text}. Remove the pin, or choose another backend.")
                logging.getLogger("intarsia").warning(
                    f"The {cause}: {reason.text}. {len(refused)} in all go elsewhere."
                )

    def _ask(self, backend: Backend, unit: Unit, verdict: BackendVerdict) -> None:
        for op in unit.ops:
            if reason := self._forbidden(backend, op):
                return verdict.refuse(backend.name, reason, op)
            if reason := _declined(backend, op):
                if not _is_rewritable(backend, op):
                    return verdict.refuse(backend.name, reason, op)
                verdict.rewrites.setdefault(backend.name, []).append(op)
        return verdict.refuse(backend.name, _SHARED_SUMS) if backend.is_device and unit.shares_sums else None

    def _forbidden(self, backend: Backend, op: Op) -> Reason | None:
        for rule in self.denials:
            if rule.backend == backend.name and matches(rule.pattern, op):
                return Reason("denied", f"it is denied by {rule.origin}", "remove that rule")
        for name, category, text, remedy in REFUSED.get(op) or ():
            if name == backend.name:
                return Reason(category, text, remedy)
        return None


def _declined(backend: Backend, op: Op) -> Reason | None:
    assert isinstance(op, nn.NnOp)
    if violation := backend.contract.violation(op):
        return Reason("quantization", violation)
    return backend.decline(op)


def _is_rewritable(backend: Backend, op: Op) -> bool:
    """Tries the backend's rewrite on a copy of the op, and checks that the backend admits every resulting op."""
    if type(backend).rewrite is Backend.rewrite or len(op.results) != 1:
        return False
    block = new_block(map(tensor, op.operands))
    stand_ins: dict[Value, Value] = dict(zip(op.operands, block.args))
    for operand in op.operands:
        if isinstance(operand.owner, nn.Constant):
            (stand_ins[operand],) = nn.Builder(block).insert(operand.owner.clone())
    block.add_op(twin := op.clone(stand_ins))
    assert isinstance(twin, nn.NnOp)
    if backend.rewrite(twin, nn.Builder.before(twin)) is None:
        return False
    return not any(_declined(backend, made) for made in ops(block)[:-1] if not isinstance(made, nn.Constant))
