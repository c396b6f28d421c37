"""Runs post-training quantization as a step of compiling: checks its options, and records its report in the IR."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import nn
from intarsia.dialects.base import Tag
from intarsia.dialects.types import U8, Payload
from intarsia.importers import metadata
from intarsia.passes.quantize import post_training
from intarsia.passes.quantize.report import QuantizationReport
from intarsia.passes.quantize.runs import Compiled
from intarsia.passes.quantize.samples import Calibration
from intarsia.passes.quantize.settings import Settings
from intarsia.runtime.session import load
from intarsia.support.errors import OptionError
from intarsia.tools.driver.options import Options, phases_done
from intarsia.tools.driver.results import Artifact

_REPORTS = Tag[Payload]("quantization")
COMPANIONS = (
    "calibration",
    "validation",
    "image_scaling",
    "ranges",
    "percentile",
    "keep_float",
    "keep_worst",
    "quantize_io",
)


def check(options: Options, module: ModuleOp) -> None:
    if not options.quantize:
        if given := [name for name in COMPANIONS if getattr(options, name) is not None]:
            raise OptionError(f"--{given[0].replace('_', '-')} has no effect by itself. Add --quantize int8.")
    elif options.calibration is None:
        raise OptionError("Quantizing needs some of the model's real inputs. Give their path to --calibration.")
    elif "optimize" in phases_done(module) or options.emit == "import":
        raise OptionError("Quantizing is part of `optimize`, which this compilation leaves out. Quantize in that one.")
    _settings(options)


def quantize(module: ModuleOp, options: Options, compile_here: Callable[[ModuleOp], Artifact]) -> None:
    def compiled(graph: nn.Graph) -> Compiled:
        session = load(bytes(compile_here(ModuleOp([graph.clone()]))))
        return lambda inputs: session.run(inputs).values()

    assert options.calibration is not None
    calibration = Calibration(options.calibration, options.image_scaling, metadata.input_aliases(module))
    validation = None if options.validation is None else replace(calibration, source=options.validation)
    reports = post_training.quantize(module, calibration, _settings(options), validation, compiled)
    _REPORTS.set(module, Payload(np.frombuffer(json.dumps(reports).encode(), U8)))


def recorded(module: ModuleOp) -> list[QuantizationReport]:
    payload = _REPORTS.get(module)
    return [] if payload is None else list(json.loads(payload.array.tobytes()))


def _settings(options: Options) -> Settings:
    percentile = Settings.percentile if options.percentile is None else options.percentile
    ranges = options.ranges or (Settings.ranges if options.percentile is None else "percentile")
    worst = options.keep_worst or 0
    if not (isinstance(percentile, int | float) and 50 < percentile <= 100):
        raise OptionError(f"The percentile is {percentile!r}. Give a number above 50 and up to 100, such as 99.99.")
    if options.percentile is not None and ranges != "percentile":
        raise OptionError(f"--percentile has no effect with --ranges {ranges}. Leave one of them out.")
    if not isinstance(worst, int) or worst < 0:
        raise OptionError(f"--keep-worst is {worst!r}. Give a number of layers.")
    return Settings(ranges, percentile, tuple(options.keep_float or ()), worst, options.quantize_io or Settings.io)
