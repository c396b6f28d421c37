"""`intarsia transcribe`, with the published Whisper-tiny on synthetic speech."""

import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from kit.commands import invoke, succeed
from kit.needs import needs_program

import intarsia
from intarsia.support.audio import read_blocks, read_wav
from intarsia.support.speech_metadata import LogMel, SpeechSettings
from intarsia.tools.speech import Transcriber
from intarsia.tools.speech.decoding import Reading, Span

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
transformers = pytest.importorskip("transformers", reason="needs transformers: `make .venv/test-torch.done`")

MODEL, RATE = "openai/whisper-tiny", 16000
SENTENCES = {
    "market": "We went to the market this morning.",
    "garden": "The children are playing in the garden.",
    "tomorrow": "The weather will be very cold tomorrow.",
    "station": "Please tell me the way to the station.",
}


@needs_program("espeak-ng", "espeak-ng")
def test_whisper(tmp_path):
    """The checks share one test, so that the model is compiled once however the tests are spread over processes."""
    torch.set_num_threads(1)
    succeed("compile", MODEL, "-o", whisper := tmp_path / "whisper.inta")
    check_the_tokens_against_transformers(whisper, tmp_path)
    check_a_long_stereo_recording_without_torch(whisper, tmp_path)
    check_mistakes(whisper, tmp_path)


def spoken(text, path):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, text], check=True)
    return read_wav(path, RATE)


def check_the_tokens_against_transformers(whisper, tmp_path):
    sound = spoken(" ".join(SENTENCES.values()), tmp_path / "a.wav")
    features = transformers.AutoFeatureExtractor.from_pretrained(MODEL)(sound, sampling_rate=RATE, return_tensors="pt")
    model, transcriber = (
        transformers.AutoModelForSpeechSeq2Seq.from_pretrained(MODEL),
        Transcriber(intarsia.load(whisper)),
    )
    stop = transcriber.settings.stop
    for timed in (False, True):
        expected = model.generate(**features, return_timestamps=timed, force_unique_generate_call=True)[0].tolist()
        segments = list(transcriber.segments([sound], timed))
        assert [token for each in segments for token in each.tokens] == [token for token in expected if token < stop]
    times = [(token - transcriber.settings.no_timestamps - 1) * 0.02 for token in expected]
    assert segments[-1].end == pytest.approx(min(max(times), len(sound) / RATE)) and transcriber.language == "en"


def check_a_long_stereo_recording_without_torch(whisper, tmp_path):
    """The second sentence straddles the first window's edge, and more than a window of silence follows the third."""
    starts, sound = (22, 28.5, 35, 101), np.zeros(105 * RATE, np.float32)
    for start, text in zip(starts, SENTENCES.values()):
        speech = spoken(text, tmp_path / "a.wav")
        sound[int(start * RATE) :][: len(speech)] = speech
    soundfile.write(path := tmp_path / "long.wav", np.stack([sound.repeat(3)] * 2, 1), 3 * RATE, "PCM_24")
    assert sum(map(len, read_blocks(path, RATE))) == len(sound)
    script = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; import intarsia.tools.cli.__main__"
    command = [sys.executable, "-c", script, "transcribe", whisper, path, "--timestamps"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.findall("|".join(SENTENCES), printed) == list(SENTENCES), printed
    assert re.search(r"^\[00:01:\d\d\.\d\d --> 00:01:4\d\.\d\d\] .*station", printed, re.MULTILINE), printed


def check_mistakes(whisper, tmp_path):
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(RATE), RATE)
    result = invoke("transcribe", whisper, silence)
    assert (result.exit_code, result.stdout) == (0, "") and "no speech" in result.stderr
    assert "no language 'english'" in invoke("transcribe", whisper, silence, "--language", "English").stderr
    assert "cannot be read as sound" in invoke("transcribe", whisper, __file__).stderr
    assert "use `intarsia transcribe`" in invoke("generate", whisper, "Hello").stderr


T = 101
"""The first time token. A window below has ten steps of ten samples."""


@pytest.mark.parametrize(
    ("tokens", "is_complete", "length", "spans", "heard"),
    [
        ([1, 2], True, 70, [(0, 70, [1, 2])], 70),
        ([T, 1, T + 3, T + 4, 2, T + 8], True, 100, [(0, 30, [1]), (40, 80, [2])], 100),
        ([T, 1, T + 3, T + 4], True, 100, [(0, 30, [1])], 30),
        ([T, 1, T + 3, T + 4, 2], True, 100, [(0, 30, [1])], 30),
        ([T, 1, T + 3, T + 4, 2], True, 60, [(0, 30, [1]), (40, 60, [2])], 60),
        ([T, 1, T + 3], False, 60, [(0, 30, [1])], 30),
        ([T + 1, 1, 2], False, 100, [(10, 100, [1, 2])], 100),
        ([T], True, 100, [], 100),
    ],
)
def test_a_span_that_a_window_cuts_is_left_to_the_next(tokens, is_complete, length, spans, heard):
    settings = SpeechSettings(LogMel(1, 100, 1, 1, []), start=98, stop=97, no_timestamps=T - 1, time_step=10)
    assert Reading(tokens, is_complete, 0).spans(settings, length) == ([Span(*span) for span in spans], heard)
