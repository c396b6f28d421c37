"""Loads what other packages add to Intarsia through their entry points."""

import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from intarsia.support.errors import Error, OptionError


@dataclass(frozen=True)
class Plugins:
    """The entry points of one group, such as `intarsia.passes`."""

    group: str
    label: str
    """The phrase that messages use for one plugin, with `{}` for its name."""
    error: type[Error] = OptionError

    def names(self) -> set[str]:
        return _entries(self.group, _search_path()).names

    def load(self, name: str) -> Any | None:
        """Imports the object that has this name, or returns None if no installed package has one."""
        if not (entries := _entries(self.group, _search_path()).select(name=name)):
            return None
        try:
            return entries[name].load()
        except Exception as error:  # Importing runs another package's code, which can raise anything.
            advice = "Reinstall the package that has it."
            raise self.error(f"Cannot load {self.label.format(name)}: {error}. {advice}") from error


@lru_cache
def _entries(group: str, search_path: object) -> metadata.EntryPoints:
    """Reads a file of every installed package, so it is done again only when the search path has changed."""
    return metadata.entry_points(group=group)


def _search_path() -> tuple[tuple[Path, int], ...]:
    """Returns the folders of `sys.path` and their times, which installing or removing a package changes."""
    folders = (Path(entry).absolute() for entry in sys.path)
    return tuple((folder, folder.stat().st_mtime_ns) for folder in folders if os.access(folder, os.F_OK))
