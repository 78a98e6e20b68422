"""The exact 1-Wasserstein distance between joint distributions of features and labels."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from raydal.errors import JobError

T = TypeVar("T")

_MOST_PIVOTS = 100_000_000
_OPTIMAL = 1


class Sample(NamedTuple):
    """An empirical distribution on features and labels, in float64."""

    z: Tensor
    y: Tensor
    """(rows, classes), one-hot."""
    mass: Tensor

    @classmethod
    def of(cls, z: Tensor, y: Tensor) -> "Sample":
        return cls(z.double(), y.double(), torch.full((len(z),), 1 / len(z), dtype=torch.float64))

    def halves(self, rows: int) -> list["Sample"]:
        """Two disjoint samples from its first `rows`."""
        return [Sample.of(self.z[half:rows:2], self.y[half:rows:2]) for half in (0, 1)]


def mixture(samples: Sequence[Sample]) -> Sample:
    """The mixture in which each sample counts equally, whatever its size."""
    z, y, mass = map(torch.cat, zip(*samples, strict=True))
    return Sample(z, y, mass / len(samples))


def others(items: Sequence[T], number: int) -> list[T]:
    return [*items[:number], *items[number + 1 :]]


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances. Centring keeps a large common offset from costing digits."""
    centre = a.mean(0)
    return torch.cdist(a - centre, b - centre)


def transport_cost(first: Tensor, second: Tensor, costs: Tensor) -> float:
    """The least cost of moving the masses `first` onto `second`, by the network simplex."""
    import ot  # slow to import

    with warnings.catch_warnings(action="ignore"):
        cost, log = ot.emd2(
            first.numpy(), second.numpy(), costs.numpy(), numItermax=_MOST_PIVOTS, log=True
        )
    # POT only warns, and returns the cost of some other plan.
    if log["result_code"] != _OPTIMAL:
        raise JobError(f"optimal transport did not converge: {log['warning']}")
    return float(cost)


def joint_distance(p: Sample, q: Sample) -> float:
    """W₁ with the Euclidean cost on [z, y]."""
    points = (torch.cat([sample.z, sample.y], dim=1) for sample in (p, q))
    return transport_cost(p.mass, q.mass, distances(*points))


def with_unit_spread(samples: Sequence[Sample]) -> list[Sample]:
    """Features whose root-mean-square distance from their mean, over all domains, is 1."""
    z, _, mass = mixture(samples)
    spread = float((mass @ (z - mass @ z).square().sum(1)).sqrt())
    return [sample._replace(z=sample.z / (spread or 1.0)) for sample in samples]


def distance_and_floor(own: Sample, rest: Sequence[Sample]) -> tuple[float, float]:
    """The distance from a domain to the rest, and that from each of the two to itself.

    Samples of one distribution lie apart, and the more so the smaller they are. So both figures
    are between halves, for which the two sides give equally many rows, and they can be compared.
    """
    each = max(2, min(len(own.z) // len(rest), *(len(sample.z) for sample in rest)))
    p = own.halves(each * len(rest))
    q = [mixture(parts) for parts in zip(*(sample.halves(each) for sample in rest), strict=True)]
    across = joint_distance(p[0], q[0]) + joint_distance(p[1], q[1])
    return across / 2, (joint_distance(*p) + joint_distance(*q)) / 2
