from pathlib import Path

from intarsia.importers import operators


def test_the_table_of_operators_is_current():
    written = (Path(__file__).parents[2] / "docs/operators.md").read_text("utf-8")
    assert written == operators.markdown(), "run: python -m intarsia.importers.operators > docs/operators.md"
