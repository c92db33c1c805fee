"""Augmentations: each alters a whole batch ``[N, channels, rows, columns]`` of values in [0, 1].

They draw nothing themselves. Each image comes with its own numbers in [0, 1), ``[N, count]``.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

STRETCH = 0.15  # the most by which an entry of a warp's matrix departs from the identity's
SHIFT = 0.1  # of half the image's side
BLEED = 3.0  # the largest multiple of its neighbourhood's mean ink that a pixel gains
MARGIN = 8  # a crop is off centre by up to the side over this
JITTER = 0.4  # brightness, contrast and saturation are multiplied by 1 ± this at most


class Augmentation(NamedTuple):
    numbers: int  # for each image
    apply: Callable[[Tensor, Tensor], Tensor]


def warp(images: Tensor, numbers: Tensor) -> Tensor:
    """A small affine warp on a black ground, by six numbers."""
    linear, shift = (2 * numbers.reshape(-1, 2, 3) - 1).split([2, 1], -1)
    linear = torch.eye(2, device=images.device) + STRETCH * linear
    maps = torch.cat([linear, SHIFT * shift], -1)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    # Bilinear sampling would blur the training images, and test images are sharp.
    return F.grid_sample(images, grid, "bicubic", align_corners=False).clamp_(0, 1)


def thicken(images: Tensor, numbers: Tensor) -> Tensor:
    """White strokes bleed into their neighbours, as from a broader pen, by one number."""
    nearby = F.avg_pool2d(images, 3, stride=1, padding=1)
    return images.addcmul(nearby, BLEED * numbers[..., None, None]).clamp_(max=1)


def crop_and_flip(images: Tensor, numbers: Tensor) -> Tensor:
    """A crop of the image padded by reflection, mirrored half the time, by three numbers."""
    height, width = images.shape[2:]
    down, across, flip = numbers.split(1, 1)
    rows, columns = _window(height, down), _window(width, across)
    columns = torch.where(flip < 0.5, columns, columns.flip(1))
    places = (width * rows[:, :, None] + columns[:, None]).flatten(1)  # [N, rows · columns]
    planes = images.flatten(2)
    return planes.gather(2, places[:, None].expand_as(planes)).view_as(images)


def jitter(images: Tensor, numbers: Tensor) -> Tensor:
    """Scale the brightness, contrast and saturation of RGB images, by three numbers."""
    brightness, contrast, saturation = (1 + JITTER * (2 * numbers - 1)).T[..., None, None, None]
    red, green, blue = images.split(1, 1)
    grey = (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    mean = grey.mean((2, 3), keepdim=True)
    shared = brightness * ((1 - contrast) * mean + contrast * (1 - saturation) * grey)
    return shared.addcmul(images, brightness * contrast * saturation).clamp_(0, 1)


def _window(side: int, number: Tensor) -> Tensor:
    """The places ``[N, side]`` of a shifted window, reflected at both edges."""
    margin = side // MARGIN
    shift = (number * (2 * margin + 1)).long().clamp(max=2 * margin) - margin
    places = (torch.arange(side, device=number.device) + shift).abs()
    return places.minimum(2 * (side - 1) - places)


HANDWRITING = Augmentation(6, warp)
ANY_PEN = Augmentation(7, lambda x, u: thicken(warp(x, u[:, :6]), u[:, 6:]))
PHOTOGRAPHS = Augmentation(6, lambda x, u: jitter(crop_and_flip(x, u[:, :3]), u[:, 3:]))
