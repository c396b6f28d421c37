"""Collects what `intarsia transcribe` must know of a speech model, from its feature extractor and generation config."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import transformers

from intarsia.importers.huggingface.checkpoint import Checkpoint, blaming
from intarsia.importers.huggingface.text import generation_config
from intarsia.support import speech_metadata
from intarsia.support.speech_metadata import Band, LogMel, SpeechSettings

_TRIAL_TOLERANCE = 1e-3


def is_heard_by(source: Checkpoint) -> bool:
    return type(source.config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING


def feature_extractor(source: Checkpoint) -> Any:
    with blaming(f"Cannot read the preprocessor_config.json of {source.name}"):
        return transformers.AutoFeatureExtractor.from_pretrained(source.name, trust_remote_code=False)


def trial_sound(extractor: Any) -> Any:
    """Returns a second of noise."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, extractor.sampling_rate).astype(np.float32)


def features(extractor: Any, sound: Any) -> Any:
    return extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="pt")["input_features"]


def metadata(source: Checkpoint) -> dict[str, str]:
    if not is_heard_by(source):
        return {}
    generation = generation_config(source)
    sound, no_timestamps = _log_mel(feature_extractor(source)), getattr(generation, "no_timestamps_token_id", None)
    if sound is None or no_timestamps is None:
        lack = "a log-mel spectrogram" if sound is None else "no_timestamps_token_id in its generation_config.json"
        logging.getLogger("intarsia").warning("%s lacks %s, so `transcribe` cannot run it.", source.name, lack)
        return {}
    is_multilingual = getattr(generation, "is_multilingual", True)
    languages, tasks = (
        getattr(generation, name, {}) if is_multilingual else {} for name in ("lang_to_id", "task_to_id")
    )
    settings = SpeechSettings(
        sound,
        start=generation.decoder_start_token_id,
        stop=int(np.ravel(generation.eos_token_id)[0]),
        no_timestamps=no_timestamps,
        time_step=sound.samples // source.config.max_source_positions,
        latest_first_time=getattr(generation, "max_initial_timestamp_index", None),
        languages={token.strip("<|>"): number for token, number in languages.items()},
        tasks=tasks,
        suppressed=list(generation.suppress_tokens or ()),
        suppressed_first=list(generation.begin_suppress_tokens or ()),
    )
    return speech_metadata.encode(settings)


def _log_mel(extractor: Any) -> LogMel | None:
    """Describes the extractor, if a trial shows that it computes what `LogMel` does."""
    names = ("sampling_rate", "n_samples", "n_fft", "hop_length")
    if not all(hasattr(extractor, name) for name in (*names, "mel_filters")):
        return None
    bands = [Band(int(np.argmax(row != 0)), np.trim_zeros(row).tolist()) for row in extractor.mel_filters.T]
    rate, samples, frame, hop = (int(getattr(extractor, name)) for name in names)
    described, sound = LogMel(rate, samples, frame, hop, bands), trial_sound(extractor)
    found, expected = described.features(sound), features(extractor, sound).numpy()
    return described if found.shape == expected.shape and np.abs(found - expected).max() <= _TRIAL_TOLERANCE else None
