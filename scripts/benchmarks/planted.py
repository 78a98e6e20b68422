"""Small distributions with a known symmetry, and their twins without one."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]

_MIXING = np.array([[2.0, 0.5, 0, 0.3], [-1, 1, 0.4, 0], [0.2, 0, 0.5, 1], [0, 1.5, -1, 0.5]])
_SHEAR = np.array([[1.0, 0, 0], [2, -1, 0], [0, 0, 1]])
"""Its own inverse, and far from orthogonal."""


def skewed(rng: np.random.Generator, rows: int, dim: int) -> Rows:
    """Independent, centred gamma coordinates of unit variance, each with a skew of its own."""
    shapes = 0.5 * 2.2 ** np.arange(dim)
    return (rng.gamma(shapes, size=(rows, dim)) - shapes) / np.sqrt(shapes)


def _randomised(rng: np.random.Generator, x: Rows, symmetry: Rows, order: int) -> Rows:
    powers = np.stack([np.linalg.matrix_power(symmetry, k) for k in range(order)])
    return np.einsum("nij,nj->ni", powers[rng.integers(order, size=len(x))], x)


def reflection(rng: np.random.Generator, rows: int, symmetric: bool) -> Rows:
    normal = np.array([1.0, 2, 2]) / 3
    mirror = np.eye(3) - 2 * np.outer(normal, normal)
    return _randomised(rng, skewed(rng, rows, 3), mirror, 2 if symmetric else 1)


def rotation(rng: np.random.Generator, rows: int, symmetric: bool) -> Rows:
    """A third of a turn about the diagonal. The shear keeps mirror symmetries out."""
    x = skewed(rng, rows, 3) @ np.array([[1, 0.8, 0], [0, 1, 0], [0, 0, 0.6]])
    return _randomised(rng, x, np.roll(np.eye(3), 1, axis=0), 3 if symmetric else 1)


def non_orthogonal(rng: np.random.Generator, rows: int, symmetric: bool) -> Rows:
    return _randomised(rng, skewed(rng, rows, 3), _SHEAR, 2 if symmetric else 1) + np.arange(3)


def gaussian_plane(rng: np.random.Generator, rows: int, symmetric: bool) -> Rows:
    x = skewed(rng, rows, 4)
    if symmetric:
        x[:, 2:] = rng.normal(size=(rows, 2))
    return x @ _MIXING


PLANTED: dict[str, Callable[[np.random.Generator, int, bool], Rows]] = {
    "reflection": reflection,
    "three-fold rotation": rotation,
    "non-orthogonal": non_orthogonal,
    "Gaussian plane": gaussian_plane,
}
