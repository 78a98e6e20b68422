"""Random deformations of images, after InfiMNIST (Loosli, Canu and Bottou 2007)."""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

_KNOTS = 5
_FIELD = 0.07
"""The spread of the field at its knots, where half an image's side is 1: a pixel of MNIST."""
_SHIFT = 0.07
_THICKNESS = 0.3


def deform(images: Tensor, generator: Generator) -> Tensor:
    """Warp each image by a smooth random field, shift it, and thicken or thin its strokes.

    `images` is (rows, channels, height, width), and keeps its shape and type. Every random part
    is as likely as its mirror image, so a mirror symmetry of the data survives.
    """
    rows, _, height, width = images.shape
    knots = torch.randn(rows, 2, _KNOTS, _KNOTS, generator=generator).to(images.device)
    uniform = (2 * torch.rand(rows, 3, 1, 1, generator=generator) - 1).to(images.device)
    shift, thickness = uniform[:, :2] * _SHIFT, uniform[:, 2:] * _THICKNESS

    field = F.interpolate(knots * _FIELD, (height, width), mode="bicubic", align_corners=True)
    identity = torch.eye(2, 3, device=images.device)[None]
    grid = F.affine_grid(identity, [1, 1, height, width], align_corners=False)
    grid = grid + (field + shift).permute(0, 2, 3, 1)
    warped = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)

    # Thickening moves towards the brightest neighbour, and thinning towards the darkest.
    sign = thickness.sign()
    warped = warped.lerp(sign * F.max_pool2d(sign * warped, 3, 1, 1), thickness.abs())
    return (warped if images.is_floating_point() else warped.round()).to(images.dtype)
