"""Which of a table's coded features come from which column, and the scaling that follows."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from raydal.features.coding import Coding
from raydal.learners.learner import splittable
from raydal.nn.scaling import GapScaling, Scaling, each_by_itself


class Columns(NamedTuple):
    """Each field is (features,). Masks over the columns go through `owner`."""

    owner: Tensor
    """The number of the column that each feature comes from."""
    has_units: Tensor
    """Whether it is a number column's value."""
    is_category: Tensor
    """Whether it stands for one of a category column's values."""
    is_indicator: Tensor
    """Whether it stands for a category, a word or a gap, and is 0 in the rows without that."""
    gap_flag: Tensor
    """The feature that says whether it was missing, or −1."""

    @classmethod
    def of_numbers(cls, width: int) -> Self:
        every = torch.ones(width, dtype=torch.bool)
        return cls(torch.arange(width), every, ~every, ~every, torch.full((width,), -1))

    @classmethod
    def of(cls, coding: Coding) -> Self:
        owners: list[int] = []
        kinds: list[str] = []
        for number, column in enumerate(coding.inputs):
            own = ["number", "gap"] if column.flags_gaps else [column.kind] * len(column.features)
            owners += [number] * len(own)
            kinds += own
        return cls(
            torch.tensor(owners),
            torch.tensor([kind == "number" for kind in kinds]),
            torch.tensor([kind == "category" for kind in kinds]),
            torch.tensor([kind in ("category", "text", "gap") for kind in kinds]),
            torch.tensor([n if k == "gap" else -1 for n, k in enumerate([*kinds[1:], ""], 1)]),
        )

    def features(self, columns: list[int]) -> Tensor:
        """Which features come from these columns."""
        return torch.isin(self.owner, self.owner.new_tensor(columns))

    def scaling(self, source: Tensor) -> GapScaling:
        """The source's standard units, for both domains.

        An indicator that is set counts as two deviations (Gelman 2008), or a rare category would
        outweigh all else.
        """
        plain, set_rows = Scaling.of(source), source.count_nonzero(0)
        deviation = plain.deviation.where(
            ~self.is_indicator | (set_rows == 0), source.sum(0) / set_rows / 2
        )
        return GapScaling(plain.mean, deviation, plain.knots, self.gap_flag)

    def each_by_itself(
        self, source: Tensor, weights: Tensor, target: Tensor
    ) -> tuple[Scaling, Scaling]:
        """Each domain's own scaling. A number's is that of the rows which have it."""
        scalings = each_by_itself(source, weights, target, ranks=False)
        for feature in (self.gap_flag >= 0).nonzero()[:, 0]:
            ours, theirs = (x[:, self.gap_flag[feature]] == 0 for x in (source, target))
            if ours.any() and theirs.any():
                a, b = source[ours, feature, None], target[theirs, feature, None]
                known = each_by_itself(a, weights[ours], b, ranks=False)
                for whole, its in zip(scalings, known, strict=True):
                    whole.mean[feature], whole.deviation[feature] = its.mean[0], its.deviation[0]
        return scalings

    def common(self, source: Tensor) -> tuple[Tensor, Self]:
        """Which features are not rare categories or words, and the columns with those alone."""
        numbers = torch.arange(len(self.owner), device=self.owner.device)
        kept = ~self.is_indicator | torch.isin(numbers, self.gap_flag)
        kept[splittable(source)] = True
        places, flags = kept.cumsum(0) - 1, self.gap_flag[kept]
        rest = type(self)(*(field[kept] for field in self))
        return kept, rest._replace(gap_flag=places[flags].where(flags >= 0, -1))
