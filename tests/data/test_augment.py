import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torch.nn import functional as F

from fastvrf.data import augment
from fastvrf.data.generators import indexed_uniforms


def test_warps_are_centered_on_the_identity_and_stay_mild():
    blob = torch.zeros(64, 1, 28, 28)
    blob[..., 10:18, 10:18] = 1
    torch.testing.assert_close(augment.warp(blob, torch.full((64, 6), 0.5)), blob)
    warped = augment.warp(blob, indexed_uniforms(0, 0, range(64), 6).float())
    overlap = (warped * blob).sum((1, 2, 3)) / 64
    assert 0.4 < overlap.min() < 0.9


def test_a_stroke_grows_from_one_pixel_to_three():
    stroke = torch.zeros(3, 1, 5, 5)
    stroke[..., 2] = 1
    across = augment.thicken(stroke, torch.tensor([[0.0], [0.5], [1.0]]))[:, 0, 2]
    expected = torch.tensor([[0, 0, 1, 0, 0], [0, 0.5, 1, 0.5, 0], [0, 1, 1, 1, 0]])
    torch.testing.assert_close(across, expected)


@pytest.mark.parametrize(  # a number just below 1 may round to 1 in float32
    ("numbers", "top", "left"), [([0, 0.5, 0], 0, 2), ([1, 0, 0.9], 8, 0), ([0.5, 1, 0.4], 4, 4)]
)
def test_a_crop_is_a_window_on_the_reflected_image(numbers, top, left):
    image = torch.rand(1, 3, 32, 16)
    window = F.pad(image, [2, 2, 4, 4], "reflect")[..., top : top + 32, left : left + 16]
    expected = window.flip(-1) if numbers[2] > 0.5 else window
    assert torch.equal(augment.crop_and_flip(image, torch.tensor([numbers])), expected)


def test_jitter_agrees_with_pillow():
    pixels = np.random.default_rng(0).integers(60, 160, (8, 8, 3), np.uint8)
    image = Image.fromarray(pixels)
    steps = [
        (ImageEnhance.Brightness, 1.2),
        (ImageEnhance.Contrast, 0.6),
        (ImageEnhance.Color, 1.4),
    ]
    for enhancer, factor in steps:
        image = enhancer(image).enhance(factor)
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    ours = 255 * augment.jitter(x, torch.tensor([[0.75, 0, 1]]))[0].permute(1, 2, 0)
    np.testing.assert_allclose(ours, image, atol=3)  # Pillow rounds down after each step


@pytest.mark.parametrize("kind", [augment.HANDWRITING, augment.ANY_PEN, augment.PHOTOGRAPHS])
def test_values_stay_in_range_and_on_their_device(kind):
    images, numbers = torch.rand(64, 3, 16, 16).round(), torch.rand(64, kind.uniforms_per_image)
    least, most = kind.apply(images, numbers).aminmax()
    assert 0 <= least < most <= 1 + 1e-6
    assert kind.apply(images.to("meta"), numbers.to("meta")).shape == images.shape
