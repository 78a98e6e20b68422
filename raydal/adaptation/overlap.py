"""A classifier of the domains: whether they differ, where they overlap, and in which columns."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from raydal.constants import Overlap, TwoSamples
from raydal.learners.boosted import scores, train_booster
from raydal.learners.learner import splittable

_MOST_ROWS = 5000
"""Of each domain, to learn from."""


class DomainClassifier(NamedTuple):
    """Each row's log density ratio, target over source, from trees that did not train on it."""

    source: Tensor
    target: Tensor
    gains: Tensor
    """How much each feature helps to tell the domains apart."""

    @classmethod
    def fit(cls, source: Tensor, target: Tensor, features: Tensor, seed: int) -> Self:
        """On the `features` of a mask. Both domains are in random order."""
        few = torch.cat([source[:_MOST_ROWS], target[:_MOST_ROWS]])
        used = features.nonzero()[:, 0]
        if not len(used):
            return cls(*(x.new_zeros(len(x)) for x in (source, target, features.float())))
        used = used[splittable(few[:, used])]
        sides = source[:, used], target[:, used]
        ratios, gains = [x.new_empty(len(x)) for x in sides], source.new_zeros(len(features))
        for half in (0, 1):
            rows = [x[half:_MOST_ROWS:2] for x in sides]
            counts = torch.tensor([len(x) for x in rows])
            domains = torch.arange(2).repeat_interleave(counts)
            booster = train_booster(
                torch.cat(rows),
                domains,
                1 / counts[domains],
                2,
                Overlap.ROUNDS,
                learning_rate=Overlap.RATE,
                num_leaves=Overlap.LEAVES,
                min_data_in_leaf=min(Overlap.LEAF_ROWS, int(counts.min()) // 3),
                lambda_l2=1,
                max_bin=Overlap.BINS,
                seed=seed % 2**31,
            )
            gains[used] += gains.new_tensor(booster.feature_importance("gain"))
            for found, x in zip(ratios, sides, strict=True):
                found[1 - half :: 2] = scores(booster, x[1 - half :: 2])
        return cls(ratios[0], ratios[1], gains)

    @property
    def outside(self) -> float:
        """The share of the target's rows that have next to no source rows like them."""
        return float((self.target > math.log(Overlap.LARGEST_RATIO)).double().mean())

    @property
    def remoteness(self) -> float:
        """As `outside`, but a row on the way there counts in part."""
        return float((self.target / math.log(Overlap.LARGEST_RATIO)).clamp(0, 1).mean())

    @property
    def importance_weights(self) -> Tensor:
        """Those under which the source's rows are distributed as the target's."""
        weights = self.source.exp().clamp(max=Overlap.LARGEST_RATIO)
        return weights / weights.mean()

    def separation(self, weights: Tensor) -> "Separation":
        """Between the target, and the source's first rows under their `weights`."""
        shares, ordered = (weights / weights.sum()).double(), self.target.sort().values
        below, up_to = (
            torch.searchsorted(ordered, self.source[: len(shares)], right=r) for r in (False, True)
        )
        area = 1 - float(shares @ (below + up_to).double()) / (2 * len(ordered))
        return Separation(area - 0.5, math.sqrt((float(shares @ shares) + 1 / len(ordered)) / 12))


class Separation(NamedTuple):
    distance: float
    """The area under the ROC curve, less the 0.5 of guessing."""
    noise: float
    """Its standard deviation for samples of one distribution (Mann and Whitney 1947)."""

    @property
    def differs(self) -> bool:
        return self.distance > TwoSamples.STANDARD_ERRORS * self.noise


def without_moved_columns(
    classify: Callable[[list[int]], DomainClassifier], owner: Tensor, known: list[int]
) -> tuple[list[int], DomainClassifier] | None:
    """A few columns without which the domains overlap, and the classifier of the rest.

    `classify` leaves out some columns, `owner` numbers each feature's, and the `known` ones moved.
    Each round leaves out the columns that do half of the separating.
    """
    moved, count = list(known), len(owner.unique())
    found = classify(moved)
    while found.outside > Overlap.MOST_OUTSIDE:
        gains, order = owner.cpu().bincount(found.gains.cpu().double()).sort(descending=True)
        moved += order[: int((gains.cumsum(0) < gains.sum() / 2).sum()) + 1].tolist()
        if len(moved) > min(Overlap.MOST_MOVED, count - 1):
            return None
        found = classify(moved)
    return (moved, found) if len(moved) <= min(Overlap.MOST_MOVED, count - 1) else None
