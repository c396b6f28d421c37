"""Times the transcription of a spoken sentence by Whisper, in turn with faster-whisper at the same precision.

    pip install ".[huggingface]" faster-whisper
    python bench/speech.py [--model openai/whisper-tiny] [--audio FILE] [--keep FOLDER]

It prints the table of docs/speech.md. With no --audio, espeak-ng speaks the sentence. Both engines are timed from
samples in to text out, and decode greedily in a given language. Run it with nothing else running.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import faster_whisper

import intarsia
from intarsia.support.audio import Sound, read_wav
from intarsia.tools.speech import Transcriber

SENTENCE = "We went to the market this morning, and then we walked home through the park before it started to rain."
PRECISIONS = {"float32": None, "int8": "int8"}
"""Each of faster-whisper's compute types, and the `--weights` that matches it."""


def prepare(model: str, folder: Path) -> None:
    for precision, weights in PRECISIONS.items():
        if not (folder / f"{precision}.inta").exists():
            intarsia.compile(model, weights=weights).save(folder / f"{precision}.inta")
    if not (folder / "peer").exists():
        import transformers
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(model).convert(str(folder / "peer"))
        transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder / "peer")


def engines(folder: Path, precision: str, threads: int, sound: Sound) -> dict[str, Callable[[], str]]:
    ours = Transcriber(intarsia.load(folder / f"{precision}.inta", threads), "en")
    peer = faster_whisper.WhisperModel(str(folder / "peer"), "cpu", compute_type=precision, cpu_threads=threads)
    greedy = {"language": "en", "beam_size": 1, "temperature": 0.0, "without_timestamps": True}
    return {
        "Intarsia": lambda: "".join(segment.text for segment in ours.segments([sound])),
        "faster-whisper": lambda: "".join(segment.text for segment in peer.transcribe(sound, **greedy)[0]),
    }


def words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def timed(runs: dict[str, Callable[[], str]], rounds: int) -> list[float]:
    """The median milliseconds of each engine. The pause lets the other engine's threads stop spinning."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.25)
            start = time.perf_counter()
            run()
            times[name].append(1e3 * (time.perf_counter() - start))
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--audio", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="0 only prepares the models")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the prepared models for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, audio = options.keep or Path(temporary), options.audio or Path(temporary, "sentence.wav")
        folder.mkdir(exist_ok=True)
        if not options.audio:
            subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", audio, SENTENCE], check=True)
        sound = read_wav(audio, 16000)
        prepare(options.model, folder)
        print("| precision | threads | Intarsia | faster-whisper | speedup | same words |\n|---|---|---|---|---|---|")
        for precision in PRECISIONS if options.rounds else ():
            for threads in options.threads:
                runs = engines(folder, precision, threads, sound)
                same = "yes" if len(texts := {words(run()) for run in runs.values()}) == 1 else texts
                ours, peer = timed(runs, options.rounds)
                print(f"| {precision} | {threads} | {ours:.0f} ms | {peer:.0f} ms | {peer / ours:.2f} | {same} |")


if __name__ == "__main__":
    main()
