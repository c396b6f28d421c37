"""Reads a .pt2 file: a zip of a JSON graph and raw weights. Nothing in it is run, and the weights are mapped."""

from __future__ import annotations

import io
import json
import math
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.dialects import types
from intarsia.dialects.types import F32, U8, U16, U32, Array, DType, Ints
from intarsia.importers.refusals import MALFORMED, Unsupported, check_limits
from intarsia.importers.torch import subclasses
from intarsia.support.errors import ModelError

SCHEMA = 8
BFLOAT16 = 13
_COMPLEX: Mapping[int, DType] = {9: types.F16, 10: F32, 11: types.F64}
_DTYPES: Mapping[int, DType] = {
    **dict(enumerate((U8, types.I8, types.I16, types.I32, types.I64, types.F16, F32, types.F64), 1)),
    **_COMPLEX,
    12: types.BOOL,
    BFLOAT16: F32,
    28: U16,
    34: U32,
    35: types.U64,
}
_AGAIN = "Export it again with torch.export.save, from PyTorch 2.9 or later."


def dtype_of(code: int) -> DType:
    """Gives the element type that a code of the schema stands for, or the type of a complex number's parts."""
    if code not in _DTYPES:
        raise Unsupported("it needs 8-bit floats")
    return _DTYPES[code]


@dataclass(frozen=True)
class Meta:
    """A tensor's metadata, as export recorded it. Its sizes and strides are those of the example inputs."""

    code: int
    sizes: tuple[int | str | None, ...]
    """A size that varies is its symbol, or None if it is an expression."""
    example: Ints
    strides: Ints
    offset: int

    @property
    def dtype(self) -> DType:
        return dtype_of(self.code)

    @property
    def is_complex(self) -> bool:
        return self.code in _COMPLEX

    @property
    def as_real(self) -> Meta:
        """Describes the tensor as `nn` holds it: a complex one has a last axis for its two parts."""
        if not self.is_complex:
            return self
        strides = (*(2 * stride for stride in self.strides), 1)
        return Meta(self.code, (*self.sizes, 2), (*self.example, 2), strides, 2 * self.offset)

    @property
    def memory_order(self) -> list[int]:
        return sorted(range(len(self.strides)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        return self._is_packed(self.memory_order)

    @property
    def is_contiguous(self) -> bool:
        return self._is_packed(range(len(self.strides)))

    def _is_packed(self, order: Iterable[int]) -> bool:
        axes = [axis for axis in order if self.example[axis] != 1]
        sizes = [self.example[axis] for axis in axes]
        return all(self.strides[axis] == math.prod(sizes[index:]) for index, axis in enumerate(axes, 1))


@dataclass(frozen=True)
class Name:
    """The name of a tensor, or of a computed number."""

    text: str
    is_number: bool = False


@dataclass(frozen=True)
class SavedCall:
    name: str
    operator: str
    overload: str
    arguments: tuple[tuple[str, Any], ...]
    """Each is a `Name`, a `SavedGraph`, a literal or a tuple of them. Trailing defaults are left out."""
    results: tuple[Name | None, ...]
    module: str
    line: str


@dataclass(frozen=True)
class SavedGraph:
    inputs: tuple[Any, ...]
    calls: tuple[SavedCall, ...]
    outputs: tuple[Any, ...]
    tensors: Mapping[str, Meta]

    def walk(self) -> Iterator[SavedCall]:
        for call in self.calls:
            yield call
            for _, argument in call.arguments:
                if isinstance(argument, SavedGraph):
                    yield from argument.walk()


@dataclass(frozen=True)
class SavedProgram:
    body: SavedGraph
    weights: Mapping[str, Array]
    """The weights, keyed by the name of the body's input."""
    updates: Mapping[str, Any]
    """The next value of each weight that a functional graph changes."""
    outputs: Mapping[str, Any]
    ranges: Mapping[str, tuple[int | None, int | None]]
    guards: tuple[str, ...]
    """The conditions on the inputs, as Python text."""
    paths: Mapping[str, str]
    """Each weight's path in the module, such as `layers.0.cache`."""


def read(source: Path | bytes) -> SavedProgram:
    label = source if isinstance(source, Path) else "The exported program"
    try:
        data = np.asarray(np.memmap(source, U8, "r")) if isinstance(source, Path) else np.frombuffer(source, U8)
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as zipped:
            return _program(_Archive(zipped, data))
    except Unsupported as error:
        raise ModelError(f"{label} cannot be read: {error}. {_AGAIN}") from None
    except (*MALFORMED, OSError, EOFError, RuntimeError, zipfile.BadZipFile, struct.error) as error:
        raise ModelError(f"{label} is damaged, cut short or not a .pt2 file ({error}). {_AGAIN}") from None


class _Archive:
    def __init__(self, zipped: zipfile.ZipFile, data: Array) -> None:
        self._zipped, self._data = zipped, data
        self.entries = {info.filename.partition("/")[2]: info for info in zipped.infolist()}

    def json(self, name: str) -> Any:
        return json.loads(self._zipped.read(self.entries[name]))

    def raw(self, name: str) -> Array:
        info = self.entries[name]
        if info.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(self._zipped.read(info), U8)
        start = info.header_offset + 30 + sum(struct.unpack_from("<HH", self._data.data, info.header_offset + 26))
        return self._data[start : start + info.file_size]


def _program(archive: _Archive) -> SavedProgram:
    models = [match[1] for name in archive.entries if (match := re.fullmatch(r"models/([^/]+)\.json", name))]
    if len(models) != 1 or f"data/weights/{models[0]}_weights_config.json" not in archive.entries:
        raise Unsupported("it is cut short, or does not hold one exported graph with raw weights")
    (model,) = models
    root = archive.json(f"models/{model}.json")
    if (major := root["schema_version"]["major"]) != SCHEMA:
        raise Unsupported(f"its schema is version {major}, and Intarsia knows version {SCHEMA}")
    module = root["graph_module"]
    stored = {
        name: (f"data/{folder}/{entry['path_name']}", entry)
        for folder in ("weights", "constants")
        for name, entry in archive.json(f"data/{folder}/{model}_{folder}_config.json")["config"].items()
    }
    holders = {}
    for kind, spec in map(_choice, module["signature"]["input_specs"]):
        if kind in ("parameter", "buffer", "tensor_constant"):
            holders[spec[f"{kind}_name"]] = spec["arg"]["name"]
        elif kind not in ("user_input", "constant_input"):
            raise Unsupported(f"it has an input that is a {kind.replace('_', ' ')}")
    results = list(map(_choice, module["signature"]["output_specs"]))
    weights = {holder: _weight(archive, *stored[name]) for name, holder in holders.items()}
    return SavedProgram(
        *_with_inner_tensors(_body(module["graph"], 0), weights),
        {
            holders[spec[kind.replace("mutation", "name")]]: Name(spec["arg"]["name"])
            for kind, spec in results
            if kind in ("buffer_mutation", "parameter_mutation")
        },
        _outputs(module, [_argument(spec["arg"], 0) for kind, spec in results if kind == "user_output"]),
        {name: (limits["min_val"], limits["max_val"]) for name, limits in root["range_constraints"].items()},
        tuple(map(str, root.get("guards_code", ()))),
        {holder: name for name, holder in holders.items()},
    )


def _with_inner_tensors(body: SavedGraph, given: subclasses.Parts) -> tuple[SavedGraph, dict[str, Array]]:
    """Makes a weight of each plain tensor that the graph takes out of a tensor subclass."""
    found, calls = dict(given), []
    for call in body.calls:
        arguments = [argument for _, argument in call.arguments]
        holder = found.get(arguments[0].text) if arguments and isinstance(arguments[0], Name) else None
        if call.operator == "export.access_subclass_inner_tensor" and isinstance(holder, dict) and call.results[0]:
            found[call.results[0].text] = holder[arguments[1]]
        elif any(isinstance(item, Name) and isinstance(found.get(item.text), dict) for item in arguments):
            raise Unsupported(f"{call.operator} is given a tensor subclass, whose own code is never run")
        else:
            calls.append(call)
    weights = {name: part for name, part in found.items() if not isinstance(part, dict)}
    others = (item for item in body.inputs if not (isinstance(item, Name) and item.text in found))
    return replace(body, inputs=(*map(Name, weights), *others), calls=tuple(calls)), weights


def _weight(archive: _Archive, path: str, entry: Any) -> Array | subclasses.Parts:
    if entry["use_pickle"]:
        return subclasses.parts_of(archive.raw(path))
    meta = _meta(entry["tensor_meta"]).as_real
    dtype = U16 if meta.code == BFLOAT16 else meta.dtype
    if 0 in meta.example:
        return np.zeros(meta.example, meta.dtype)
    strides = [stride * dtype.itemsize for stride in meta.strides]
    array: Array = np.ndarray(meta.example, dtype, archive.raw(path), meta.offset * dtype.itemsize, strides)
    return np.asarray(array.astype(U32) << 16).view(F32) if meta.code == BFLOAT16 else array


def _outputs(module: Any, results: list[Any]) -> dict[str, Any]:
    """Names each output by the keys that lead to it in what `forward` returns, or else as the graph names it."""

    def leaves(tree: Any, path: tuple[str, ...], has_key: bool) -> Iterator[str]:
        if tree["type"] is None:
            yield ".".join(path) if has_key else ""
        keys = json.loads(tree["context"]) if str(tree["context"]).startswith("[") else []
        is_keyed = len(keys) == len(tree["children_spec"]) and all(isinstance(key, str) for key in keys)
        for index, child in enumerate(tree["children_spec"]):
            yield from leaves(child, (*path, keys[index] if is_keyed else str(index)), has_key or is_keyed)

    tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
    named: dict[str, Any] = {}
    for index, (key, result) in enumerate(zip(leaves(tree, (), False), results, strict=True)):
        if isinstance(result, Name):
            name = key or result.text
            named[f"{name}.{index}" if name in named else name] = result
    return named


def _choice(union: Any) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _body(graph: Any, depth: int) -> SavedGraph:
    check_limits(len(graph["nodes"]), depth)
    inputs, outputs = (tuple(_argument(item, depth) for item in graph[side]) for side in ("inputs", "outputs"))
    tensors = {name: _meta(meta) for name, meta in graph["tensor_values"].items()}
    return SavedGraph(inputs, tuple(_call(node, depth) for node in graph["nodes"]), outputs, tensors)


def _call(node: Any, depth: int) -> SavedCall:
    space, operator, *overload = node["target"].removeprefix("torch.ops.").split(".")
    outputs = (_argument(item, depth) for item in node["outputs"])
    flat = (item for output in outputs for item in (output if isinstance(output, tuple) else (output,)))
    results = tuple(item if isinstance(item, Name) else None for item in flat)
    name = node.get("name") or next((result.text for result in results if result), operator)
    module = node["metadata"].get("nn_module_stack", ",").rpartition(";")[2].split(",")[1:2]
    frames = re.findall(r'File "(.*?)", line (\d+)', node["metadata"].get("stack_trace", ""))
    own = [frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0])] or frames
    arguments = tuple((str(item["name"]), _argument(item["arg"], depth)) for item in node["inputs"])
    line = ":".join(own[-1]) if own else ""
    return SavedCall(str(name), f"{space}.{operator}", ".".join(overload), arguments, results, "".join(module), line)


def _argument(union: Any, depth: int) -> Any:
    match _choice(union):
        case "as_none", _:
            return None
        case "as_tensor", value:
            return Name(str(value["name"]))
        case "as_name", value:
            return Name(str(value), is_number=True)
        case "as_tensors", values:
            return tuple(Name(str(value["name"])) for value in values)
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor", value:
            return _argument(value, depth)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors", values:
            return tuple(_argument(value, depth) for value in values)
        case "as_float", value:  # an infinity is a string
            return float(value)
        case "as_floats", values:
            return tuple(map(float, values))
        case "as_complex", value:
            return complex(float(value["real"]), float(value["imag"]))
        case "as_graph", value:
            return _body(value["graph"], depth + 1)
        case _, value:
            return tuple(value) if isinstance(value, list) else value


def _meta(meta: Any) -> Meta:
    def example(size: Any) -> int:
        return int(size["as_int"] if "as_int" in size else (size["as_expr"]["hint"] or {"as_int": 2})["as_int"])

    def declared(size: Any) -> int | str | None:
        if "as_int" in size:
            return example(size)
        symbol = re.fullmatch(r"Symbol\('(\w+)'[^()]*\)", size["as_expr"]["expr_str"])
        return symbol[1] if symbol else None

    sizes, strides = meta["sizes"], tuple(map(example, meta["strides"]))
    offset = example(meta["storage_offset"])
    return Meta(int(meta["dtype"]), tuple(map(declared, sizes)), tuple(map(example, sizes)), strides, offset)
