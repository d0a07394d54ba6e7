import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmcompat.validation.copies import Fingerprint, find_copies, thumbnail


def scene(seed):
    colours = np.random.default_rng(seed).integers(90, 256, (12, 16, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((640, 480), Image.BICUBIC)


def are_copies(folder, first, second):
    sides = []
    for name, image in (("train.jpg", first), ("val.jpg", second)):
        image.save(folder / name, quality=60)
        sides.append([Fingerprint(str(folder / name), name, thumbnail(image))])
    return bool(list(find_copies(*sides)))


@pytest.mark.parametrize("seed", range(4))
def test_a_resized_picture_is_a_copy(seed, tmp_path):
    assert are_copies(tmp_path, scene(seed), scene(seed).resize((200 + 100 * seed, 150 + 75 * seed)))


@pytest.mark.parametrize("seed", range(4))
def test_a_fixed_camera_with_one_more_small_object_is_not(seed, tmp_path):
    later = scene(seed)
    ImageDraw.Draw(later).ellipse((100 * seed + 50, 200, 100 * seed + 66, 220), fill="black")
    assert not are_copies(tmp_path, scene(seed), later)
