"""Everything that is measured of a trained model, from its held-out rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.invariant.critics import with_critics
from raydal.invariant.distance import (
    Sample,
    distance_and_floor,
    joint_distance,
    mixture,
    others,
    with_unit_spread,
)
from raydal.invariant.theorems import Scored, Terms, theorem_1, theorem_2

ENOUGH_LABELS = 20


class HeldOut(NamedTuple):
    """A domain's held-out rows, labelled ones first, as a model sees them."""

    z: Tensor
    logits: Tensor
    labels: Tensor
    """−1 for none, and one past the classes for a class that the model does not know."""
    labelled: float
    """The share of the domain's training rows that have a label."""

    def scored(self, most: int) -> Scored:
        count = int((self.labels >= 0).sum()) if has_true_labels(self.labels) else len(self.z)
        z, logits, labels = (each[: min(count, most)] for each in self[:3])
        y = F.one_hot(labels.where(labels >= 0, logits.argmax(1)), logits.shape[1] + 1)
        log_probabilities = F.pad(logits.double().log_softmax(1), (0, 1), value=-math.inf)
        return Scored(Sample.of(z, y), log_probabilities, self.labelled)


def has_true_labels(labels: Tensor) -> bool:
    """Whether a distance can do without predicted labels."""
    return int((labels >= 0).sum()) >= min(ENOUGH_LABELS, len(labels))


class Comparison(NamedTuple):
    """One domain against the rest. The theorems need true labels, and are NaN without them."""

    wasserstein: float
    wasserstein_normalised: float
    wasserstein_floor: float
    own_labels: float
    classes: float
    shares: float
    rest_labels: float
    risk_gap: float
    risk_bound: float


def compare(domains: Sequence[HeldOut], lipschitz: float, most: int) -> list[Comparison]:
    """The comparison of each domain that has a critic, on at most `most` rows of each."""
    scored = [domain.scored(most) for domain in domains]
    samples = [each.sample for each in scored]
    normalised = with_unit_spread(samples)
    comparisons = []
    for own in with_critics(len(domains)):
        distance = joint_distance(samples[own], mixture(others(samples, own)))
        terms, risks = Terms(*[torch.nan] * len(Terms._fields)), (torch.nan, torch.nan)
        if all(has_true_labels(domain.labels) for domain in domains):
            terms = theorem_1(scored[own], others(scored, own))
            risks = theorem_2(scored[own], others(scored, own), distance, lipschitz)
        halves = distance_and_floor(normalised[own], others(normalised, own))
        comparisons.append(Comparison(distance, *halves, *terms, *risks))
    return comparisons
