"""Which target rows to label, and whether the rows that have labels stand for the others.

Rows are drawn by a spatially balanced design, after Stevens and Olsen (2004). Every row has the
same chance of every place in the order, so any stretch of it estimates without bias. Its rows are
also spread evenly over the features and the predictions, which serves learning.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from raydal import stats
from raydal.data.limits import MOST_TARGET_LABELS
from raydal.errors import InputError
from raydal.evaluate.summary import Sampled
from raydal.records import Notice, notices
from raydal.sampling import assign_folds

DESIGN_ROWS = 10_000
"""Rows to label come from a random part of a large target, of this size."""
_AXES, _STRATA = 16, 256
"""The principal axes that the design is balanced over. Finer strata than these add little."""
_PREDICTIONS = 1.4
"""With this scale, sure predictions of two classes vary as much as all features together."""
_FEWEST_COUNTED, _DRAWN_FROM = 10, 0.8
"""Ten drawn rows are a sample. Rows chosen otherwise hardly fill this much of the order's start."""
_FALSE_ALARMS, _MOST_COMPARED = 0.001, 4
"""The level at which rows are called no random sample, and the classes and axes that it tests."""
_FOLDS = 10
"""Each fold's models then have nearly all of the labels, and are nearly the final one."""


def drawing_order(
    rows: np.ndarray, components: np.ndarray, probabilities: np.ndarray, rng: np.random.Generator
) -> pa.Table:
    """`sample.parquet` before any row is drawn.

    `rows` are numbers of target rows, with their principal `components` and their classes'
    `probabilities`.
    """
    common = np.argsort(-probabilities.mean(0), kind="stable")[:_AXES]
    places = np.hstack([components[:, :_AXES], _PREDICTIONS * probabilities[:, common]])
    line = _line_up(places, np.arange(len(rows)))
    order = line[(_van_der_corput(len(line)) + rng.integers(len(line))) % len(line)]
    drawn = rows[order[:MOST_TARGET_LABELS]]
    rounds, labelled = pa.nulls(len(drawn), pa.int64()), [False] * len(drawn)
    return pa.table({"row": drawn, "round": rounds, "labelled": labelled})


def _line_up(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The `rows`, with like ones near each other: halve them along their first axis, and repeat."""
    if len(rows) <= max(2, len(x) // _STRATA):
        return rows
    centred = x[rows] - x[rows].mean(0)
    axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    halves = np.array_split(rows[np.argsort(centred @ axis, kind="stable")], 2)
    return np.hstack([_line_up(x, half) for half in halves])


def _van_der_corput(count: int) -> np.ndarray:
    """0 … count − 1, in an order in which each lies in the widest gap that is left."""
    places = np.zeros(1)
    while len(places) < count:
        places = np.append(places, places + 0.5 / len(places))
    return np.array(list(dict.fromkeys((places * count).astype(int).tolist())))


def with_labels(order: pa.Table, rows: np.ndarray) -> pa.Table:
    """`sample.parquet` once these `rows` have labels.

    If most of them nearly fill the start of its order, another copy of the run drew them.
    """
    labelled = np.isin(order["row"].to_numpy(), rows)
    rounds, counts = order["round"].fill_null(0).to_numpy().copy(), labelled.cumsum()
    enough = counts >= max(_FEWEST_COUNTED, _DRAWN_FROM * len(rows))
    filled = counts >= _DRAWN_FROM * np.arange(1, len(counts) + 1)
    if len(ends := np.flatnonzero(labelled & enough & filled)):
        start = rounds[: ends[-1] + 1]
        start[start == 0] = rounds.max() + 1
    columns = {"round": pa.array(rounds, mask=rounds == 0), "labelled": labelled}
    return pa.table({"row": order["row"], **columns})


def selection_bias(
    chosen: np.ndarray, probabilities: np.ndarray, components: np.ndarray | None = None
) -> str | None:
    """How the `chosen` rows differ from the others by Kolmogorov–Smirnov tests, if they do."""
    others = ~np.isin(np.arange(len(probabilities)), chosen)
    if not others.any():
        return None
    common = np.argsort(-probabilities.mean(0), kind="stable")[:_MOST_COMPARED]
    axes = [] if components is None else [*components.T[:_MOST_COMPARED]]
    signals = {
        "the model's confidence on them is not that on the others": [probabilities.max(1)],
        "their predicted classes have other shares": [*probabilities.T[common]],
        "their columns are distributed differently": axes,
    }
    limit = stats.ks_limit(
        len(chosen), others.sum(), _FALSE_ALARMS / sum(map(len, signals.values()))
    )
    for finding, each in signals.items():
        if any(stats.ks_distance(x[chosen], x[others]) > limit for x in each):
            return finding
    return None


@dataclass(frozen=True)
class Labelled:
    """The target rows whose labels are learnt from. Drawn ones come first, in their order."""

    places: np.ndarray
    """The rows' places among those that the members predicted."""
    truth: np.ndarray
    groups: np.ndarray
    """A number for each row. Rows that share it are held out together."""
    counted: int
    """The number of leading rows that are the sample by which the result is measured."""
    effective_rows: float
    """The effective sample size of the counted rows."""
    sampling: Sampled
    doubt: str | None
    """What shows that the rows are no random sample."""
    blanks: int
    """The number of drawn rows that were passed over."""
    empty_rounds: list[int]

    @classmethod
    def of(
        cls,
        *,
        rows: np.ndarray,
        places: np.ndarray,
        truth: np.ndarray,
        groups: np.ndarray,
        order: pa.Table,
        probabilities: np.ndarray,
        components: np.ndarray,
    ) -> Self:
        """Sort some labelled rows by the order of drawing, and test whether they are a sample.

        Args:
            rows: The rows' numbers in the target.
            places: Their places among the `probabilities` and `components`.
            truth: Their labels.
            groups: Their groups or copies, which may have been labelled together unless drawn.
            order: The table that `with_labels` returns for them.
            probabilities: The predictor's, before it learns from any label.
            components: The principal components of the same rows.
        """
        drawn = order.filter(order["round"].is_valid())
        rounds, done = (drawn[name].to_numpy() for name in ("round", "labelled"))
        turns = {row: turn for turn, row in enumerate(drawn["row"].to_pylist())}
        by_turn = np.argsort([turns.get(row, len(turns)) for row in rows], kind="stable")
        places, truth, groups = places[by_turn], truth[by_turn], groups[by_turn]
        by_design = done.sum() >= min(_FEWEST_COUNTED, len(rows))
        counted, blanks, empty_rounds = len(rows), 0, []
        if by_design:
            by_round = {int(n): done[rounds == n] for n in np.unique(rounds)}
            # To stop before the end of a round does no harm: any stretch of the order is random.
            blanks = sum(int((~np.trim_zeros(each, "b")).sum()) for each in by_round.values())
            counted, empty_rounds = int(done.sum()), [n for n in by_round if not by_round[n].any()]
        sampling: Sampled = "drawn" if by_design and not blanks else "assumed"
        doubt = None
        if sampling == "assumed":
            doubt = selection_bias(places[:counted], probabilities, components)
        if doubt and len(set(truth)) == 1:
            raise InputError(
                "the target labels are all of one class and are no random sample, so a model would "
                "learn to give every row that class: draw the rows with raydal sample"
            )
        if done.sum() == len(rows) or len(set(groups)) < 2:
            groups = np.arange(len(rows))
        return cls(
            places=places,
            truth=truth,
            groups=groups,
            counted=counted,
            effective_rows=counted if by_design else stats.effective_rows(groups),
            sampling="not-random" if doubt else sampling,
            doubt=doubt,
            blanks=blanks,
            empty_rounds=empty_rounds,
        )

    def folds(self) -> np.ndarray:
        """Each row's fold. A fold of drawn rows is a stretch of their order, and so is balanced."""
        return assign_folds(self.groups, _FOLDS, consecutive=True)

    def notices(self) -> list[Notice]:
        return notices(
            {
                "labels-not-random": self.doubt
                and f"the labelled rows are no random sample of the target: {self.doubt}. The "
                "estimate and the interval assume one, and do not hold: use raydal sample",
                "round-without-labels": self.empty_rounds
                and f"no label is from round {self.empty_rounds[0]} of raydal sample: if you "
                "have its file, give it too",
                "labels-left-blank": self.blanks
                and f"{self.blanks:,} drawn rows have no label. If they were harder than the "
                "others, the interval is too high: label them too",
            }
        )
