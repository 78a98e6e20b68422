"""Orthogonal matrices: uniform draws, and the nearest one to a given matrix."""

import torch
from torch import Generator, Tensor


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
