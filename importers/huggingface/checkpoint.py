"""Finds a checkpoint, and has transformers build its model. No code from the checkpoint is ever run."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from intarsia.support.errors import Error, ModelError


@contextmanager
def quietly() -> Iterator[None]:
    """Silences the warnings and progress bars of torch and transformers, which are about using them directly."""
    loggers = [logging.getLogger(name) for name in ("torch", "torchao", "transformers")]
    levels, settings = [logger.level for logger in loggers], transformers.utils.logging
    had_bars = settings.is_progress_bar_enabled()
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        settings.disable_progress_bar()
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
        if had_bars:
            settings.enable_progress_bar()


@contextmanager
def blaming(complaint: str) -> Iterator[None]:
    """Turns any exception of torch or transformers into a `ModelError` that quotes its first line."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(f"{complaint}: {reason}.") from error


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A folder, or a name on the hub."""
    config: Any

    @staticmethod
    def find(model: str | os.PathLike[str]) -> Checkpoint:
        is_folder = Path(model).is_dir()
        name = os.fspath(model) if is_folder else Path(model).as_posix()
        with blaming(f"Cannot read {name}" if is_folder else f"{name} is no file, and the hub has no such model"):
            return Checkpoint(name, transformers.AutoConfig.from_pretrained(name, trust_remote_code=False))

    def load(self, auto_class: Any) -> Any:
        """Builds the model in float32, with one of transformers' `AutoModelFor...` classes."""
        with blaming(f"Cannot load {self.name}"):
            model, found = auto_class.from_pretrained(
                self.name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(found["missing_keys"]):  # transformers would fill them with random numbers
            raise ModelError(
                f"{self.name} lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}."
            )
        return model.eval().requires_grad_(False)
