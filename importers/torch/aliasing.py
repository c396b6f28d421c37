"""Gives in-place ops their meaning: a write to a tensor shows in all its views, and a write to a view in its base."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.importers.common import indexing
from intarsia.importers.guarding import fit
from intarsia.importers.rules import shape_of


@dataclass
class AliasedStorage:
    value: Value
    is_state: bool = False

    def read(self) -> Value:
        return self.value

    def write(self, b: nn.Builder, value: Value) -> None:
        self.value = value


@dataclass
class AliasView:
    base: AliasedStorage | AliasView
    look: Callable[[Value], Value]
    """Builds the view of any tensor that is shaped like the base."""
    seen: Value
    """The base's contents at the time that `value` was built."""
    value: Value

    @property
    def is_state(self) -> bool:
        return self.base.is_state

    def read(self) -> Value:
        if (current := self.base.read()) is not self.seen:
            self.seen, self.value = current, self.look(current)
        return self.value

    def write(self, b: nn.Builder, value: Value) -> None:
        whole, part = self.base.read(), self.read()
        is_reshaped = part is whole or (isinstance(part.owner, nn.Reshape) and part.owner.x is whole)
        self.base.write(b, b.reshape(value, shape_of(whole)) if is_reshaped else written(b, whole, self.look, value))
        if not self.is_state:  # A state's view is read in place, so that the write need not copy it.
            self.seen, self.value = self.base.read(), value


Place = AliasedStorage | AliasView


def written(b: nn.Builder, whole: Value, look: Callable[[Value], Value], part: Value) -> Value:
    """Returns `whole` with `part` in place of `look(whole)`. It finds where to scatter by viewing the offsets."""
    offsets = look(b.reshape(b.iota(tensor(whole).size), shape_of(whole)))
    rows, offsets, part = (indexing.flatten(b, operand) for operand in (whole, offsets, part))
    return b.reshape(b.emit(nn.Scatter(rows, offsets, fit(b, part, shape_of(offsets)))), shape_of(whole))
