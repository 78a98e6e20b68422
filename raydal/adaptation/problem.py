"""The two domains as families get them: tensors in one format, with no target labels."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from raydal.adaptation.columns import Columns
from raydal.adaptation.correspondence import same_units
from raydal.adaptation.network import NetworkSettings
from raydal.adaptation.settings import AdaptSettings
from raydal.adaptation.shift import Shift
from raydal.constants import Space, Trees
from raydal.data.pairing import Match
from raydal.ensemble.groups import effective_rows
from raydal.features.coding_choice import Coded
from raydal.fitted.space import TargetSpace
from raydal.nn.networks import seeded
from raydal.sampling import derive

_MOST_HELD_OUT = 10_000


class Side(NamedTuple):
    """A domain's rows in random order, and the fold of each."""

    x: Tensor
    folds: Tensor
    most: int | None
    """The most rows to train on."""
    groups: Tensor | None = None
    """The number of each row's group, if rows belong together."""
    spare: int = 0
    """So many last rows steer nothing, and so stand for those that the sample left out."""

    @property
    def known(self) -> Tensor:
        """The rows that are not spare."""
        return self.x[: len(self.x) - self.spare]

    def train(self, fold: int = 0) -> Tensor:
        return (self.folds[: len(self.known)] != fold).nonzero()[: self.most, 0]

    def held_out(self, fold: int = 0) -> Tensor:
        return (self.folds[: len(self.known)] == fold).nonzero()[:_MOST_HELD_OUT, 0]


@dataclass(frozen=True)
class Problem:
    source: Side
    labels: Tensor
    """The source's classes, numbered as they first come so that their spelling changes nothing."""
    target: Side
    sorted_classes: Tensor
    """Those numbers, in the sorted order of the labels."""
    match: Match
    """How the target's columns were paired with the source's. Pixels go by their places."""
    settings: AdaptSettings
    shift: Shift | None = None
    """How the target differs, once that is diagnosed. Only tables with the same columns are."""
    cache: dict[Hashable, object] = field(default_factory=dict)
    """The views that families share."""
    typed: Coded | None = None
    """The same rows before their numeric coding, unless they are images."""

    @property
    def images(self) -> bool:
        return self.source.x.ndim == 4

    @property
    def comparable(self) -> bool:
        """Whether these are tables with the same columns."""
        return bool(self.match) and not self.images

    @property
    def wants_networks(self) -> bool:
        """Whether the classes are too many for trees, or the user has set up networks."""
        return len(self.priors) > Trees.MOST_CLASSES or self.settings.network != NetworkSettings()

    @property
    def class_weights(self) -> Tensor:
        """Each class's prior in the target over that in the source, as far as that is known."""
        return self.shift.class_weights if self.shift else torch.ones(len(self.sorted_classes))

    @functools.cached_property
    def columns(self) -> Columns:
        """The columns behind the source's features."""
        if not self.typed:
            return Columns.of_numbers(self.source.x.shape[1])
        return Columns.of(self.typed.codings[0])

    @functools.cached_property
    def space(self) -> TargetSpace:
        """The target in its own units. Pixels share one, and a constant column keeps one."""
        x = self.target.known[: 2 * Space.MOST_ROWS].flatten(1)
        columns = (
            Columns.of(self.typed.codings[1]) if self.typed else Columns.of_numbers(x.shape[1])
        )
        scaling = columns.scaling(x)
        units = scaling.deviation.where(
            scaling.deviation.isfinite(), scaling.mean.abs().clamp(min=1) / 2
        )
        units = torch.full_like(units, float(x.float().std())) if self.images else units
        rows = scaling._replace(deviation=units)(x[::2])
        count = max(1, min(Space.MOST_AXES, rows.shape[1], len(rows) // 2))
        with seeded(derive(self.settings.seed, "space"), rows.device):
            axes = torch.svd_lowrank(rows, count)[2].contiguous()
        along = (rows @ axes).square().mean(0)
        rest = (rows.square().mean(0).sum() - along.sum()).clamp(min=0)
        fields = scaling.mean, units, scaling.gap_flag, axes, torch.cat([along, rest[None]])
        return TargetSpace(*(each.numpy() for each in fields))

    @functools.cached_property
    def unseen(self) -> dict[int, float]:
        """For each column of categories, the share of the target's rows with a new value."""
        return self.typed.unseen() if self.typed else {}

    def names(self, columns: list[int]) -> list[str]:
        """The source's names of the columns with these numbers."""
        return [self.typed.codings[0].inputs[n].name if self.typed else str(n) for n in columns]

    @functools.cached_property
    def tables(self) -> list[pa.Table]:
        """The source's rows and the target's as typed tables, in the order of their `x`."""
        assert self.typed
        return self.typed.tables()

    @functools.cached_property
    def independent_target_rows(self) -> int:
        """How many the target is worth. Without groups, its rows go together as the source's do."""
        source, rows = self.source.groups, len(self.target.x)
        if self.target.groups is not None:
            return round(effective_rows(self.target.groups))
        return (
            rows if source is None else max(1, round(rows * effective_rows(source) / len(source)))
        )

    @functools.cached_property
    def priors(self) -> Tensor:
        """The source's class priors."""
        return self.labels.bincount().double() / len(self.labels)

    @functools.cached_property
    def same_units(self) -> bool:
        """Whether these are tables, and the target's rows are to be taken as they are."""
        if self.shift and self.shift.kind != "unexplained":
            return not self.shift.rescaled
        return self.comparable and same_units(self.source.x, self.target.known)

    @functools.cached_property
    def stress_weights(self) -> Tensor:
        """(ways, source rows): weights under which its errors may stand for the target's."""
        if not (shift := self.shift):
            return torch.ones(0, len(self.labels))
        by_class = shift.class_weights[self.labels]
        return torch.stack(
            [by_class, shift.importance * by_class, shift.full_importance * by_class]
        )
