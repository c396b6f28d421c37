"""Loads what other packages add to Intarsia through their entry points."""

from dataclasses import dataclass
from importlib import metadata
from typing import Any

from intarsia.support.errors import Error, OptionError


@dataclass(frozen=True)
class Plugins:
    """The entry points of one group, such as `intarsia.passes`."""

    group: str
    label: str
    """What a message calls one of them, with `{}` for its name."""
    error: type[Error] = OptionError

    def names(self) -> set[str]:
        return metadata.entry_points(group=self.group).names

    def load(self, name: str) -> Any | None:
        """Imports the object that has this name, or returns None if no installed package has one."""
        if not (entries := metadata.entry_points(group=self.group, name=name)):
            return None
        try:
            return entries[name].load()
        except Exception as error:  # Importing runs another package's code, which can raise anything.
            advice = "Reinstall the package that has it."
            raise self.error(f"Cannot load {self.label.format(name)}: {error}. {advice}") from error
