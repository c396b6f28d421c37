"""Defines `intarsia transcribe`."""

from __future__ import annotations

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

import intarsia
from intarsia.support.audio import read_blocks
from intarsia.support.errors import Error
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import loading_options


@click.command("transcribe")
@click.argument("artifact", type=click.Path(path_type=Path))
@click.argument("audio", type=click.Path(path_type=Path))
@click.option("--language", metavar="CODE", help="The language spoken, such as en. [default: the one it hears]")
@click.option("--translate", is_flag=True, help="Writes English, whatever the language spoken.")
@click.option("--timestamps", is_flag=True, help="Begins each line with the times at which it starts and ends.")
@click.option("-q", "--quiet", is_flag=True, help="Prints no language and no speed.")
@loading_options
def command(
    artifact: Path, audio: Path, language: str | None, translate: bool, timestamps: bool, quiet: bool, **options: Any
) -> None:
    """Prints the speech in a WAV, FLAC, Ogg or MP3 file of any length, with a model such as Whisper."""
    if not find_spec("tokenizers"):
        raise Error("Transcribing needs tokenizers. Run: pip install 'intarsia[generate]'")
    from intarsia.tools.speech import Transcriber

    with intarsia.load(artifact, **options) as session:
        transcriber = Transcriber(session, language and language.lower(), translate)
        began, seconds = time.perf_counter(), 0.0
        for segment in transcriber.segments(read_blocks(audio, transcriber.settings.sound.rate), timestamps):
            times, seconds = f"[{_clock(segment.start)} --> {_clock(segment.end)}] " if timestamps else "", segment.end
            click.echo(times + printable(segment.text.strip()))
    if not quiet:
        spoken = f" in '{transcriber.language}'" if transcriber.language else ""
        summary = f"{seconds:.1f} s of speech{spoken} took {time.perf_counter() - began:.2f} s."
        click.echo(printable(summary) if seconds else "The model heard no speech.", err=True)


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"
