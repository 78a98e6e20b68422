"""Small distributions with a known symmetry, and their twins without one."""

from collections.abc import Callable

import numpy as np
import scipy.signal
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


def mirrored_labels(
    rng: np.random.Generator, rows: int, share: float
) -> tuple[Rows, NDArray[np.int64]]:
    """The sign of the first column is a symmetry. It is the label of a `share` of the rows."""
    x, by_sign = skewed(rng, rows, 3), rng.random(rows) < share
    x[:, 0] = rng.choice([-1, 1], rows) * (2 + 0.3 * rng.normal(size=rows))
    x[:, 1] += np.where(by_sign, 8, 0)
    other = ~by_sign & (rng.random(rows) < 0.4)
    x[:, 2] += np.where(other, 9, 0)
    return x, np.where(by_sign, 2 + (x[:, 0] > 0), other)


def series(rng: np.random.Generator, rows: int, dim: int, correlation: float) -> Rows:
    """A stationary Gaussian AR(1) series, whose law every rotation leaves as it is."""
    noise = rng.normal(size=(rows, dim)) * np.sqrt(1 - correlation**2)
    start = correlation * rng.normal(size=(1, dim))
    return np.asarray(scipy.signal.lfilter([1], [1, -correlation], noise, axis=0, zi=start)[0])


def skewed_classes(rng: np.random.Generator, rows: int, dim: int) -> Rows:
    """Three classes of independent gamma coordinates, of which some are much alike by chance."""
    labels, shapes = rng.choice(3, rows, p=rng.dirichlet([8] * 3)), rng.uniform(1, 6, dim)
    x = (rng.gamma(shapes, size=(rows, dim)) - shapes) / np.sqrt(shapes)
    return np.asarray(x + rng.normal(size=(3, dim))[labels])


PLANTED: dict[str, Callable[[np.random.Generator, int, bool], Rows]] = {
    "reflection": reflection,
    "three-fold rotation": rotation,
    "non-orthogonal": non_orthogonal,
    "Gaussian plane": gaussian_plane,
}
