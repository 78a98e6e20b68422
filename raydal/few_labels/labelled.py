"""The labelled target rows, and whether they stand for the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.constants import FewLabels
from raydal.ensemble.groups import effective_rows
from raydal.ensemble.selection_bias import selection_bias
from raydal.errors import InputError
from raydal.records import Notice, notices
from raydal.runs.summaries import Sampled


def with_labels(order: pa.Table, rows: np.ndarray) -> pa.Table:
    """`sample.parquet` once these `rows` have labels.

    If most of them nearly fill the start of its order, another copy of the run drew them.
    """
    labelled = np.isin(order["row"].to_numpy(), rows)
    rounds = order["round"].fill_null(0).to_numpy().copy()
    counts, fit = labelled.cumsum(), FewLabels.DRAWN_FROM
    enough = counts >= max(FewLabels.FEWEST_COUNTED, fit * len(rows))
    filled = counts >= fit * np.arange(1, len(counts) + 1)
    if len(ends := np.flatnonzero(labelled & enough & filled)):
        start = rounds[: ends[-1] + 1]
        start[start == 0] = rounds.max() + 1
    columns = {"round": pa.array(rounds, mask=rounds == 0), "labelled": labelled}
    return pa.table({"row": order["row"], **columns})


@dataclass(frozen=True)
class Labelled:
    places: Tensor
    """The rows, by their places in the problem's target. Drawn ones come first, in their order."""
    labels: Tensor
    counted: int
    """So many first ones are the sample by which the result is measured."""
    sampling: Sampled
    doubt: str | None
    """What shows that they are no random sample."""
    blanks: int
    """Drawn rows that were passed over."""
    empty_rounds: list[int]
    units: Tensor
    """A number for each one. Those that share it are held out together."""
    independent_rows: float
    """What the counted rows are worth."""

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        places: Tensor,
        labels: Tensor,
        order: pa.Table,
        probabilities: Tensor,
        components: Tensor,
        units: Tensor,
    ) -> Self:
        """From their `rows` in the target, the `order` `with_labels`, and the problem's target.

        Their `units` number their groups or copies. Those may have been labelled together, unless
        every row was drawn.
        """
        drawn = order.filter(order["round"].is_valid())
        rounds, done = (drawn[name].to_numpy() for name in ("round", "labelled"))
        turns = {row: turn for turn, row in enumerate(drawn["row"].to_pylist())}
        by_turn = np.argsort([turns.get(row, len(turns)) for row in rows], kind="stable")
        places, labels, units = places[by_turn], labels[by_turn], units[by_turn]
        # To stop before the end of a round does no harm, since any stretch of the order is random.
        blanks = sum(int((~np.trim_zeros(done[rounds == n], "b")).sum()) for n in set(rounds))
        by_design = done.sum() >= min(FewLabels.FEWEST_COUNTED, len(rows))
        counted = int(done.sum()) if by_design else len(rows)
        empty = (
            [int(n) for n in np.unique(rounds) if not done[rounds == n].any()] if by_design else []
        )
        sampling: Sampled = "drawn" if by_design and not blanks else "assumed"
        doubt = (
            None
            if sampling == "drawn"
            else selection_bias(places[:counted], probabilities, components)
        )
        if doubt and len(labels.unique()) == 1:
            raise InputError(
                "the target labels are all of one class and are no random sample, so a model would "
                "learn to give every row that class: draw the rows with raydal sample"
            )
        if done.sum() == len(rows) or len(units.unique()) < 2:
            units = torch.arange(len(rows))
        worth = counted if by_design else effective_rows(units)
        found = "not-random" if doubt else sampling, doubt, blanks * bool(by_design), empty
        return cls(places, labels, counted, *found, units, worth)

    def folds(self) -> Tensor:
        """Each one's fold. A fold of drawn rows is a stretch of their order, and so is balanced."""
        units = self.units.unique(return_inverse=True)[1]
        count = int(units.max()) + 1
        return units * min(FewLabels.FOLDS, count) // count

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
