"""Random changes to rows that should leave their labels alone."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

_SHEAR, _LOG_ZOOM, _SHIFT, _LOG_GAIN = 0.2, 0.3, 0.15, 0.4


def perturb(x: Tensor, strength: float, generator: Generator) -> Tensor:
    """Noise with this spread on columns, or a random affine map of images, where 1 is usual."""
    if not strength:
        return x
    return (_noise if x.ndim == 2 else _affine)(x, strength, generator)


def _noise(x: Tensor, spread: float, generator: Generator) -> Tensor:
    # Uniform noise is several times cheaper to draw than normal noise.
    uniform = torch.rand(x.shape, generator=generator, device=x.device)
    return x.add(uniform.sub_(0.5), alpha=spread * math.sqrt(12))


def _ends(images: Tensor, axis: int) -> Tensor:
    return torch.stack([images.select(axis, 0), images.select(axis, -1)], axis)


def _affine(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Turn, shear, zoom and shift each image, and scale each of its channels."""

    def uniform(limit: float, *shape: int) -> Tensor:
        draws = torch.rand(len(images), *shape, generator=generator, device=images.device)
        return (2 * draws - 1) * limit * strength

    linear = torch.eye(2, device=images.device) + uniform(_SHEAR, 2, 2)
    linear, shift = linear * uniform(_LOG_ZOOM, 1, 1).exp(), uniform(_SHIFT, 2, 1)
    # This is `affine_grid` of each frame, as one product and not one an image.
    plain = F.affine_grid(torch.eye(2, 3).to(linear)[None], [1, *images.shape[1:]], False)
    grid = torch.addmm(shift.flatten(0, 1), linear.flatten(0, 1), plain.view(-1, 2).T)
    grid = grid.view(len(images), 2, *images.shape[2:]).movedim(1, 3)
    # Reflecting or repeating the edge would smear a figure that touches it.
    edge = (_ends(images, 2).mean((2, 3)) + _ends(images, 3).mean((2, 3))) / 2
    background = edge[:, :, None, None]
    moved = F.grid_sample(images - background, grid, align_corners=False) + background
    return moved * uniform(_LOG_GAIN, images.shape[1], 1, 1).exp()
