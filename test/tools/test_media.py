"""`intarsia run` on images and sounds."""

import wave

import numpy as np
import pytest
from kit.commands import invoke, succeed
from kit.graphs import module_of
from PIL import Image

import intarsia
from intarsia.dialects.types import F32, I8, U8, Quant, Tensor
from intarsia.support.audio import read_wav

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def echo(folder, of, **metadata):
    intarsia.compile(module_of(lambda b, x: x, x=of), metadata=metadata).save(folder / "echo.inta")
    return folder / "echo.inta"


def seen(artifact, *arguments):
    succeed("run", artifact, *arguments, "-o", artifact.with_suffix(".npz"))
    return np.load(artifact.with_suffix(".npz"))["y0"]


def write_wav(path, channels, rate, width=2):
    """`channels` is [samples, channels], between -1 and 1."""
    words = np.rint(np.asarray(channels) * 2**31).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((words.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(words.view(np.uint8).reshape(-1, 4)[:, 4 - width :].tobytes())
    return path


@pytest.mark.parametrize(
    ("of", "metadata", "flags", "expected"),
    [
        (Tensor((1, 3, 4, 6), F32), {}, ["--image-scaling", "0..1"], PIXELS.transpose(2, 0, 1)[None] / 255),
        (Tensor((4, 6, 3), F32), {"image_scaling": "-1..1"}, [], PIXELS / 127.5 - 1),
        (Tensor((1, 4, 6, 3), U8), {}, [], PIXELS[None]),
        (Tensor((1, 4, 6, 3), I8, Quant.of(1 / 255, -128)), {}, [], PIXELS[None].astype(int) - 128),
        (Tensor((1, 4, 6, 3), I8, Quant.of(4, -9)), {}, ["--image-scaling", "0..255"], np.rint(PIXELS[None] / 4) - 9),
    ],
)
def test_an_image(of, metadata, flags, expected, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.PNG")
    found = seen(echo(tmp_path, of, **metadata), tmp_path / "photo.PNG", *flags)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_float_image_needs_its_scaling(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    assert "--image-scaling" in invoke("run", echo(tmp_path, Tensor((1, 3, 4, 6), F32)), tmp_path / "photo.png").output


def test_scores_are_shown_by_their_labels(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[0.25, 0.625, 0.125]]))
    printed = succeed("run", echo(tmp_path, Tensor((1, 3), F32), labels="cat\ndog\nowl\n"), "-i", tmp_path / "x.npy")
    assert printed.split()[3:] == ["0.625", "dog", "0.25", "cat", "0.125", "owl"]


def test_a_long_sound_is_run_in_frames(tmp_path):
    samples = np.arange(10) / 16
    path = write_wav(tmp_path / "sound.wav", samples[:, None], 8000)
    found = seen(echo(tmp_path, Tensor((1, 4), F32), sample_rate="8000"), path)
    assert found.tolist() == np.pad(samples, (0, 2)).reshape(3, 1, 4).tolist()
    assert seen(echo(tmp_path, Tensor((10,), np.dtype("int16"))), path).tolist() == (samples * 32768).tolist()
    assert "no waveform" in invoke("run", echo(tmp_path, Tensor((1, 49, 10), F32)), path).output


def test_a_stereo_sound_of_24_bits_is_mixed_and_resampled_without_aliasing(tmp_path):
    def tone(hertz, rate):
        return 0.8 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    path = write_wav(tmp_path / "sound.wav", np.stack([tone(440, 44100), tone(15000, 44100)], 1), 44100, width=3)
    np.testing.assert_allclose(read_wav(path, 16000)[200:-200], tone(440, 16000)[200:-200] / 2, atol=1e-3)


def test_what_is_not_a_sound(tmp_path):
    (tmp_path / "text.wav").write_text("Not found")
    empty = write_wav(tmp_path / "empty.wav", np.zeros((0, 1)), 8000)
    for path, complaint in ((tmp_path / "text.wav", "as sound"), (empty, "no sound"), (tmp_path / "none", "the path")):
        with pytest.raises(intarsia.Error, match=complaint):
            read_wav(path)
