import numpy as np
import pytest
from kit.graphs import module_of
from PIL import Image

from intarsia.dialects.types import F32, I8, I64, Tensor
from intarsia.passes.quantize.post_training import quantize
from intarsia.passes.quantize.samples import Calibration
from intarsia.passes.quantize.settings import Settings
from intarsia.support.errors import OptionError

ONE = {"x": Tensor((1, 2, 3), F32)}
TWO = {"x": Tensor((1, 2, 3), F32), "ids": Tensor((1, 2), I64)}
DATA = np.arange(24, dtype=F32).reshape(4, 2, 3)


def read(source, inputs=ONE, scaling=None):
    return list(Calibration(source, scaling).samples(inputs))


def test_every_way_to_give_the_same_samples(tmp_path):
    np.save(tmp_path / "a.npy", DATA[0].astype(np.float64))
    np.savez(tmp_path / "b.npz", x=DATA[1:3], labels=[1, 2])
    (tmp_path / "more").mkdir()
    np.savez(tmp_path / "more" / "c.npz", DATA[3:])
    (tmp_path / "README.md").write_text("ignored")
    (tmp_path / "._a.npy").write_text("left by macOS")
    for source in (tmp_path, str(tmp_path), DATA, DATA[:, None], iter(DATA), [{"x": row[None]} for row in DATA]):
        np.testing.assert_array_equal(np.stack([s["x"] for s in read(source)]), DATA[:, None], strict=True)


def test_rows_fill_a_larger_batch():
    first, second = read(DATA, {"x": Tensor((3, 2, 3), F32)})
    np.testing.assert_array_equal([first["x"], second["x"]], [DATA[:3], DATA[[3, 3, 3]]])


@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (1, 4, 4, 3)])
def test_an_image_is_cropped_and_scaled(tmp_path, shape):
    pixels = np.zeros((8, 40, 3), np.uint8)
    pixels[:, 10:30] = (255, 0, 51)
    Image.fromarray(pixels).save(tmp_path / "wide.PNG")
    for scaling, expected in (("-1..1", [1, -1, -0.6]), ("0..1", [1, 0, 0.2]), ("5,0,1/50", [5, 0, 1])):
        ((image,),) = (sample["x"] for sample in read(tmp_path, {"x": Tensor(shape, F32)}, scaling))
        np.testing.assert_allclose(np.moveaxis(image, shape.index(3) - 1, 2), np.tile(expected, (4, 4, 1)), atol=1e-6)
    for scaling, message in ((None, "Set --image-scaling"), ("1,2/3", "does not fit"), ("0/0", "does not fit")):
        with pytest.raises(OptionError, match=message):
            read(tmp_path, {"x": Tensor(shape, F32)}, scaling)


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ([DATA[0], DATA[1] * np.nan], ONE, "sample 1 holds NaN"),
        ([DATA[0].astype(np.float64) * 1e300], ONE, "NaN or infinity"),
        ([DATA[0].T], ONE, r"has the shape \[3, 2\], but the model takes float32\[1, 2, 3\]"),
        ([DATA.astype(np.uint8)], ONE, "is uint8, but the model takes float32"),
        ([np.array([300])], {"x": Tensor((1,), I8)}, "values that int8 cannot"),
        ([(DATA[0], 7)], ONE, "without labels"),
        ([DATA], TWO, "is one array, but the model takes x, ids"),
        ([{"x": DATA}], TWO, "no 'ids'"),
        ([{"x": DATA, "ids": np.ones((3, 2), int)}], TWO, "hold 3 and 4 samples"),
        ("no/such/folder", ONE, "There is no calibration data"),
        (7, ONE, "a path or an iterable"),
    ],
)
def test_bad_samples_are_refused(source, inputs, message):
    with pytest.raises(OptionError, match=message):
        read(source, inputs)


def test_bad_files_are_refused(tmp_path):
    with pytest.raises(OptionError, match="holds no calibration data"):
        read(tmp_path)
    for name, message in (("a.npy", "not a NumPy file"), ("a.npz", "not a NumPy file"), ("a.jpg", "Cannot read")):
        (tmp_path / name).write_text("<html>")
        with pytest.raises(OptionError, match=message):
            read(tmp_path / name, {"x": Tensor((1, 3, 4, 4), F32)}, "0..1")


@pytest.mark.parametrize(("source", "message"), [([], "no sample"), (DATA[:0], "no sample"), (DATA * 0, "but zeros")])
def test_data_without_a_range_is_refused(source, message):
    module = module_of(lambda b, x: b.matmul(x, b.constant(np.ones((3, 3), F32))), **ONE)
    with pytest.raises(OptionError, match=message):
        quantize(module, Calibration(source), Settings())


def test_a_sample_may_use_the_names_of_a_signature():
    inputs = dict.fromkeys(("default_a:0", "default_b:0"), Tensor((2,), F32))
    data = Calibration(
        {"a": np.zeros(2), "default_b:0": np.ones(2)}, aliases=(("a", "default_a:0"), ("b", "default_b:0"))
    )
    (sample,) = data.samples(inputs)
    assert {name: array.tolist() for name, array in sample.items()} == {"default_a:0": [0, 0], "default_b:0": [1, 1]}
