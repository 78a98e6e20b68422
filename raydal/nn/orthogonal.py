"""Orthogonal matrices: uniform draws, and the nearest one to a given matrix."""

import math

import torch
from torch import Generator, Tensor

_WEAKEST = 1e-4


def haar(dim: int, generator: Generator) -> Tensor:
    """A uniform draw from O(dim), in float64. Both signs of the determinant are equally likely."""
    q, r = torch.linalg.qr(torch.randn(dim, dim, generator=generator, dtype=torch.float64))
    # QR fixes the signs by a convention of its own, which is not uniform (Mezzadri 2007).
    rotation: Tensor = q * r.diagonal().sign()
    return rotation


def polar(matrix: Tensor) -> Tensor:
    """The nearest matrix with orthonormal rows or columns, over any leading axes."""
    u, _, vt = torch.linalg.svd(matrix, full_matrices=False)
    nearest: Tensor = u @ vt
    return nearest


def near_polar(matrices: Tensor) -> Tensor:
    """`polar` of a stack of square matrices by products alone, which is several times faster.

    This is the scaled Newton–Schulz iteration (Chen and Chow 2014). A direction that is weaker
    than `_WEAKEST` of a matrix's norm comes out too short.
    """
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-30)
    least = _WEAKEST
    while least < 1 - 1e-7:
        scale = math.sqrt(3 / (1 + least + least**2))
        x = torch.baddbmm(x, x, x.mT.bmm(x), beta=1.5 * scale, alpha=-0.5 * scale**3)
        least = 1.5 * scale * least - 0.5 * (scale * least) ** 3
    return x
