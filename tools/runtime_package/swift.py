"""Builds the Swift package, for macOS and iOS."""

from string import Template

from intarsia.runtime import sources
from intarsia.tools.runtime_package.library import Library

_FOLDER = sources.ROOT / "swift"


def swift_package(library: Library) -> dict[str, bytes]:
    """Returns the files that make a package of sources into a Swift package."""
    defines = ", ".join(f'.define("{name}", to: "{value}")' for name, value in library.macros.items() if value)
    description = Template((_FOLDER / "Package.swift").read_text("utf-8")).substitute(defines=defines)
    wrapper = {f"swift/{path.name}": path.read_bytes() for path in sorted((_FOLDER / "Intarsia").iterdir())}
    return {"Package.swift": description.encode(), **wrapper}
