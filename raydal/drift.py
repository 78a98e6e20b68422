"""Whether new rows are like the target that a run was made for. The run keeps none of its rows."""

import math
from typing import NamedTuple, Self

import scipy.stats
import torch
from torch import Tensor

from raydal.constants import Drift, Space
from raydal.nn.space import TargetSpace

_LEVELS = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])
_ROUNDING = 1e-4
_VALUES_A_CHUNK = 1 << 18


def signals(space: TargetSpace, x: Tensor) -> Tensor:
    """(rows, signals): the scaled features, and last the novelty."""
    scaled = space.scaled(x)
    return torch.cat([scaled, space.novelty(scaled)[:, None]], 1)


class Profile(NamedTuple):
    """How the `signals` of held-out target rows are distributed."""

    edges: Tensor
    """(edges, signals): just below and just above some quantiles, since values can be tied."""
    shares: Tensor
    """The share of the rows up to each edge."""
    rows: Tensor
    worth: Tensor
    """What a row is worth: less than 1 where rows belong together."""
    unfamiliar_from: Tensor
    """The novelty that few of them exceed."""

    @classmethod
    def of(cls, space: TargetSpace, x: Tensor, worth: float) -> Self:
        """From the rows that the `space` was made of."""
        held_out = signals(space, x[1 : 2 * Space.MOST_ROWS : 2])
        ordered, count = held_out.sort(0).values, len(held_out)
        quantiles = ordered[(_LEVELS * count).long()]
        edges = torch.cat([quantiles - _ROUNDING, quantiles + _ROUNDING])
        limit = ordered[_rank_of_limit(count) - 1, -1]
        return cls(
            edges,
            _counts(edges, held_out) / count,
            torch.tensor(count),
            torch.tensor(worth),
            limit + _ROUNDING,
        )


class Monitor:
    """Compares batches of new rows with a `Profile`."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._counts = profile, torch.zeros_like(profile.shares)
        self._rows = self.unfamiliar = 0

    def add(self, found: Tensor) -> Tensor:
        """Count the rows with these `signals`, and say which are unfamiliar."""
        marks = found[:, -1] > self._profile.unfamiliar_from
        self._counts += _counts(self._profile.edges, found)
        self._rows, self.unfamiliar = self._rows + len(found), self.unfamiliar + int(marks.sum())
        return marks

    @property
    def moved(self) -> list[int]:
        """The signals that moved, most first, by a Kolmogorov–Smirnov test of all at once."""
        excess = self._counts / self._rows - self._profile.shares
        gaps = excess.abs().amax(0)
        gaps[-1] = -excess[:, -1].min()  # The rows that gave the axes are less novel, and no drift.
        both = (1 / self._rows + 1 / int(self._profile.rows)) / float(self._profile.worth)
        level = Drift.FALSE_ALARMS / len(gaps)
        limit = max(Drift.MATTERS_FROM, math.sqrt(math.log(2 / level) * both / 2))
        return gaps.argsort(descending=True)[: int((gaps > limit).sum())].tolist()

    @property
    def unfamiliar_beyond_chance(self) -> bool:
        """Whether more rows are unfamiliar than a fresh sample of the target would have."""
        counts = self.unfamiliar, self._rows, int(self._profile.rows)
        marked, rows, known = (math.ceil(n * float(self._profile.worth)) for n in counts)
        above = known + 1 - _rank_of_limit(known)
        chance = scipy.stats.betabinom.sf(marked - 1, rows, above, known + 1 - above)
        return bool(chance < 2 * Drift.UNFAMILIAR)

    @property
    def drifted(self) -> bool | None:
        many = self.unfamiliar > Drift.MATTERS_FROM * self._rows and self.unfamiliar_beyond_chance
        return None if self._rows < Drift.FEWEST_ROWS else many or bool(self.moved)


def _rank_of_limit(rows: int) -> int:
    """The conformal one: a fresh row exceeds it with at most the chance wanted, if any does."""
    return min(rows, math.ceil((1 - Drift.UNFAMILIAR) * (rows + 1)))


def _counts(edges: Tensor, found: Tensor) -> Tensor:
    """How many of the rows have a signal up to each edge."""
    chunks = found.split(max(1, _VALUES_A_CHUNK // found.shape[1]))
    return torch.stack([(chunk[:, None] <= edges).sum(0) for chunk in chunks]).sum(0)
