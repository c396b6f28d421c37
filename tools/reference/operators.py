"""Lists the operators that each importer takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType

from onnx import defs

from intarsia.importers import tflite
from intarsia.importers.onnx import functions
from intarsia.importers.onnx import table as onnx_table
from intarsia.importers.torch import table as torch_table
from intarsia.tools.reference.markdown import code, table


def page() -> Iterator[str]:
    yield (
        "A model that uses any other operator gets one message that lists them all. [Importing](importing.md) has the\n"
        "forms of these that are refused."
    )
    yield f"## ONNX, up to opset {functions.NEWEST_OPSET}\n\n{_onnx()}"
    yield f"## TFLite\n\n{_tflite()}"
    yield "## PyTorch\n\nA name without a namespace is in `aten`, and stands for its in-place form too."
    yield _table(_by_topic(torch_table.TOPICS))


def _table(rows: Mapping[str, Iterable[str]]) -> str:
    return table(("Topic", "Operators"), ((topic, code(sorted(set(names)))) for topic, names in rows.items()))


def _by_topic(topics: Iterable[ModuleType]) -> dict[str, Iterable[str]]:
    return {(topic.__doc__ or "").partition("\n")[0]: topic.RULES for topic in topics}


def _onnx() -> str:
    opset = functions.NEWEST_OPSET
    standard = {s.name for s in defs.get_all_schemas_with_history() if not s.domain and s.since_version <= opset}
    others = standard - onnx_table.RULES.keys()
    defined = {name for name in others if functions.standard_schema(name, opset)}
    rest = {"By ONNX's own function bodies": defined, "**Not supported**": others - defined}
    return _table(_by_topic(onnx_table.TOPICS) | rest)


def _tflite() -> str:
    rows = defaultdict(list)
    for name in tflite.RULES:
        rows["Builtin" if name.isupper() else "Custom"].append(name)
    return _table(rows)
