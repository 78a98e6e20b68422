"""Proposition 3.2 of Gulrajani and Hashimoto (2022), checked on a sample by the bootstrap."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from raydal.nn.projection import Spread

STANDARD_ERRORS = 3.0
"""How far a figure must be from its noise to count."""

_ORDERS = (3, 5, 7)


def noise_level(draws: Tensor) -> Tensor:
    """What a size that is all noise stays below, from bootstrap draws along the first axis."""
    mean = draws.mean(0)
    return mean + STANDARD_ERRORS * ((draws - mean).square().sum(0) / (len(draws) - 1)).sqrt()


@dataclass(frozen=True)
class SecondMomentConditions:
    """A diagnostic, not a certificate. Where it holds, no orthogonal symmetry is to be expected."""

    eigenvalues: NDArray[np.float64]
    """(d,), of the covariance, largest first."""
    gap_noise: NDArray[np.float64]
    """(d − 1,): the gap that sampling could open between two equal neighbouring eigenvalues."""
    orders: NDArray[np.int64]
    """(d,): the odd moment (3, 5 or 7) that is most clearly not zero along each eigenvector."""
    odd_moments: NDArray[np.float64]
    """(d,): its standardised value."""
    standard_errors: NDArray[np.float64]
    """(d,): its bootstrap standard error, with the eigenvectors estimated afresh."""

    @property
    def distinct(self) -> NDArray[np.bool_]:
        """Whether each eigenvalue differs from the next."""
        return -np.diff(self.eigenvalues) > self.gap_noise

    @property
    def skewed(self) -> NDArray[np.bool_]:
        """Whether the distribution is asymmetric along each eigenvector."""
        return np.abs(self.odd_moments) > STANDARD_ERRORS * self.standard_errors

    @property
    def holds(self) -> bool:
        return bool(self.distinct.all() and self.skewed.all())


def _odd_moments(x: Tensor) -> Tensor:
    """(orders, d), of centred columns."""
    standard = x / x.square().mean(0).sqrt().clamp(min=1e-300)
    power, square = standard, standard.square()
    return torch.stack([(power := power * square).mean(0) for _ in _ORDERS])


def check_second_moments(x: Tensor, resamples: int, generator: Generator) -> SecondMomentConditions:
    """Test each eigenvalue gap and each axis of `x`, (rows, d). Flat directions are left out."""
    components = Spread.of(x).components()
    y = (x - components.mean) @ components.axes
    eigenvalues = components.spreads.square()
    gaps, moments = [], []
    for _ in range(resamples):
        resample = y[torch.randint(len(y), (len(y),), generator=generator)]
        resample -= resample.mean(0)
        covariance = resample.T @ resample / len(y)
        # Two equal eigenvalues would be split by the gap of their 2 × 2 block of the error.
        error = covariance - eigenvalues.diag()
        gaps.append(torch.hypot(error.diagonal().diff(), 2 * error.diagonal(1)))
        axes = torch.linalg.eigh(covariance).eigenvectors.flip(1)
        moments.append(_odd_moments(resample @ (axes * axes.diagonal().sign())))

    odd, errors = _odd_moments(y), torch.stack(moments).std(0)
    clearest = (odd.abs() / errors).nan_to_num().argmax(0)
    axis = torch.arange(len(clearest))
    return SecondMomentConditions(
        eigenvalues.numpy(),
        noise_level(torch.stack(gaps)).numpy(),
        np.array(_ORDERS)[clearest.numpy()],
        odd[clearest, axis].numpy(),
        errors[clearest, axis].numpy(),
    )
