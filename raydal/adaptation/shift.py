"""How the target differs from the source, as far as unlabelled rows can show."""

from typing import NamedTuple

from torch import Tensor

from raydal.constants import Overlap
from raydal.runs.summaries import ShiftKind


class Shift(NamedTuple):
    """The diagnosis of two tables with the same columns, which are given by their numbers."""

    kind: ShiftKind
    class_weights: Tensor
    """Each class's prior in the target over that in the source: 1 unless the evidence is clear."""
    rescaled: list[int]
    """Columns that each domain scales by itself."""
    moved: list[int]
    """Columns without which the domains overlap, if a few such were found."""
    left_out: list[int]
    """The `moved` columns, if the rest predict the source's labels as well."""
    importance: Tensor
    """(source rows,): weights under which they are like the target's in all but `moved`."""
    full_importance: Tensor
    """The same for all but `left_out`, as far as the source has rows to weigh."""
    outside: float
    """The share of the target's rows that have next to no source rows like them."""
    unsupported: float
    """The share of a classifier's skill that the source's rows cannot vouch for on the target."""

    @property
    def overlaps(self) -> bool:
        """Whether the source's rows cover the target's, so that skill on them carries over."""
        if self.moved:
            return self.unsupported <= Overlap.MOST_UNSUPPORTED
        return self.kind not in ("batch", "unexplained") and self.outside <= Overlap.MOST_OUTSIDE

    @property
    def corrects(self) -> bool:
        """Whether anything is done to the rows or their weights."""
        return bool(self.rescaled or self.left_out or (self.class_weights != 1).any())
