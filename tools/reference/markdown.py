"""Formats Markdown for the generated pages."""

from collections.abc import Iterable, Sequence


def code(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
