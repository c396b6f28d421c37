"""The custom operators of MediaPipe, of TFLite Micro's signal library, and of TensorFlow's audio front end."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from kit.needs import needs_module
from kit.tflite_files import Net, Type, assert_same

import intarsia
from intarsia import importers
from intarsia.dialects.evaluator import evaluate

SAME, VALID = 1, 2
I16, I32, U32, U64 = map(Type, ("int16", "int32", "uint32", "uint64"))


def custom(net, kind, inputs, results=None, shape=(), /, **options):
    return net.op(kind, inputs, results, shape=shape, custom=flexbuffers.Dumps(options))


def fields(*numbers):
    return np.array([*numbers, 0, 0, 0, 0, 0], "<i4").tobytes()


def evaluated(net, folder):
    return evaluate(importers.load(net.save(folder)).body.block.first_op, net.feed)


def test_mediapipe_layers_match_litert(tmp_path):
    net = Net()
    x = net.input("float32", (1, 6, 4, 3))
    for kernel, padding, shape in [(2, SAME, (12, 8)), (3, SAME, (12, 8)), (4, SAME, (12, 8)), (3, VALID, (13, 9))]:
        weight, bias = (net.rng.standard_normal(size).astype("float32") for size in ((5, kernel, kernel, 3), 5))
        net.op("Convolution2DTransposeBias", [x, weight, bias], shape=(1, *shape, 5), custom=fields(padding, 2, 2))
    window = fields(VALID, 2, 2, 2, 2)
    pooled = net.op("MaxPoolingWithArgmax2D", [x], [x.type] * 2, shape=(1, 3, 2, 3), custom=window, keep=False)
    net.op("MaxUnpooling2D", pooled, shape=(1, 6, 4, 3), custom=window)
    session = intarsia.load(bytes(intarsia.compile(net.save(tmp_path))))
    assert_same(session.run(net.feed), *net.expected(kernels="BUILTIN"))


def test_a_crop_around_landmarks_holds_them_upright(tmp_path):
    """The image holds each pixel's own place, so a crop of it shows where it was sampled."""
    net = Net()
    places = np.stack(np.meshgrid(np.arange(40), np.arange(30)), -1)[None]
    centre, right, down = np.array([20, 14]), np.array([0.8, 0.6]), np.array([-0.6, 0.8])
    corners = np.array([(-4, -2), (4, -2), (4, 2), (-4, 2)]) @ [right, down] + centre
    image, landmarks = net.input("float32", values=places), net.input("float32", values=[np.c_[corners, [7] * 4]])
    box = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1, "target_rotation_radians": 0.0}
    crop = {"output_width": 8, "output_height": 4, "scale_x": 2.0, "scale_y": 2.0}
    matrix = custom(net, "Landmarks2TransformMatrix", [landmarks], None, (1, 4, 4), **box, **crop)
    custom(net, "TransformTensorBilinear", [image, matrix], None, (1, 4, 8, 2))
    custom(net, "TransformLandmarks", [net.input("float32", values=[[[2, 1, 7], [6, 3, 7]]]), matrix])
    custom(net, "Resampler", [image, net.input("float32", values=[[[[3.25, 7.5], [39.5, 2], [-1, 5]]]])])

    _, cropped, moved, sampled = evaluated(net, tmp_path).values()
    in_crop = 2 * (places[:, :4, :8] + 0.5) - [8, 4]
    np.testing.assert_allclose(cropped, in_crop @ [right, down] + centre - 0.5, atol=1e-4)
    np.testing.assert_allclose(moved[0], np.c_[corners[::2], [7, 7]], atol=1e-4)
    np.testing.assert_allclose(sampled[0, 0], [[3.25, 7.5], [19.5, 1], [0, 0]])


def test_the_audio_front_end_matches_litert(tmp_path):
    net = Net()
    audio = net.input("float32", (700, 2))
    custom(net, "AudioSpectrogram", [audio], window_size=64, stride=100, magnitude_squared=False)
    power = custom(net, "AudioSpectrogram", [audio], window_size=400, stride=160, magnitude_squared=True)
    band = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    custom(net, "Mfcc", [power, [16000]], filterbank_channel_count=20, dct_coefficient_count=13, **band)
    assert_same(evaluated(net, tmp_path), *net.expected(kernels="BUILTIN"))


def speech_features(net):
    """Builds the stages of a keyword spotter's front end."""
    size, bins, channels = 64, 33, 6
    samples = net.input(I16, (60,))
    window = net.constant((4096 * np.hanning(60)).astype("int16"))
    windowed = custom(net, "SignalWindow", [samples, window], I16, (60,), shift=12)
    scaled, bits = custom(net, "SignalFftAutoScale", [windowed], [I16, I32], (60,))
    net.tensors[bits.index].shape = []
    spectrum = custom(net, "SignalRfft", [scaled], I16, (size + 2,), T=7, fft_length=size)
    energy = custom(net, "SignalEnergy", [spectrum], U32, (bins,), start_index=0, end_index=bins)
    widths = np.array([2, 2, 4, 4, 6, 6, 8], "int16")
    starts, weights = (np.cumsum(widths) - widths).astype("int16"), net.rng.integers(0, 4097, 32).astype("int16")
    tables = [weights, 4096 - weights, starts + 1, starts, widths]
    bank = custom(net, "SignalFilterBank", [energy, *tables], U64, (channels,), num_channels=channels)
    root = custom(net, "SignalFilterBankSquareRoot", [bank, bits], U32, (channels,))
    filters = {"smoothing": 409, "one_minus_smoothing": 15975, "alternate_smoothing": 983}
    filters |= {"alternate_one_minus_smoothing": 15401, "smoothing_bits": 10, "min_signal_remaining": 819}
    filters |= {"clamping": False, "spectral_subtraction_bits": 14, "num_channels": channels}
    clean, noise = custom(net, "SignalFilterBankSpectralSubtraction", [root], [U32, U32], (channels,), **filters)
    gains = net.rng.integers(0, 3000, 125).astype("int16")
    levelled = custom(net, "SignalPCAN", [clean, noise, gains], U32, (channels,), snr_shift=6)
    custom(net, "SignalFilterBankLog", [levelled], I16, (channels,), output_scale=64, input_correction_bits=3)
    wide = net.input(U32, values=2 ** np.linspace(0, 31.9, 200))
    custom(net, "SignalFilterBankLog", [wide], I16, (200,), output_scale=1024, input_correction_bits=0)


def transforms(net):
    for of, code, length in [(I16, 7, 32), (I32, 2, 16), (Type("float32"), 0, 16)]:
        x = net.input(of, (2, length))
        spectrum = custom(net, "SignalRfft", [x], of, (2, length + 2), T=code, fft_length=length)
        custom(net, "SignalIrfft", [spectrum], of, (2, length), T=code, fft_length=length)


def streams(net):
    x = net.input(I16, (2, 8))
    for size, prefill in [(10, False), (12, True)]:
        options = {"frame_size": size, "frame_step": 4, "prefill": prefill}
        frames, is_valid = custom(net, "SignalFramer", [x], [I16, Type("bool")], (2, 2, size), **options)
        net.tensors[is_valid.index].shape = []
        if not prefill:  # Its frames mean nothing until they are valid.
            net.outputs.remove(frames)
    custom(net, "SignalOverlapAdd", [frames], I16, (2, 8), T=7, frame_step=4)
    custom(net, "SignalDelay", [x], I16, (2, 8), delay_length=11)
    options = {"num_channels": 3, "stacker_left_context": 1, "stacker_right_context": 0, "stacker_step": 1}
    _, is_valid = custom(net, "SignalStacker", [net.input(I16, (3,))], [I16, Type("bool")], (6,), **options)
    net.tensors[is_valid.index].shape = []


@needs_module("tflite_micro")
@pytest.mark.parametrize("build", [speech_features, transforms, streams])
def test_signal_operators_give_the_bits_of_tflite_micro(build, tmp_path):
    from tflite_micro.python.tflite_micro import runtime

    build(net := Net())
    session = intarsia.load(bytes(intarsia.compile(net.save(tmp_path))))
    micro = runtime.Interpreter.from_bytes(net.contents(), arena_size=1 << 20)
    for quieter in (1, 7, 300, 2):
        feed = {name: net.rng.permuted(array // array.dtype.type(quieter)) for name, array in net.feed.items()}
        for index, array in enumerate(feed.values()):
            micro.set_input(array, index)
        micro.invoke()
        got = session.run(feed)
        assert_same(got, {name: micro.get_output(index).reshape(got[name].shape) for index, name in enumerate(got)})
