"""The only way by which target labels reach a summary."""

from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import scipy.stats
import torch
from torch import Tensor

from raydal.data.labels import codes, named_if_common
from raydal.ensemble.calibration import calibration_error
from raydal.ensemble.groups import effective_rows
from raydal.ensemble.selection_bias import selection_bias
from raydal.records import Notice, notices
from raydal.stats import CONFIDENCE


@dataclass(frozen=True)
class Oracle:
    """The target's labels, which only evaluate."""

    labels: Tensor
    """Of the target's rows: -1 for none, and one past the classes for one that the source lacks."""
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, labels: pa.Array | None, rows: int, classes: pa.Array) -> Self:
        none = torch.full((rows,), -1)
        if labels is None:
            return cls(none)
        found = torch.from_numpy(codes(labels, classes))
        unknown = found == len(classes)
        if not unknown.any():
            return cls(found)
        comparable = bool(((found >= 0) & ~unknown).any())
        message = (
            f"{int(unknown.sum()):,} target rows have a label that the source lacks"
            f"{named_if_common(labels.filter(unknown.numpy()))}, "
            + (
                "and count as errors. If it is a misspelling, correct it"
                if comparable
                else "so there is no true accuracy: spell the labels as the source does"
            )
        )
        notice = Notice(code="oracle-unknown-labels", message=message)
        return cls(found if comparable else none, (notice,))

    def take(self, rows: Tensor) -> "Oracle":
        return Oracle(self.labels[rows])

    def without(self, rows: Tensor) -> "Oracle":
        """Blind to these rows, whose labels were learnt from."""
        return Oracle(self.labels.index_fill(0, rows, -1), self.notices)

    def sampling_notices(self, probabilities: Tensor) -> list[Notice]:
        doubt = (self.labels >= 0).any() and selection_bias(
            (self.labels >= 0).nonzero()[:, 0], probabilities
        )
        message = doubt and (
            f"the target's own labels are on no random sample of its rows: {doubt}. So the oracle "
            "accuracy and its interval do not hold for the other rows: label those of raydal "
            "sample instead"
        )
        return notices({"oracle-not-random": message})

    def scores(self, probabilities: Tensor) -> dict[str, float | None]:
        known = self.labels >= 0
        if not known.any():
            return {"oracle_accuracy": None, "oracle_ece": None}
        probabilities, labels = probabilities[known], self.labels[known]
        return {
            "oracle_accuracy": float((probabilities.argmax(1) == labels).double().mean()),
            "oracle_ece": calibration_error(probabilities, labels),
        }

    def summary(self, probabilities: Tensor, groups: Tensor | None = None) -> dict[str, Any]:
        """The `scores`, and where some rows lack a label, an interval that counts any `groups`."""
        scores, rows = self.scores(probabilities), int((self.labels >= 0).sum())
        sampled = scores["oracle_accuracy"] if rows < len(self.labels) else None
        draws = (
            rows if groups is None or not rows else round(effective_rows(groups[self.labels >= 0]))
        )
        return scores | {"oracle_rows": rows, "oracle_interval": accuracy_interval(sampled, draws)}


def accuracy_interval(accuracy: float | None, rows: int) -> tuple[float, float] | None:
    """The Clopper–Pearson interval of an accuracy that was measured on so many `rows`."""
    if accuracy is None:
        return None
    low, high = scipy.stats.binomtest(round(accuracy * rows), rows).proportion_ci(CONFIDENCE)
    return float(low), float(high)
