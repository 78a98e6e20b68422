"""Which target rows to label, and whether the rows that have labels stand for the others.

Rows are drawn by a spatially balanced design, after Stevens and Olsen (2004). For the accuracy,
every row has the same chance of every place in the order, so any stretch of it estimates without
bias. For another metric, a row's chance follows its influence on it, and its label counts by the
inverse. The rows are also spread evenly over the features and the predictions, which serves
learning.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydal import stats
from raydal.arrays import normalised
from raydal.data.limits import FEWEST_TARGET_LABELS, MOST_TARGET_LABELS
from raydal.evaluate import label_checks
from raydal.evaluate.summary import Sampled
from raydal.metrics import Goal
from raydal.records import Notice, notices
from raydal.sampling import assign_folds
from raydal.scored import Scored
from raydal.tasks.contract import Task

DESIGN_ROWS = 10_000
"""Rows to label come from a random part of a large target, of this size."""
_AXES, _STRATA = 16, 256
"""The principal axes that the design is balanced over. Finer strata than these add little."""
_PREDICTIONS = 1.4
"""With this scale, sure predictions of two classes vary as much as all features together."""
_BIN_EDGES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)
_INFLUENCE_ROWS, _INFLUENCE_CLASSES, _TICKETS = 2000, 3, 8
_EVEN_SHARE = 0.3
"""The share of the draws that goes to all rows alike, since the model's belief may be wrong."""
_FEWEST_COUNTED, _DRAWN_FROM = 10, 0.8
"""Ten drawn rows are a sample. Rows chosen otherwise hardly fill this much of the order's start."""
_MOST_BLANKS = 0.1
"""Drawn rows are a random sample only while at most this share of them is passed over."""
_FOLDS = 10
"""Each fold's models then have nearly all of the labels, and are nearly the final one."""


def drawing_order(
    rows: np.ndarray,
    components: np.ndarray,
    probabilities: np.ndarray,
    rng: np.random.Generator,
    chances: np.ndarray | None = None,
) -> pa.Table:
    """`sample.parquet` before any row is drawn.

    `rows` are numbers of target rows, with their principal `components` and their classes'
    `probabilities`, and if those differ their `chances` of being drawn.
    """
    common = np.argsort(-probabilities.sum(0), kind="stable")[:_AXES]
    places = np.hstack([components[:, :_AXES], _PREDICTIONS * probabilities[:, common]])
    line = _line_up(places, np.arange(len(rows)))
    if chances is not None:
        # Each row stands in the line as often as its chance says, and is drawn at its first turn.
        line = line.repeat(tickets := np.ceil(_TICKETS * len(rows) * chances[line]).astype(int))
        chances = np.bincount(line) / tickets.sum()
    order = np.roll(line, -rng.integers(max(1, len(line))))[_van_der_corput(len(line))[: len(line)]]
    order = order[np.sort(np.unique(order, return_index=True)[1])][:MOST_TARGET_LABELS]
    rounds, labelled = pa.nulls(len(order), pa.int64()), np.zeros(len(order), bool)
    table = pa.table({"row": rows[order], "round": rounds, "labelled": labelled})
    return table if chances is None else table.append_column("chance", [chances[order]])


def drawing_chances(goal: Goal, belief: Scored) -> np.ndarray | None:
    """The chances under which labels narrow a metric most (Neyman 1934), or None for equal ones.

    A row's chance is the root mean square of its influence on the metric, if its class is as the
    model believes. Like rows share one figure.
    """
    if goal.name == "accuracy" or goal.of_numbers or not len(belief.truth):
        return None
    scores = (
        belief.probabilities.max(1)
        if goal.positive is None
        else belief.probabilities[:, goal.positive]
    )
    edges = np.quantile(scores, _BIN_EDGES)
    _, cells = np.unique(
        belief.decisions * (len(edges) + 1) + edges.searchsorted(scores), return_inverse=True
    )
    squares, few = np.zeros(cells.max() + 1), belief.take(np.arange(len(cells))[:_INFLUENCE_ROWS])
    before = goal(few)
    for cell in range(len(squares)):
        rows = np.flatnonzero(cells == cell)
        middle = belief.take(rows[scores[rows].argsort()[[len(rows) // 2]]])
        classes = belief.truth[rows].mean(0)
        for label in np.argsort(-classes)[:_INFLUENCE_CLASSES]:
            added = middle._replace(truth=0.01 * np.eye(len(classes))[[label]])
            squares[cell] += classes[label] * np.nan_to_num(goal(few.joined(added)) - before) ** 2
    return normalised(
        (1 - _EVEN_SHARE) * normalised(np.sqrt(squares)[cells]) + _EVEN_SHARE / len(cells)
    )


def drawn_rows(order: pa.Table) -> np.ndarray:
    """The rows of `sample.parquet` that some round has drawn."""
    return np.asarray(order["row"].filter(order["round"].is_valid()))


def drawn_weights(order: pa.Table, rows: np.ndarray) -> np.ndarray | None:
    """The weights, with mean 1, of drawn `rows`. None if all rows had the same chance."""
    if "chance" not in order.column_names:
        return None
    chances = order["chance"].take(pc.index_in(rows, order["row"])).to_numpy()
    # Once a row is sure to have been drawn, the further turns go to the others.
    inverse = 1 / np.minimum(1, len(rows) * chances)
    return np.asarray(inverse / inverse.mean())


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

    If most of them nearly fill the start of its order, another copy of the run drew them. Labels
    for most of the rows would fill it anyway, and so show nothing.
    """
    labelled = np.isin(order["row"].to_numpy(), rows)
    rounds, counts = order["round"].fill_null(0).to_numpy().copy(), labelled.cumsum()
    enough = counts >= max(_FEWEST_COUNTED, _DRAWN_FROM * len(rows))
    filled = counts >= _DRAWN_FROM * np.arange(1, len(counts) + 1)
    ends = np.flatnonzero(labelled & enough & filled)
    if len(ends) and 2 * labelled.sum() <= len(order):
        start = rounds[: ends[-1] + 1]
        start[start == 0] = rounds.max() + 1
    order = order.set_column(1, "round", pa.array(rounds, mask=rounds == 0))
    return order.set_column(2, "labelled", pa.array(labelled))


class TargetBeliefs(NamedTuple):
    """What is known, before any label, of the target rows that the members predicted."""

    probabilities: np.ndarray
    """(rows, classes), calibrated."""
    decisions: np.ndarray
    features: np.ndarray
    """(rows, features) in which labelled rows might differ from the others."""
    copies: np.ndarray
    """The mask of the rows that no label may speak for, such as copies of source rows."""
    task: Task | None = None
    """Set if the labels are numbers. The probabilities and decisions are then of its strata."""


@dataclass(frozen=True)
class Labelled:
    """The target rows whose labels are learnt from. Drawn ones come first, in their order.

    If there is a `doubt`, there are no such rows, and the run goes without labels.
    """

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
    doubt: str | None = None
    """Why no label can be used."""
    blanks: int = 0
    """The number of drawn rows that were passed over."""
    empty_rounds: list[int] = field(default_factory=list)
    unused: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The places of the copies of source rows, and of the rows whose labels were set aside. The
    measured accuracy does not speak of them."""
    own_doubt: str | None = None
    """Why the labels beside the drawn ones were set aside."""
    rival_weights: np.ndarray | None = None
    """If the counted rows may have been chosen by their outcome: their weights in that case."""
    weights: np.ndarray | None = None
    """The counted rows' weights, if they were drawn with unequal chances."""

    @classmethod
    def of(
        cls,
        *,
        rows: np.ndarray,
        places: np.ndarray,
        truth: np.ndarray,
        groups: np.ndarray,
        order: pa.Table,
        beliefs: TargetBeliefs,
        cross_validate: Callable[["Labelled"], np.ndarray],
    ) -> Self:
        """Sort labelled rows by the order of drawing, and set aside those that would mislead.

        Args:
            rows: The rows' numbers in the target.
            places: Their places among the rows of the `beliefs`.
            truth: Their labels.
            groups: Their groups or copies, which may have been labelled together unless drawn.
            order: The table that `with_labels` returns for them.
            beliefs: What the predictor made of the target before it learnt from any label.
            cross_validate: Gives labelled rows' decisions, by models that learnt from the others.
        """
        drawn = order.filter(order["round"].is_valid())
        rounds, done = (drawn[name].to_numpy() for name in ("round", "labelled"))
        turns = {row: turn for turn, row in enumerate(drawn["row"].to_pylist())}
        by_turn = np.argsort([turns.get(row, len(turns)) for row in rows], kind="stable")
        by_turn = by_turn[~beliefs.copies[places[by_turn]]]
        places, truth, groups = places[by_turn], truth[by_turn], groups[by_turn]
        count, blanks, empty_rounds = int(np.isin(rows[by_turn], [*turns]).sum()), 0, []
        if count >= min(_FEWEST_COUNTED, len(places)):
            by_round = {int(n): done[rounds == n] for n in np.unique(rounds)}
            # To stop before the end of a round does no harm: any stretch of the order is random.
            blanks = sum(int((~np.trim_zeros(each, "b")).sum()) for each in by_round.values())
            empty_rounds = [n for n in by_round if not by_round[n].any()]
        if count < min(_FEWEST_COUNTED, len(places)) or blanks > _MOST_BLANKS * (count + blanks):
            count = 0
        every = cls(
            places=places,
            truth=truth,
            groups=groups,
            counted=count,
            effective_rows=count,
            sampling="drawn" if count and not blanks else "assumed",
            blanks=blanks,
            empty_rounds=empty_rounds,
            unused=np.flatnonzero(beliefs.copies),
        )
        if len(places) < FEWEST_TARGET_LABELS:
            return every._without_labels("they are for copies of the source's rows")
        if not count:
            return every._own_choice(slice(None), beliefs, cross_validate)
        if (weights := drawn_weights(order, rows[by_turn[:count]])) is not None:
            size = stats.effective_rows(np.arange(count), weights)
            every = replace(every, weights=weights, effective_rows=size)
        return every._drawn(beliefs, cross_validate)

    def _drawn(
        self, beliefs: TargetBeliefs, cross_validate: Callable[["Labelled"], np.ndarray]
    ) -> Self:
        """The drawn rows, and any others if those pass the tests of rows of one's own choice."""
        sample, rest = slice(self.counted), slice(self.counted, None)
        if doubt := self._repeats(sample, beliefs, drawn=True):
            return self._without_labels(doubt)
        doubt = None
        if len(self.places[rest]):
            doubt = self._own_choice(rest, beliefs, cross_validate).doubt
            if not doubt:
                return replace(self, groups=_foldable(self.groups))
        return replace(
            self,
            places=self.places[sample],
            truth=self.truth[sample],
            groups=np.arange(self.counted),
            unused=np.r_[self.unused, self.places[rest]],
            own_doubt=doubt,
        )

    def _own_choice(
        self,
        part: slice,
        beliefs: TargetBeliefs,
        cross_validate: Callable[["Labelled"], np.ndarray],
    ) -> Self:
        """A `part` of the rows, which nobody drew, as a sample; or none, if it fails a test."""
        places, truth, groups = self.places[part], self.truth[part], _foldable(self.groups[part])
        size = stats.effective_rows(groups)
        own = replace(
            self, places=places, truth=truth, groups=groups, counted=len(truth), effective_rows=size
        )
        if doubt := self._repeats(part, beliefs, drawn=False):
            return own._without_labels(doubt)
        new, worth = ~beliefs.copies, size / len(truth)
        chosen, probabilities = (new.cumsum() - 1)[places], beliefs.probabilities[new]
        if bias := label_checks.selection_bias(chosen, probabilities, beliefs.features[new], worth):
            return own._without_labels(
                f"the rows are not a random sample of the target, since {bias}"
            )
        # That numbers are higher or lower than predicted is just what their labels are to show.
        shares = (
            None if beliefs.task else label_checks.rival_shares(chosen, truth, probabilities, worth)
        )
        if shares is None:
            return own
        weights = label_checks.share_weights(truth, shares)
        if len(truth) >= FEWEST_TARGET_LABELS:
            gains = (cross_validate(own) == truth).astype(int) - (
                beliefs.decisions[places] == truth
            )
            if label_checks.is_harmless(gains, weights, worth):
                return replace(own, rival_weights=weights / weights.sum())
        return own._without_labels(
            "their class shares are not those that the model expects. Either the model is wrong, "
            "or the rows were chosen by their outcome, as the cases that settle first are"
        )

    def _repeats(self, part: slice, beliefs: TargetBeliefs, *, drawn: bool) -> str | None:
        places = self.places[part]
        return label_checks.repeats_the_model(
            beliefs.task.strata(self.truth[part]) if beliefs.task else self.truth[part],
            beliefs.decisions[places],
            beliefs.probabilities[places],
            drawn=drawn,
            most=2 * len(places) > (~beliefs.copies).sum(),
        )

    def _without_labels(self, doubt: str) -> Self:
        return replace(
            self,
            places=self.places[:0],
            truth=self.truth[:0],
            groups=self.groups[:0],
            counted=0,
            effective_rows=0,
            sampling="not-random",
            doubt=doubt,
            unused=np.r_[self.unused, self.places],
        )

    def folds(self) -> np.ndarray:
        """Each row's fold. A fold of drawn rows is a stretch of their order, and so is balanced."""
        return assign_folds(self.groups, _FOLDS, consecutive=True)

    def notices(self) -> list[Notice]:
        return notices(
            {
                "labels-not-random": self.doubt
                and f"the target labels were neither learnt from nor used to measure: {self.doubt}"
                ". Have a person label the rows that raydal sample draws",
                "labels-set-aside": self.own_doubt
                and "only the labels of drawn rows were used. The others were set aside: "
                f"{self.own_doubt}",
                "round-without-labels": self.empty_rounds
                and f"no label is from round {self.empty_rounds[0]} of raydal sample: if you "
                "have its file, give it too",
                "labels-left-blank": self.blanks
                and f"{self.blanks:,} drawn rows have no label. If they were harder than the "
                "others, the model looks better than it is: label them too",
            }
        )


def _foldable(groups: np.ndarray) -> np.ndarray:
    """The `groups`, unless there is only one, which would leave no rows to learn from."""
    return groups if len(set(groups)) > 1 else np.arange(len(groups))
