import cv2
import numpy as np
import pytest
from PIL import Image

import mmcompat
from tests.datasets import Case, assert_same_samples

COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (9, 9, 200)]


def with_palette(image, colours=COLOURS, indices=None):
    image = Image.frombytes("P", image.size, (np.asarray(image) if indices is None else indices).tobytes())
    image.putpalette([part for colour in colours for part in colour])
    return image


def optimised(image):
    """As PNG optimisers do it: a grey palette of the file's own values."""
    values, indices = np.unique(np.asarray(image), return_inverse=True)
    return with_palette(
        image, [(value,) * 3 for value in values[::-1].tolist()], (len(values) - 1 - indices).astype(np.uint8)
    )


FORMS = {
    "rgb": lambda image: image.convert("RGB"),
    "rgba": lambda image: image.convert("RGBA"),
    "grey with alpha": lambda image: image.convert("LA"),
    "16-bit": lambda image: Image.fromarray(np.asarray(image).astype(np.uint16)),
    "palette": with_palette,
    "palette cut after its last index": lambda image: with_palette(image, COLOURS[: np.max(image) + 1]),
    "one grey palette for display": lambda image: with_palette(image, [(80 * index,) * 3 for index in range(4)]),
    "optimised": optimised,
}


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path, "detectors")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.patch("map-read")
def test_gives_the_labels(case, form):
    clean = case.loaded()
    case.change_maps(FORMS[form])
    assert_same_samples(case.loaded(), clean)
    assert case.codes("note") == {"map-formats"} and not case.codes("error")


def test_one_bit_and_wide_values(case):
    case.change_image("train_maps/1.png", lambda image: image.point(lambda value: 255 * (value > 0)).convert("1"))
    cv2.imwrite(str(case.folder / "train_maps/2.png"), np.full((64, 64, 3), 300, np.uint16))
    first, second, *_ = case.loaded()
    assert set(np.unique(first[4])) == {0, 1} and set(np.unique(second[4])) == {300}


def test_painted_maps_need_their_colours(case):
    clean = case.loaded()
    case.change_maps(lambda image: with_palette(image).convert("RGB"))
    with pytest.raises(mmcompat.UserError, match=r"(?s)1\.png: it has the colours #000000, #"):
        case.loaded()
    case.settings["mmcompat_cfg"].update(map_colours=COLOURS)
    assert_same_samples(case.loaded(), clean)


def test_palettes_that_disagree_stop(case):
    case.change_maps(with_palette)
    case.change_image("train_maps/3.png", lambda image: with_palette(image, COLOURS[::-1]))
    assert case.codes("error") == {"map-palettes"}
    with pytest.raises(mmcompat.UserError, match="palette"):
        case.loaded()


@pytest.mark.patch("map-names")
def test_found_whatever_the_extension(case):
    clean = case.loaded()
    (case.folder / "train/1.jpg").rename(case.folder / "train/jpg.1.JPEG")
    (case.folder / "train_maps/1.png").rename(case.folder / "train_maps/jpg.1.PNG")
    case.train["images"][0]["file_name"] = "jpg.1.JPEG"
    assert_same_samples(case.loaded(), clean)
