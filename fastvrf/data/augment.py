"""Augmentations: each alters a whole batch ``[N, channels, rows, columns]`` of values in [0, 1].

They draw nothing themselves. Each image comes with its own uniform random numbers in [0, 1), and
the argument ``uniforms``, ``[N, count]``, holds those.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_STRETCH = 0.15  # by which an entry of a warp's matrix departs from the identity's
MAX_SHIFT = 0.1  # of a warp, as a share of half the image's side
MAX_BLEED = 3.0  # the multiple of its neighborhood's mean ink that a pixel may gain
CROP_MARGIN_DIVISOR = 8  # a crop is off center by up to the side over this
MAX_JITTER = 0.4  # brightness, contrast and saturation are multiplied by 1 ± this at most
RED_LUMA, GREEN_LUMA, BLUE_LUMA = 0.299, 0.587, 0.114  # each channel's share of gray


class Augmentation(NamedTuple):
    """A random distortion of images.

    Attributes:
        uniforms_per_image: how many random numbers it takes for each image.
        apply: distorts a batch of images by their numbers.
    """

    uniforms_per_image: int
    apply: Callable[[Tensor, Tensor], Tensor]


def warp(images: Tensor, uniforms: Tensor) -> Tensor:
    """Apply a small affine warp to each image, on a black ground. ``uniforms`` is ``[N, 6]``."""
    signed = 2 * uniforms.reshape(-1, 2, 3) - 1
    stretch, shift = signed.split([2, 1], -1)
    linear = torch.eye(2, device=images.device) + MAX_STRETCH * stretch
    affine = torch.cat([linear, MAX_SHIFT * shift], -1)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    # Bilinear sampling would blur the training images, and test images are sharp.
    return F.grid_sample(images, grid, "bicubic", align_corners=False).clamp_(0, 1)


def thicken(images: Tensor, uniforms: Tensor) -> Tensor:
    """Widen white strokes, as a broader pen would. ``uniforms`` is ``[N, 1]``."""
    nearby_ink = F.avg_pool2d(images, 3, stride=1, padding=1)
    return images.addcmul(nearby_ink, MAX_BLEED * uniforms[..., None, None]).clamp_(max=1)


def crop_and_flip(images: Tensor, uniforms: Tensor) -> Tensor:
    """Shift each image, reflecting it at the edges, and mirror half. ``uniforms`` is ``[N, 3]``."""
    height, width = images.shape[2:]
    down, across, flip = uniforms.split(1, 1)
    rows = _shifted_window(height, down)
    columns = _shifted_window(width, across)
    columns = torch.where(flip < 0.5, columns, columns.flip(1))
    indices = (width * rows[:, :, None] + columns[:, None]).flatten(1)  # [N, rows · columns]
    planes = images.flatten(2)
    return planes.gather(2, indices[:, None].expand_as(planes)).view_as(images)


def jitter(images: Tensor, uniforms: Tensor) -> Tensor:
    """Scale the brightness, contrast and saturation of RGB images. ``uniforms`` is ``[N, 3]``."""
    factors = 1 + MAX_JITTER * (2 * uniforms - 1)
    brightness, contrast, saturation = factors.T[..., None, None, None]
    red, green, blue = images.split(1, 1)
    gray = (RED_LUMA * red).add_(green, alpha=GREEN_LUMA).add_(blue, alpha=BLUE_LUMA)
    mean = gray.mean((2, 3), keepdim=True)
    offset = brightness * ((1 - contrast) * mean + contrast * (1 - saturation) * gray)
    return offset.addcmul(images, brightness * contrast * saturation).clamp_(0, 1)


def warp_and_thicken(images: Tensor, uniforms: Tensor) -> Tensor:
    """Warp drawings, and then widen their strokes. ``uniforms`` is ``[N, 7]``."""
    return thicken(warp(images, uniforms[:, :6]), uniforms[:, 6:])


def crop_flip_and_jitter(images: Tensor, uniforms: Tensor) -> Tensor:
    """Shift and mirror photographs, and then change their colors. ``uniforms`` is ``[N, 6]``."""
    return jitter(crop_and_flip(images, uniforms[:, :3]), uniforms[:, 3:])


def _shifted_window(side: int, uniform: Tensor) -> Tensor:
    """Return the pixel indices ``[N, side]`` of a shifted window, reflected at both edges."""
    margin = side // CROP_MARGIN_DIVISOR
    shift = (uniform * (2 * margin + 1)).long().clamp(max=2 * margin) - margin
    indices = (torch.arange(side, device=uniform.device) + shift).abs()
    return indices.minimum(2 * (side - 1) - indices)


HANDWRITING = Augmentation(6, warp)
ANY_PEN = Augmentation(7, warp_and_thicken)
PHOTOGRAPHS = Augmentation(6, crop_flip_and_jitter)
