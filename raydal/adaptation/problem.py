"""The two domains as families get them: tensors in one format, with no target labels."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
from torch import Tensor

from raydal.adaptation.correspondence import same_units
from raydal.adaptation.settings import AdaptSettings
from raydal.data.coding_choice import Coded
from raydal.data.pairing import Match
from raydal.ensemble.groups import effective_rows

_MOST_HELD_OUT = 10_000


class Side(NamedTuple):
    """A domain's rows in random order, and the fold of each."""

    x: Tensor
    folds: Tensor
    most: int | None
    """The most rows to train on."""
    groups: Tensor | None = None
    """The number of each row's group, if rows belong together."""

    def train(self, fold: int = 0) -> Tensor:
        return (self.folds != fold).nonzero()[: self.most, 0]

    def held_out(self, fold: int = 0) -> Tensor:
        return (self.folds == fold).nonzero()[:_MOST_HELD_OUT, 0]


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
    class_weights: Tensor
    """Each class's prior in the target over that in the source: 1 until it is estimated."""
    cache: dict[Hashable, object] = field(default_factory=dict)
    """The views that families share."""
    typed: Coded | None = None
    """The same rows before their numeric coding, unless they are images."""

    @property
    def images(self) -> bool:
        return self.source.x.ndim == 4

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
        """Whether these are tables, and the target's rows lie among the source's as they are."""
        return bool(self.match) and not self.images and same_units(self.source.x, self.target.x)
