"""Whether new rows are like the target that a run was made for. The run keeps none of its rows."""

import math
from typing import NamedTuple, Self

import numpy as np

from raydal.constants import Drift, Space
from raydal.fitted.space import TargetSpace

_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_ROUNDING = 1e-4


def signals(space: TargetSpace, x: np.ndarray) -> np.ndarray:
    """(rows, signals): the scaled features, and last the novelty."""
    scaled = space.scaled(x)
    return np.column_stack([scaled, space.novelty(scaled)])


class Profile(NamedTuple):
    """How the `signals` of held-out target rows are distributed."""

    edges: np.ndarray
    """(edges, signals): just below and just above some quantiles, since values can be tied."""
    shares: np.ndarray
    """The share of the rows up to each edge."""
    rows: np.ndarray
    worth: np.ndarray
    """What a row is worth: less than 1 where rows belong together."""
    unfamiliar_from: np.ndarray
    """The novelty that few of them exceed."""

    @classmethod
    def of(cls, space: TargetSpace, x: np.ndarray, worth: float) -> Self:
        """From the rows that the `space` was made of."""
        held_out = signals(space, x[1 : 2 * Space.MOST_ROWS : 2])
        ordered, count = np.sort(held_out, 0), len(held_out)
        quantiles = ordered[(_LEVELS * count).astype(int)]
        edges = np.vstack([quantiles - _ROUNDING, quantiles + _ROUNDING])
        limit = ordered[_rank_of_limit(count) - 1, -1] + _ROUNDING
        return cls(edges, _counts(edges, held_out) / count, *map(np.array, (count, worth, limit)))


class Monitor:
    """Compares batches of new rows with a `Profile`."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._counts = profile, np.zeros(profile.shares.shape)
        self._rows = self.unfamiliar = 0

    def add(self, found: np.ndarray) -> np.ndarray:
        """Count the rows with these `signals`, and say which are unfamiliar."""
        marks: np.ndarray = found[:, -1] > self._profile.unfamiliar_from
        self._counts += _counts(self._profile.edges, found)
        self._rows, self.unfamiliar = self._rows + len(found), self.unfamiliar + int(marks.sum())
        return marks

    @property
    def moved(self) -> list[int]:
        """The signals that moved, most first, by a Kolmogorov–Smirnov test of all at once."""
        excess = self._counts / self._rows - self._profile.shares
        gaps = np.abs(excess).max(0)
        gaps[-1] = -excess[:, -1].min()  # The rows that gave the axes are less novel, and no drift.
        both = (1 / self._rows + 1 / int(self._profile.rows)) / float(self._profile.worth)
        level = Drift.FALSE_ALARMS / len(gaps)
        limit = max(Drift.MATTERS_FROM, math.sqrt(math.log(2 / level) * both / 2))
        return list(np.argsort(-gaps)[: (gaps > limit).sum()])

    @property
    def unfamiliar_beyond_chance(self) -> bool:
        """Whether more rows are unfamiliar than a fresh sample of the target would have."""
        if not self.unfamiliar:
            return False
        import scipy.stats  # slow to import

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


def _counts(edges: np.ndarray, found: np.ndarray) -> np.ndarray:
    """How many of the rows have a signal up to each edge."""
    return np.stack([(found <= edge).sum(0) for edge in edges])
