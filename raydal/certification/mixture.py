"""A mixture of Student-t distributions with full covariances, fitted by EM.

Heavy tails limit the influence of outliers on a map. scikit-learn has only the Gaussian mixture,
and only on the CPU.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.nn.checkpoints import current_progress
from raydal.nn.products import product

_DEGREES_OF_FREEDOM = 4.0
_PRIOR_ROWS = 0.015
_RIDGE = 1e-3
_K_MEANS_STEPS = 5
_EM_STEPS = 6
_VALUES_A_CHUNK = 1 << 20
_MOST_VALUES_KEPT = 1 << 26


class Sample:
    """A (rows, d) sample, expanded into the distinct entries of [x, 1] ⊗ [x, 1] for each row.

    A Mahalanobis distance is linear in those products, so an EM step is two matrix multiplications.
    """

    def __init__(self, x: Tensor) -> None:
        self.x = x
        self.size = x.shape[1] + 1
        self._upper = tuple(torch.triu_indices(self.size, self.size, device=x.device))
        width = len(self._upper[0])
        self.chunks = x.split(max(256, _VALUES_A_CHUNK // width))
        small = len(x) * width <= _MOST_VALUES_KEPT
        self._kept = [self._multiply(chunk) for chunk in self.chunks] if small else None

    def _multiply(self, chunk: Tensor) -> Tensor:
        padded = F.pad(chunk, (0, 1), value=1.0).T.contiguous()
        return torch.cat([padded[i] * padded[i:] for i in range(self.size)])

    def products(self) -> Iterator[Tensor]:
        """Yield a (products, rows) tensor for each chunk. A CPU is fastest along the long axis."""
        return iter(self._kept or map(self._multiply, self.chunks))

    def fold(self, forms: Tensor) -> Tensor:
        """The (components, products) weights that give [x, 1]ᵀ F [x, 1] for each form F."""
        doubled = 2 * forms - forms.diagonal(dim1=1, dim2=2).diag_embed()
        return doubled[:, *self._upper].to(self.x)

    def unfold(self, sums: Tensor) -> Tensor:
        """Arrange (components, products) sums as symmetric (components, d+1, d+1) matrices."""
        upper = sums.new_zeros(len(sums), self.size, self.size)
        upper[:, *self._upper] = sums
        return upper + upper.triu(1).mT


class Expectation(NamedTuple):
    """The result of an E step, in float64."""

    log_likelihood: float
    """The mean log-likelihood of the rows, up to a constant that depends only on the dimension."""
    counts: Tensor
    """(components,): the sum of each component's responsibilities."""
    scatter: Tensor
    """(components, d+1, d+1): Σ [x, 1] [x, 1]ᵀ by responsibility, with tail rows weighted down."""


class Mixture(NamedTuple):
    """The parameters of a Student-t mixture, in the form that the E step uses."""

    forms: Tensor
    """(components, d+1, d+1): the squared Mahalanobis distance as a quadratic form in [x, 1]."""
    log_weights: Tensor
    """(components,): the log of each mixing weight over the root of the covariance's
    determinant."""

    def _chunks(self, sample: Sample) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each chunk's products, ν + distance² and joint log-densities.

        The last two are (components, rows).
        """
        folded, log_weights = sample.fold(self.forms), self.log_weights.to(sample.x)[:, None]
        for products in sample.products():
            spread = product(folded, products).clamp_(min=0).add_(_DEGREES_OF_FREEDOM)
            yield products, spread, spread.log().mul_(-_exponent(sample) / 2).add_(log_weights)

    def log_likelihood(self, sample: Sample) -> float:
        """The mean log-likelihood of `expect`, at half the cost."""
        sums = (joint.logsumexp(0).sum(dtype=torch.float64) for *_, joint in self._chunks(sample))
        return float(sum(sums)) / len(sample.x)

    def likeliest(self, sample: Sample) -> Tensor:
        """The number of each row's likeliest component."""
        return torch.cat([joint.argmax(0) for *_, joint in self._chunks(sample)])

    def expect(self, sample: Sample) -> Expectation:
        """The E step: the log-likelihood of the sample, and its sufficient statistics."""
        current_progress().advance(0)
        log_likelihood, counts = self.forms.new_zeros(()), torch.zeros_like(self.log_weights)
        sums = self.forms.new_zeros(len(counts), sample.size * (sample.size + 1) // 2)
        for products, spread, joint in self._chunks(sample):
            peak = joint.amax(0)
            # The floor keeps out subnormal numbers, which slow a CPU's products many times over.
            responsibilities = joint.sub_(peak).clamp_(min=-30).exp_()
            total = responsibilities.sum(0)
            log_likelihood += (peak + total.log()).sum(dtype=torch.float64)
            counts += responsibilities.div_(total).sum(1)
            sums += product(responsibilities.div_(spread), products.T)
        scatter = sample.unfold(sums * _exponent(sample))
        return Expectation(float(log_likelihood) / len(sample.x), counts, scatter)

    def pulled_back(self, affine: Tensor) -> "Mixture":
        """The distribution of x, if `affine` · [x, 1] has this one. It saves mapping the rows."""
        return Mixture(
            affine.T @ self.forms @ affine, self.log_weights + affine.slogdet().logabsdet
        )


def _exponent(sample: Sample) -> float:
    """ν + d: the Student-t density falls as (ν + distance²) to minus half this power."""
    return _DEGREES_OF_FREEDOM + sample.size - 1


def _maximise(counts: Tensor, scatter: Tensor) -> Mixture:
    """The M step.

    Covariances are shrunk towards the pooled one, which steadies small components.
    """
    dim = scatter.shape[1] - 1
    identity = torch.eye(dim).to(scatter)
    sums, mass = scatter[:, :dim, dim:], scatter[:, dim:, dim:].clamp(min=1e-9)
    means = sums / mass
    centred = scatter[:, :dim, :dim] - sums @ means.mT
    prior = _PRIOR_ROWS * dim
    pooled = centred.sum(0) / counts.sum()
    covariances = (centred + prior * pooled) / (counts[:, None, None] + prior) + _RIDGE * identity
    # Rounding can leave a part of identical rows indefinite. Its NaNs then void the refinement.
    root = torch.linalg.cholesky_ex(covariances).L
    standardise = torch.linalg.solve_triangular(
        root, torch.cat([identity.expand_as(root), -means], dim=2), upper=False
    )
    log_priors = ((counts + 1e-9) / counts.sum()).log()
    return Mixture(
        standardise.mT @ standardise, log_priors - root.diagonal(dim1=1, dim2=2).log().sum(1)
    )


def _k_means(x: Tensor, components: int, generator: Generator) -> Tensor:
    """Each row's cluster after a few steps of Lloyd's algorithm."""
    centres = x[torch.randperm(len(x), generator=generator)[:components]]
    for _ in range(_K_MEANS_STEPS):
        nearest = torch.addmm(centres.square().sum(1) / -2, x, centres.T).argmax(1)
        members = x.new_zeros(len(x), components).scatter_(1, nearest[:, None], 1.0)
        centres = members.T @ x / members.sum(0).clamp(min=1)[:, None]
    return nearest


def fit_mixture(sample: Sample, components: int, generator: Generator) -> Mixture:
    """Fit a mixture to a roughly whitened sample by EM, starting from k-means."""
    nearest = _k_means(sample.x, components, generator)
    pieces = zip(nearest.split(len(sample.chunks[0])), sample.products(), strict=True)
    sums = [
        product(products, F.one_hot(rows, components).to(products)).T for rows, products in pieces
    ]
    scatter = sample.unfold(torch.stack(sums).sum(0, dtype=torch.float64))
    mixture = _maximise(scatter[:, -1, -1], scatter)
    for _ in range(_EM_STEPS):
        _, counts, scatter = mixture.expect(sample)
        mixture = _maximise(counts, scatter)
    return mixture
