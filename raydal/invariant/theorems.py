"""What can be computed of Theorems 1 and 2. Both hold exactly for the samples that are given."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raydal.invariant.distance import Sample, distances, mixture, transport_cost

_NO_MASS = 1e-12
_ROWS_A_BLOCK = 512


class Scored(NamedTuple):
    """A domain's sample with true labels, and the classifier's log-probabilities."""

    sample: Sample
    log_probabilities: Tensor
    labelled: float
    """α, the share of the domain's training rows that have a label."""

    def observed(self) -> Sample:
        """α Pᵗ + (1 − α) Pᶠ, whose y gives each row's mass in each class."""
        mixed = self.log_probabilities.exp().lerp(self.sample.y, self.labelled)
        return self.sample._replace(y=mixed)

    def label_error(self) -> float:
        """(1 − α) √(KL / 2): Lemmas 1 and 2, for a diameter of 1."""
        divergence = -self.log_probabilities[self.sample.y.bool()].mean()
        return (1 - self.labelled) * math.sqrt(divergence / 2) if self.labelled < 1 else 0.0

    def risk(self) -> float:
        """The risk under the loss ‖softmax − one-hot‖₂, whose Lipschitz constant κ is 1."""
        return float((self.log_probabilities.exp() - self.sample.y).norm(dim=1).mean())


class Terms(NamedTuple):
    """The terms of Theorem 1, whose sum bounds the distance between a domain and the rest."""

    own_labels: float
    classes: float
    shares: float
    rest_labels: float


def theorem_1(own: Scored, rest: Sequence[Scored]) -> Terms:
    """Equation 7, with its middle term in two parts.

    As printed, that term is infinite unless the class shares are equal. Here the mass that a
    class has on both sides moves within the class, and the remainder costs the diameter. With
    equal shares that is the paper's term.
    """
    p, q = own.observed(), mixture([each.observed() for each in rest])
    everything = torch.cat([p.z, q.z])
    longest = max(distances(some, everything).max() for some in everything.split(_ROWS_A_BLOCK))
    diameter, across = math.hypot(longest, math.sqrt(2)), distances(p.z, q.z)
    within = common = 0.0
    for ours, theirs in zip(p.y.T * p.mass, q.y.T * q.mass, strict=True):
        if (share := float(min(ours.sum(), theirs.sum()))) > _NO_MASS:
            within += share * transport_cost(ours / ours.sum(), theirs / theirs.sum(), across)
            common += share
    rest_error = sum(each.label_error() for each in rest) / len(rest)
    return Terms(
        diameter * own.label_error(), within, diameter * max(0.0, 1 - common), diameter * rest_error
    )


def lipschitz_bound(head: nn.Module) -> float:
    """λ, the product of the spectral norms. ReLU and softmax stretch nothing."""
    weights = (layer.weight for layer in head.modules() if isinstance(layer, nn.Linear))
    return math.prod(float(torch.linalg.matrix_norm(w.detach().double(), 2)) for w in weights)


def theorem_2(
    own: Scored, rest: Sequence[Scored], distance: float, lipschitz: float
) -> tuple[float, float]:
    """The gap in risk, and its bound √(λ² + 1) · W₁: equation 10 without the sampling term."""
    gap = abs(own.risk() - sum(each.risk() for each in rest) / len(rest))
    return gap, math.hypot(lipschitz, 1) * distance
