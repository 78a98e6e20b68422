"""Sufficient conditions for having no symmetry, tested on a sample by the bootstrap.

These are Propositions 3.2 (second moments) and 3.3 (third moments) of Gulrajani and Hashimoto
(2022). Unlike Algorithm 1 they are diagnostics, and carry no guarantee.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from raydal.certification.moments import axes, rotated, third_moment
from raydal.nn.projection import Spread

_STANDARD_ERRORS = 3.0
"""A figure is significant if it exceeds its noise by this many bootstrap standard errors."""

_ORDERS = (3, 5, 7)
"""The odd moments that can show an asymmetry along an axis."""

_EXTRA_TERMS = 2
"""A CP decomposition may have this many more terms than the tensor's multilinear rank."""
_STARTS = 3
_SWEEPS = 200
_ROUNDING = 1e-9


def _noise_level(draws: Tensor) -> Tensor:
    """The upper limit of a statistic that is pure noise, from (resamples, ...) bootstrap draws."""
    mean = draws.mean(0)
    return mean + _STANDARD_ERRORS * ((draws - mean).square().sum(0) / (len(draws) - 1)).sqrt()


@dataclass(frozen=True)
class SecondMomentConditions:
    """The test of Proposition 3.2: distinct eigenvalues, and skew along every eigenvector.

    Where it holds, no orthogonal symmetry is to be expected. It is a diagnostic, not a certificate.
    """

    eigenvalues: NDArray[np.float64]
    """(d,): the eigenvalues of the covariance, largest first."""
    gap_noise: NDArray[np.float64]
    """(d − 1,): the gap that sampling could open between two equal neighbouring eigenvalues."""
    orders: NDArray[np.int64]
    """(d,): the odd moment (3, 5 or 7) that is most clearly not zero along each eigenvector."""
    odd_moments: NDArray[np.float64]
    """(d,): the standardised value of that moment."""
    standard_errors: NDArray[np.float64]
    """(d,): the moment's bootstrap standard error, with the eigenvectors estimated afresh."""

    @property
    def distinct(self) -> NDArray[np.bool_]:
        """Whether each eigenvalue differs from the next."""
        return -np.diff(self.eigenvalues) > self.gap_noise

    @property
    def skewed(self) -> NDArray[np.bool_]:
        """Whether the distribution is asymmetric along each eigenvector."""
        return np.abs(self.odd_moments) > _STANDARD_ERRORS * self.standard_errors

    @property
    def holds(self) -> bool:
        return bool(self.distinct.all() and self.skewed.all())


def _odd_moments(x: Tensor) -> Tensor:
    """The (orders, d) standardised odd moments of the centred columns of `x`."""
    standard = x / x.square().mean(0).sqrt().clamp(min=1e-300)
    power, square = standard, standard.square()
    return torch.stack([(power := power * square).mean(0) for _ in _ORDERS])


def check_second_moments(x: Tensor, resamples: int, generator: Generator) -> SecondMomentConditions:
    """Test Proposition 3.2 on `x`, (rows, d). Directions without variance are left out."""
    components = Spread.of(x).components()
    y = (x - components.mean) @ components.axes
    eigenvalues = components.spreads.square()
    gaps, moments = [], []
    for _ in range(resamples):
        (resample,) = _resample([y], generator)
        resample -= resample.mean(0)
        covariance = resample.T @ resample / len(y)
        # Two equal eigenvalues would be split by the gap of their 2 × 2 block of the error.
        error = covariance - eigenvalues.diag()
        gaps.append(torch.hypot(error.diagonal().diff(), 2 * error.diagonal(1)))
        eigenvectors = torch.linalg.eigh(covariance).eigenvectors.flip(1)
        moments.append(_odd_moments(resample @ (eigenvectors * eigenvectors.diagonal().sign())))

    odd, errors = _odd_moments(y), torch.stack(moments).std(0)
    clearest = (odd.abs() / errors).nan_to_num().argmax(0)
    axis = torch.arange(len(clearest))
    return SecondMomentConditions(
        eigenvalues=eigenvalues.numpy(),
        gap_noise=_noise_level(torch.stack(gaps)).numpy(),
        orders=np.array(_ORDERS)[clearest.numpy()],
        odd_moments=odd[clearest, axis].numpy(),
        standard_errors=errors[clearest, axis].numpy(),
    )


@dataclass(frozen=True)
class ThirdMomentConditions:
    """The test of Proposition 3.3: the third moment has a unique CP decomposition.

    A CP (canonical polyadic) decomposition writes the tensor as a weighted sum of rank-one terms.
    Where the test holds, no linear symmetry is to be expected. It is a diagnostic, not a
    certificate.
    """

    dim: int
    """The dimension of the whitened data."""
    rank: int
    """Condition 1: the multilinear rank of the third moment, as far as it exceeds the noise."""
    weights: NDArray[np.float64]
    """(terms,): the CP weights, largest first, for factors of unit norm after whitening."""
    factors: NDArray[np.float64]
    """(terms, columns): the factors in the data's own columns."""
    residual: float
    """The share of the tensor's norm that the decomposition leaves unexplained."""
    noise: float
    """The share of the tensor's norm that sampling noise could explain."""
    unique: bool
    """Condition 2: the decomposition fits within the noise, and meets Kruskal's condition."""
    distinct: NDArray[np.bool_]
    """(terms,): whether a weight differs from all the others. False unless `unique`."""

    @property
    def distinct_weights(self) -> bool:
        """Condition 3: the decomposition is unique, and no two weights are equal."""
        return self.unique and bool(self.distinct.all())

    @property
    def pinned(self) -> NDArray[np.float64]:
        """(columns, k): an orthonormal basis of the subspace that every symmetry leaves fixed."""
        basis = np.linalg.svd(self.factors[self.distinct].T, full_matrices=False)[0]
        return basis[:, : self.rank]

    @property
    def holds(self) -> bool:
        """Whether all three conditions are met, and the rank is full."""
        return self.distinct_weights and self.rank == self.dim


def _pair_moment(views: Sequence[Tensor]) -> Tensor:
    """The covariance of one view, or the mean of x ⊗ x′ over two views of three."""
    if len(views) == 1:
        return Spread.of(views[0]).covariance
    cross = torch.stack([x.T @ y for x, y in itertools.permutations(views, 2)])
    return cross.mean(0) / len(views[0])


def _resample(views: Sequence[Tensor], generator: Generator) -> list[Tensor]:
    rows = torch.randint(len(views[0]), (len(views[0]),), generator=generator)
    return [view[rows] for view in views]


def _whiten(
    views: Sequence[Tensor], resamples: int, generator: Generator
) -> tuple[list[Tensor], Tensor]:
    """Transform the views to a pair moment of I. Also returns the matrix that takes them back."""
    if len(views) == 1:
        spread = Spread.of(views[0])
        components = spread.components(spread.deviations())
        return [components.whitening()(views[0])], components.colouring()
    # The views differ by noise of their own, so only part of their space is shared. Scaling by
    # the full second moment first makes the test of that part blind to the columns' mixing.
    pooled = torch.cat(list(views))
    full = Spread(pooled.new_zeros(pooled.shape[1]), pooled.T @ pooled / len(pooled))
    components = full.components(full.deviations())
    views = [components.whitening()(view) for view in views]
    pair = _pair_moment(views)
    errors = [_pair_moment(_resample(views, generator)) - pair for _ in range(resamples)]
    values, vectors = torch.linalg.eigh(pair)
    shared = values > _noise_level(torch.linalg.matrix_norm(torch.stack(errors), ord=2))
    roots, vectors = values[shared].sqrt(), vectors[:, shared]
    return [view @ (vectors / roots) for view in views], components.colouring() @ (vectors * roots)


def _whitened_moment(views: Sequence[Tensor], dtype: torch.dtype = torch.float64) -> Tensor:
    """The symmetric third moment of nearly white views, once they are made exactly white."""
    values, vectors = torch.linalg.eigh(_pair_moment(views))
    root = vectors / values.clamp(min=_ROUNDING).sqrt() @ vectors.T
    centred = [views[0] - views[0].mean(0)] if len(views) == 1 else views
    moment = third_moment(*((view @ root).to(dtype) for view in centred)).double()
    return torch.stack([moment.permute(p) for p in itertools.permutations(range(3))]).mean(0)


def _decompose(tensor: Tensor, start: Tensor) -> tuple[Tensor, Tensor, float]:
    """Fit a CP decomposition by alternating least squares, from the (rank, terms) factors `start`.

    Returns the positive weights, the unit factors as columns, and the norm of the residual.
    """
    import tensorly  # slow to import
    from tensorly.decomposition import parafac

    terms = start.shape[1]
    with tensorly.backend_context("numpy", local_threadsafe=True):
        init = (np.ones(terms), [start.numpy().copy() for _ in range(3)])
        fit = parafac(tensor.numpy(), terms, _SWEEPS, init, tol=1e-9, l2_reg=_ROUNDING)
    factors = torch.nn.functional.normalize(torch.from_numpy(fit.factors[0]), dim=0)
    # The unique decomposition of a symmetric tensor is symmetric, so one mode's factors do for all.
    cubes = torch.einsum("ir,jr,kr->ijkr", factors, factors, factors).flatten(0, 2)
    weights = torch.linalg.pinv(cubes.T @ cubes, hermitian=True) @ (cubes.T @ tensor.flatten())
    residual = float((cubes @ weights - tensor.flatten()).norm())
    return weights.abs(), factors * weights.sign(), residual


def _shortest_decomposition(
    core: Tensor, noise: float, generator: Generator
) -> tuple[Tensor, Tensor, float]:
    """The CP fit with the fewest terms whose residual is within `noise`.

    If there is none, the result is the best fit with as many terms as the rank.
    """
    rank = len(core)
    # Beyond (3r − 2) / 2 terms Kruskal's condition cannot hold.
    most = max(rank, min(rank + _EXTRA_TERMS, (3 * rank - 2) // 2))
    lengths = range(rank, most + 1)
    starts = {terms: [_start(core, terms, generator) for _ in range(_STARTS)] for terms in lengths}

    @functools.cache
    def best(terms: int) -> tuple[Tensor, Tensor, float]:
        return min((_decompose(core, start) for start in starts[terms]), key=lambda fit: fit[2])

    if best(rank)[2] <= noise or best(most)[2] > noise:
        return best(rank)
    return next(fit for fit in map(best, lengths) if fit[2] <= noise)


def _start(core: Tensor, terms: int, generator: Generator) -> Tensor:
    """Initial factors: the eigenvectors of a random slice, exact if the factors are orthogonal."""
    draws = torch.randn(len(core), 1 + terms - len(core), generator=generator, dtype=core.dtype)
    return torch.cat([torch.linalg.eigh(core @ draws[:, 0]).eigenvectors, draws[:, 1:]], dim=1)


def _independence(factors: Tensor) -> float:
    """The least singular value of any r of the factors. If it is not 0, the Kruskal rank is r."""
    rank, terms = factors.shape
    subsets = torch.tensor(list(itertools.combinations(range(terms), rank)))
    return float(torch.linalg.svdvals(factors.T[subsets]).min())


def check_third_moments(
    views: Sequence[Tensor], resamples: int, generator: Generator
) -> ThirdMomentConditions:
    """Test the three conditions of Proposition 3.3.

    `views` holds one (rows, d) sample, or three exchangeable views of each row, such as three words
    of a document (Remark 3.4).
    """
    views, colouring = _whiten([view.double() for view in views], resamples, generator)
    columns, dim = colouring.shape
    rank_zero = ThirdMomentConditions(
        dim=dim,
        rank=0,
        weights=np.zeros(0),
        factors=np.zeros((0, columns)),
        residual=1.0,
        noise=1.0,
        unique=False,
        distinct=np.zeros(0, bool),
    )
    if not dim:
        return rank_zero
    moment = _whitened_moment(views)
    # The draws only measure the noise, which is far above the rounding of float32.
    resampled = (_resample(views, generator) for _ in range(resamples))
    draws = torch.stack([_whitened_moment(each, torch.float32) for each in resampled])
    floor = _noise_level(torch.linalg.matrix_norm((draws - moment).flatten(2), ord=2)) + _ROUNDING
    rank = int((torch.linalg.svdvals(moment.flatten(1)) > floor).sum())
    if not rank:
        return rank_zero

    basis = axes(moment)[:, :rank]
    core, cores = rotated(moment, basis), rotated(draws, basis)
    noise = float(_noise_level((cores - core).flatten(1).norm(dim=1))) + _ROUNDING
    weights, factors, residual = _shortest_decomposition(core, noise, generator)
    order = weights.argsort(descending=True)
    weights, factors = weights[order], factors[:, order]

    unique, distinct = False, torch.zeros(len(weights), dtype=torch.bool)
    if residual <= noise:
        refits = [_decompose(each, factors) for each in cores]
        drifts = torch.stack([refit[1] - factors for refit in refits])
        unique = (
            _independence(factors) > _noise_level(torch.linalg.matrix_norm(drifts, ord=2)).item()
        )
        redrawn = torch.stack([refit[0] for refit in refits])
        errors = (redrawn[:, :, None] - redrawn[:, None]).std(0)
        tied = (weights[:, None] - weights).abs() <= _STANDARD_ERRORS * errors + _ROUNDING
        distinct = (tied.sum(1) == 1) & unique
    size = float(core.norm())
    return ThirdMomentConditions(
        dim=dim,
        rank=rank,
        weights=weights.numpy(),
        factors=(colouring @ basis @ factors).T.numpy(),
        residual=residual / size,
        noise=noise / size,
        unique=unique,
        distinct=distinct.numpy(),
    )
