"""Implements `intarsia inspect --html`, which writes a report as one page that needs no network."""

from __future__ import annotations

import json
from importlib.resources import files
from string import Template

from intarsia.tools.reports.measured import Measured
from intarsia.tools.reports.report_format import Report

_SCRIPTS = ("elements.js", "graph.js", "details.js", "tables.js", "memory.js", "main.js")


def page(title: str, report: Report, measured: Measured | None = None) -> str:
    """Returns the page. Names from the model enter it only as JSON, which its scripts turn only into text nodes."""
    data = json.dumps({"title": title, "report": report, "measured": measured}, separators=(",", ":"))
    return Template(_read("page.html")).substitute(
        style=_read("page.css"), script="\n".join(map(_read, _SCRIPTS)), data=data.replace("<", "\\u003c")
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")
