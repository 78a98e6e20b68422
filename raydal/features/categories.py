"""Choose which values of a table's categories get a one-hot feature, within one budget."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raydal.data.rows import Rows

MOST_LEVELS = 2048
"""One-hot features of all categories together."""

_FIRST_LEVELS = 50
"""The values that every category gets before any gets more."""
_MOST_SCREENING_ROWS = 5000
_FEWEST_KEPT, _CHANCE = 10, 2.0


def chosen_levels(counts: Mapping[int, Counter[str]]) -> dict[int, tuple[str, ...]]:
    """The commonest values of each category. The last categories get none if there is no room."""
    sizes, room = {}, MOST_LEVELS
    for place, found in counts.items():
        sizes[place] = min(len(found), _FIRST_LEVELS) if room > 0 else 0
        room -= sizes[place]
    recurring = {at: sum(count > 1 for count in found.values()) for at, found in counts.items()}
    wanting = sorted((at for at in counts if recurring[at] > sizes[at]), key=recurring.__getitem__)
    for served, place in enumerate(wanting):
        more = min(recurring[place] - sizes[place], max(room, 0) // (len(wanting) - served))
        sizes[place], room = sizes[place] + more, room - more
    commonest = {place: dict(counts[place].most_common(size)) for place, size in sizes.items()}
    return {at: tuple(v for v in found if v in commonest[at]) for at, found in counts.items()}


class Screened(NamedTuple):
    source: Rows
    scores: dict[int, float]
    """How strongly each category goes with the label."""

    def weak(self) -> list[int]:
        """The categories that chance explains, except a few of the best."""
        rest = sorted(self.scores, key=self.scores.__getitem__)[:-_FEWEST_KEPT]
        return [at for at in rest if self.scores[at] < _CHANCE and not self.source.is_forced(at)]


def screened(source: Rows) -> Screened:
    """If its categories exceed the budget, score them on some of its rows.

    The source comes back without those rows, or the choice would flatter the held-out error.
    """
    places = [place for place, kind in enumerate(source.kinds) if kind == "category"]
    if sum(min(len(source.levels_at(place)), _FIRST_LEVELS) for place in places) <= MOST_LEVELS:
        return Screened(source, {})
    labels, share = source.codes(source.classes()), min(0.25, _MOST_SCREENING_ROWS / len(source))
    drawn = np.random.default_rng(0).random(len(source)) < share
    aside = drawn[source.independent_units()] & (labels >= 0)
    if not aside.any():
        return Screened(source, {})
    scores = {place: _dependence(source.x[aside, place], labels[aside]) for place in places}
    note = f"{aside.sum():,} rows serve only to choose among its many categories"
    return Screened(source.take(np.flatnonzero(~aside)).noted(note), scores)


def _dependence(values: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """Pearson's chi-squared, in standard deviations of its distribution under independence."""
    levels, classes = (np.unique(each, return_inverse=True)[1] for each in (values, labels))
    cells, counts = np.unique(np.stack([levels, classes]), axis=1, return_counts=True)
    expected = np.bincount(levels)[cells[0]] * np.bincount(classes)[cells[1]] / len(levels)
    freedom = levels.max() * classes.max()
    return float(((counts**2 / expected).sum() - len(levels) - freedom) / np.sqrt(2 * freedom + 1))
