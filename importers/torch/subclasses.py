"""Finds the plain tensors inside a tensor subclass, such as a weight that torchao has quantized.

PyTorch saves those as pickles. Here every class or function that a pickle names is replaced by a record of its
arguments, so nothing is imported and nothing that the file chose is run.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import Any, TypeAlias

import numpy as np

from intarsia.dialects import types
from intarsia.dialects.types import F32, U16, U32, Array
from intarsia.importers.refusals import Unsupported

Parts: TypeAlias = dict[str, "Array | Parts"]

_STORAGES = {"Byte": types.U8, "Char": types.I8, "Short": types.I16, "Int": types.I32, "Long": types.I64}
_STORAGES |= {"Half": types.F16, "Float": F32, "Double": types.F64, "Bool": types.BOOL, "BFloat16": U16}
_REFUSAL = "a weight is a pickled object that is not made of plain tensors, and is never loaded"


class _Record:
    name = ""
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        """Drops the fields of other objects, none of which export reads."""


class _Recorder(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (
            OrderedDict
            if (module, name) == ("collections", "OrderedDict")
            else type("Named", (_Record,), {"name": name})
        )

    def persistent_load(self, storage: Any) -> Any:
        return storage


def parts_of(saved: Array) -> Parts:
    """Reads what `torch.save` wrote of a tensor subclass."""
    try:
        with zipfile.ZipFile(io.BytesIO(saved.data)) as zipped:
            entries = {name.partition("/")[2]: zipped.read(name) for name in zipped.namelist()}
        found = _tensors(_Recorder(io.BytesIO(entries["data.pkl"])).load(), entries)
    except (pickle.UnpicklingError, zipfile.BadZipFile):
        found = None
    if not isinstance(found, dict):
        raise Unsupported(_REFUSAL)
    return found


def _tensors(item: Any, entries: dict[str, bytes]) -> Array | Parts | None:
    match item:
        case _Record(name="_rebuild_from_type_v2", arguments=(*_, dict(fields))):
            return {key: part for key, field in fields.items() if (part := _tensors(field, entries)) is not None}
        case _Record(name="_rebuild_parameter", arguments=(inner, *_)):
            return _tensors(inner, entries)
        case _Record(name="_rebuild_tensor_v2", arguments=((_, kind, key, *_), offset, shape, strides, *_)):
            dtype = _STORAGES[kind.name.removesuffix("Storage")]
            steps = [stride * dtype.itemsize for stride in strides]
            array: Array = np.ndarray(shape, dtype, entries[f"data/{key}"], offset * dtype.itemsize, steps)
            return np.asarray(array.astype(U32) << 16).view(F32) if dtype == U16 else array
    return None
