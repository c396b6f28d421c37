"""Reads a Hugging Face folder, or a model's name on the hub, by exporting the model that transformers builds."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects.types import DType
from intarsia.importers import formats
from intarsia.support.errors import ModelError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Exported:
    module: ModuleOp
    metadata: dict[str, str]
    """The metadata that the artifact must carry for `intarsia generate`."""


def names_model(model: Any) -> bool:
    """Checks whether `model` is a folder with a config.json, or has the form OWNER/NAME and is not a local path."""
    if not isinstance(model, str | os.PathLike):
        return False
    path = Path(model)
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        return (path / "config.json").is_file()
    return bool(_HUB_NAME.fullmatch(path.as_posix())) and not (formats.has_model_suffix(path) or path.parent.exists())


def load(model: str | os.PathLike[str], context: int | None, cache: DType) -> Exported:
    """Exports a model that keeps up to `context` tokens in caches of type `cache`."""
    if missing := [package for package in ("torch", "transformers") if not find_spec(package)]:
        raise ModelError(f"Compiling {model} needs {missing[0]}. Run: pip install 'intarsia[huggingface]'")
    from intarsia.importers.huggingface import checkpoint, decoder, encoder_decoder, speech, text

    with checkpoint.quietly():
        source = checkpoint.Checkpoint.find(model)
        module = (encoder_decoder if source.config.is_encoder_decoder else decoder).export(source, context, cache)
        return Exported(module, text.metadata(source) | speech.metadata(source))
