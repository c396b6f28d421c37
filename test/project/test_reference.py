from pathlib import Path

from intarsia.tools.reference import pages

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_pages_are_current():
    stale = [name for name, contents in pages().items() if (DOCS / name).read_text("utf-8") != contents]
    assert not stale, "Run: python -m intarsia.tools.reference docs"
