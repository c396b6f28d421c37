"""Defines `intarsia compile`. Each flag is the keyword of the same name in `tools.driver.options.Options`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

import intarsia
from intarsia.importers import huggingface
from intarsia.support.errors import OptionError
from intarsia.support.settings import pairs
from intarsia.support.units import bytes_text
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, named
from intarsia.tools.reports import report_text
from intarsia.tools.reports.report_format import Report


@click.command("compile")
@click.argument("models", nargs=-1, required=True, metavar="MODEL | ENTRY=MODEL...")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: the model's name, with .inta]")
@named("--shape", "shapes", "NAME=1x3x224x224", "The shape of an input.")
@named("--dim", "dims", "NAME=128|1..512|1,8", "A named dimension: one size, a range, or a plan for each of a list.")
@click.option("--seed", type=click.IntRange(0), help="Seeds the random numbers that the model draws. [default: 0]")
@click.option("--context", type=click.IntRange(1), help="The tokens that a language model keeps. [default: 2048]")
@click.option("--operators", metavar="FILE.py", multiple=True, help="Defines operators that Intarsia lacks.")
@click.option("--weights", type=click.Choice(["int4", "int8", "float16"]), help="Packs weights, with no calibration.")
@click.option("--pipeline", type=click.Path(), help="A script of passes, placement rules and assertions.")
@click.option("--quantize", type=click.Choice(["int8"]), help="Quantizes a float model. It needs --calibration.")
@click.option("--calibration", type=click.Path(), help="Real inputs: .npy, .npz or image files, or a folder of them.")
@click.option("--validation", type=click.Path(), help="Other real inputs, on which to compare int8 with float.")
@click.option("--image-scaling", metavar="0..1|-1..1|0..255|imagenet|MEAN/STD", help="How to scale images' pixels.")
@click.option("--ranges", type=click.Choice(["least-error", "min-max", "percentile"]), help="[default: least-error]")
@click.option("--percentile", type=float, help="The share that --ranges percentile keeps at each end. [default: 99.99]")
@click.option(
    "--keep-float",
    multiple=True,
    metavar="PATTERN",
    callback=lambda _context, _option, given: given or None,
    help="Keeps the ops with this name or kind in float.",
)
@click.option("--keep-worst", type=click.IntRange(0), metavar="N", help="Keeps the N worst layers in float.")
@click.option("--quantize-io", type=click.Choice(["float", "int8", "uint8"]), help="[default: float]")
@click.option("--backends", metavar="npu,gpu,cpu", help="The backends to use, the preferred first. [default: cpu]")
@named("--backend-option", "backend_options", "npu.chip=u55-128", "An option of a backend.")
@click.option("--partitioner", metavar="cost|greedy|priority|NAME", help="NAME is an installed one. [default: cost]")
@click.option("--granularity", type=click.Choice(["operator", "fused", "layer"]), help="The unit that is placed.")
@click.option("--split-layers/--no-split-layers", default=None, help="Whether two processors may share a layer.")
@named("--place", "place", "PATTERN=BACKEND", "Pins the ops with this name or kind.")
@click.option("--denylist", type=click.Path(), help="A file of ops to keep off backends.")
@click.option("--system", metavar="PRESET|FILE", help="The board that costs are predicted for. [default: host]")
@click.option("--profile", type=click.Path(), help="Places by the times that `intarsia-run --profile` wrote.")
@click.option("--objective", metavar="latency|energy|energy-delay|throughput", help="A list gives a plan for each.")
@click.option("--latency-limit", metavar="20ms", help="Minimizes energy among the plans that are this fast.")
@click.option("--plan-without", metavar="npu,npu+gpu", help="Adds a plan for when these devices are absent.")
@click.option("--fallback/--no-fallback", default=None, help="Whether each device's region also gets CPU code.")
@click.option("--target", metavar="TRIPLE", help="The machine to compile for. [default: this one]")
@click.option("--cpu", metavar="NAME,...", help="The processor, as clang names it. A list gives a variant for each.")
@click.option(
    "--precision",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="Computes float32 products in this, where the processor can. [default: float32]",
)
@click.option(
    "--prefer",
    type=click.Choice(["speed", "size"]),
    help="With size, the CPU's weights take no more room than the model's. [default: speed]",
)
@click.option("--tune", metavar="FILE", help="Measures CPU schedules that the file lacks, adds them, and uses it.")
@click.option("--max-ram", metavar="48KiB", help="Runs layers in strips until the model fits, inputs included.")
@click.option("--input-band", type=int, metavar="ROWS", help="With --emit c, asks for the input in bands of rows.")
@named("--metadata", "metadata", "KEY=VALUE", "Text for the application to read. KEY=@FILE takes a file's text.")
@click.option(
    "--emit",
    type=click.Choice(["import", "optimize", "partition", "lower", "plan", "c"]),
    help="Stops after a phase and writes its IR, which compiles in turn. `-o -` prints it. "
    "`c` writes C for firmware, to a folder or as NAME.c.",
)
@click.option("--verify-each", is_flag=True, help="Verifies the IR after each phase.")
@click.option("-q", "--quiet", is_flag=True, help="Prints no progress and no summary.")
def command(models: Sequence[str], output: Path | None, quiet: bool, **options: Any) -> None:
    """Compiles a .onnx, .tflite, .pt2 or .mlir file, a Hugging Face folder or name, or several entry points."""
    model, emit = model_of(models), options["emit"]
    sources = [model] if isinstance(model, Path) else list(model.values())
    options["metadata"] = {key: _text(value) for key, value in pairs("metadata", options["metadata"] or {}).items()}
    if emit == "c":
        _write_c(model, output or Path(), quiet, options)
        return
    name = sources[0].absolute().name if huggingface.names_model(sources[0]) else sources[0].stem
    output = output or Path(name + (f".{emit}.mlir" if emit else ".inta"))
    if str(output) != "-":
        check_output(output, *sources)
    elif not emit:
        raise OptionError("Only IR can go to standard output. Give -o a file, or add --emit.")
    result = intarsia.compile(model, progress=not quiet, **options)
    if str(output) == "-":
        click.echo(str(result), nl=False)
        return
    result.save(output)
    if not quiet:
        click.echo(printable(f"Wrote {output} ({bytes_text(output.stat().st_size)})."))
    if not quiet and isinstance(result, intarsia.Artifact):
        for path in result.server_halves(output):
            click.echo(printable(f"Wrote {path} ({bytes_text(path.stat().st_size)}), for `intarsia serve`."))
        if repository := result.server_repository(output):
            click.echo(
                printable(f"Wrote {repository}, a model repository for Triton, KServe or OpenVINO Model Server.")
            )
        click.echo(printable(report_text.summary(cast(Report, result.report()))))


def model_of(given: Sequence[str]) -> Path | dict[str, Path]:
    if len(given) == 1 and ("=" not in given[0] or os.path.lexists(given[0])):
        return Path(given[0])
    entries = {name: Path(path).expanduser() for name, _, path in (item.partition("=") for item in given) if path}
    if len(entries) < len(given):
        raise OptionError("Give one model, or a name of its own for each, as in encode=a.onnx decode=b.onnx.")
    return entries


def _text(value: str) -> str:
    """Reads @FILE, as curl does. A value that itself begins with @ is written with @@."""
    if not value.startswith("@") or value.startswith("@@"):
        return value.removeprefix("@")
    try:
        return Path(value[1:]).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise OptionError(
            f"Cannot read {value[1:]}: {error.strerror}. For text that begins with @, write @@."
        ) from None
    except UnicodeError:
        raise OptionError(f"{value[1:]} is not UTF-8 text. Save it as UTF-8.") from None


def _write_c(model: Path | dict[str, Path], output: Path, quiet: bool, options: dict[str, Any]) -> None:
    if str(output) == "-":
        raise OptionError("Only IR can go to standard output. Give -o a folder, or NAME.c.")
    del options["emit"]
    sources = intarsia.compile(model, emit="c", progress=not quiet, **options)
    paths = sources.save(output)
    if not quiet:
        click.echo(printable(f"Wrote {', '.join(map(str, paths))}."))
        click.echo(printable(report_text.summary(cast(Report, sources.report()))))
