"""Fourier transforms and complex numbers from PyTorch, against eager PyTorch."""

import numpy as np
import pytest
from kit.onnx_models import imported

import intarsia
from intarsia.dialects import evaluator

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
fft = torch.fft
pytestmark = pytest.mark.filterwarnings("ignore")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("turns", torch.polar(torch.ones(6, 5), torch.arange(30.0).reshape(6, 5)))

    def forward(self, x):
        return self.function(x, self.turns)


def assert_matches(results, module, x):
    for (name, got), want in zip(results.items(), module(x), strict=True):
        want = (torch.view_as_real(want.resolve_conj()) if want.is_complex() else want).numpy()
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max(), strict=True, err_msg=name)


def transforms(x, _):
    z = torch.complex(x, x.flip(0))
    return (
        *(fft.fft(x), fft.fft(z, 7, 1, "ortho"), fft.ifft(z, norm="forward"), fft.rfft(x, 16), fft.rfft(x, dim=0)),
        *(fft.irfft(z), fft.irfft(z, 9, norm="ortho"), fft.fft2(z), fft.ifft2(z, (4, 12)), fft.rfft2(x, norm="ortho")),
        *(fft.irfft2(fft.rfft2(x), x.shape[-2:]), fft.fftn(x), fft.rfftn(x, dim=(0, 2)), fft.irfftn(z, (5, 7))),
        *(fft.fftshift(z), fft.ifftshift(x, 0), fft.fftshift(x, (0, -1)), fft.rfftfreq(10, 0.5) * x[0, 0, :6]),
        *(fft.rfft(x, 16000), fft.irfft(z, 2048), fft.ifft(z, 1500)),
    )


def short_time(x, _):
    x, hann = x.reshape(2, -1), torch.hann_window(16)
    spectra = torch.stft(x, 16, 4, window=hann, return_complex=True)
    return (
        *(spectra, spectra.abs() ** 2, torch.stft(x[0], 20, 7, 16, hann, False, normalized=True, return_complex=True)),
        torch.stft(x, 12, window=torch.hamming_window(12, False), onesided=False, return_complex=False),
        torch.stft(x, 12, 5, window=torch.blackman_window(12), pad_mode="constant", return_complex=True),
        torch.stft(x.repeat(1, 30), 2048, 512, window=torch.bartlett_window(2048), return_complex=True),
        torch.istft(spectra * spectra.abs().sigmoid(), 16, 4, window=hann),
        torch.istft(spectra[0], 16, 5, 13, torch.hamming_window(13), normalized=True, length=77),
        torch.istft(spectra, 16, 6, window=hann + 1, center=False),
    )


def arithmetic(x, turns):
    z = torch.view_as_complex(x.reshape(3, 6, 5, 2))
    changed = z.clone()
    changed.real.mul_(3)
    changed[:, 0] = 2
    return (
        *(torch.view_as_real(z * turns).flatten(2), z / turns, z + x[..., :5], 2 - 1j * z, z.conj() * z, z.exp()),
        *(z.angle(), z.imag, z.real, z.mT @ turns, torch.einsum("bij,ik->bjk", z, turns), z.sum(-1), z.mean(), changed),
        *(torch.cat([z, z[..., 1:3]], -1), z.permute(2, 0, 1).unsqueeze(-1), torch.polar(x.abs(), x), x.to(z.dtype)),
        *(
            torch.nn.functional.pad(z, (1, 2), value=3.0),
            torch.where(z.real > 0, z, 1.0),
            z[:, [2, 0]],
            *z.chunk(2, -1),
        ),
    )


@pytest.mark.parametrize(
    ("function", "decompose"), [(transforms, False), (transforms, True), (short_time, False), (arithmetic, False)]
)
def test_against_eager(function, decompose):
    x, module = torch.randn((3, 6, 10), generator=torch.Generator().manual_seed(0)), Function(function)
    program = torch.export.export(module, (x,))
    graph = imported(program.run_decompositions() if decompose else program)
    assert_matches(evaluator.evaluate(graph, {"x": x.numpy()}), module, x)


def test_a_spectrogram_of_any_length_compiles():
    def spectrogram(x, _):
        return (torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs(),)

    module, length = Function(spectrogram), torch.export.Dim.AUTO
    program = torch.export.export(module, (torch.zeros(1, 4000),), dynamic_shapes=({1: length},))
    artifact = intarsia.compile(program, shapes={"x": (1, "n")}, dims={"n": range(1000, 16001)})
    x = torch.randn(1, 5555, generator=torch.Generator().manual_seed(0))
    assert_matches(intarsia.load(bytes(artifact)).run({"x": x.numpy()}), module, x)
