"""The two domains as families get them, with no target labels, and the views of their rows."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from raydal import stats
from raydal.data.limits import FEWEST_ROWS
from raydal.data.matching import Match
from raydal.evaluate.predictions import Context
from raydal.families.settings import AdaptSettings
from raydal.features.coding_choice import Coded
from raydal.features.images import Framing
from raydal.features.scaling import DomainScaling, FeatureOrigins, Scaling, each_by_itself
from raydal.model import Model
from raydal.shift.domains import Remoteness, alternating
from raydal.shift.evidence import Diagnosis
from raydal.shift.rules import Shift
from raydal.tasks.contract import Task
from raydal.track_record import ImageRecord, TrackRecord

_MOST_HELD_OUT = 10_000


class DomainSample(NamedTuple):
    """A sample of one domain's coded rows in random order, with the fold of each."""

    x: np.ndarray
    folds: np.ndarray
    row_limit: int | None = None
    """The most rows to train on."""
    groups: np.ndarray | None = None
    """The number of each row's group, if rows belong together."""
    holdout: int = 0
    """The number of trailing rows that are held out from all fitting. They estimate the
    disagreement on the rows that were not sampled."""
    independent_rows: float | None = None
    """The number of independent rows that the sample is worth. Unset, a group counts as one."""
    domains: np.ndarray | None = None
    """The number of each row's domain, if several are pooled."""

    @property
    def usable(self) -> slice:
        """The rows before the `holdout`."""
        return slice(len(self.x) - self.holdout)

    def train(self, fold: int = 0) -> np.ndarray:
        """The numbers of the rows to train on while a `fold` is held out."""
        return np.flatnonzero(self.folds[self.usable] != fold)[: self.row_limit]

    def first_half(self) -> np.ndarray:
        """The mask of about half of the rows, which separates no related ones."""
        return alternating(len(self.x)) if self.groups is None else self.folds % 2 == 0

    def held_out(self, fold: int = 0) -> np.ndarray:
        return np.flatnonzero(self.folds[self.usable] == fold)[:_MOST_HELD_OUT]


class View(NamedTuple):
    """What a family's members see of the two domains, row for row."""

    source: np.ndarray
    target: np.ndarray
    protocol: str
    """What was done to the rows, in words."""
    step: Model | None = None
    """What was done to the target's rows. A run stores it, to do the same to new rows."""
    rescales: bool = False
    """Whether the target gets units of its own."""

    def noted(self, remark: str) -> "View":
        """This view with a `remark` on the training in its protocol."""
        return self._replace(protocol=f"{self.protocol}, {remark}")


@dataclass(frozen=True)
class Problem:
    """A labelled source and an unlabelled target, as arrays in one format."""

    task: Task
    source: DomainSample
    labels: np.ndarray
    target: DomainSample
    match: Match
    """How the target's columns were paired with the source's. Pixels go by their places."""
    settings: AdaptSettings
    coded: Coded | None = None
    """The same rows before their numeric coding, unless they are images."""
    unrelated_columns: str | None = None
    """Why the columns seem not to correspond, which some families take for granted."""
    diagnosis: Diagnosis | None = None
    """How the target differs, once that is known. Only tables with the same columns have one."""
    track_record: TrackRecord | None = None
    """The record of the default families for tables, if it is those that are trained."""
    image_record: ImageRecord | None = None
    """The record of the default families for a pretrained encoder, if it is those."""
    chosen_families: bool = False
    """Whether the families are others than the default ones for tables."""
    own_scales: bool | None = None
    """Of pooled domains: whether families that have the choice scale each one by itself."""
    backbone: Callable[..., Any] | None = None
    """If the rows are the feature maps of a pretrained model's frozen blocks: makes the rest of
    that model, from their shape and a `width`."""
    _views: dict[Hashable, View] = field(default_factory=dict, init=False)

    @property
    def images(self) -> bool:
        return self.source.x.ndim == 4

    @property
    def comparable(self) -> bool:
        """Whether these are tables with the same columns."""
        return bool(self.match) and not self.images

    @property
    def shift(self) -> Shift | None:
        return self.diagnosis.shift if self.diagnosis else None

    @property
    def usable_target(self) -> np.ndarray:
        """The target rows that fitting may see."""
        return self.target.x[self.target.usable]

    @functools.cached_property
    def origins(self) -> FeatureOrigins:
        """The columns behind the features of the source's table."""
        assert self.coded
        return FeatureOrigins.of(self.coded.codings[0])

    @functools.cached_property
    def same_units(self) -> bool:
        """Whether these are tables, and the target's rows are to be taken as they are."""
        if self.own_scales is not None:
            return not self.own_scales
        if not self.diagnosis:
            return self.comparable and Remoteness.of(self.source.x, self.usable_target).among_source
        if self.diagnosis.shift.kind == "unexplained":
            return self.diagnosis.evidence.remoteness.among_source
        return not self.diagnosis.shift.rescaled

    @functools.cached_property
    def context(self) -> Context:
        """What `evaluate` must know of this problem."""
        rows, source_groups = len(self.target.x), self.source.groups
        independent: float = rows
        if self.target.groups is not None:
            independent = self.target.independent_rows or stats.effective_rows(self.target.groups)
        elif source_groups is not None:
            # The target's rows are taken to go together as the source's do.
            worth = self.source.independent_rows or stats.effective_rows(source_groups)
            independent = rows * worth / len(source_groups)
        return Context(
            task=self.task,
            truth=self.labels,
            target_rows=rows,
            independent_target_rows=max(1, round(independent)),
            groups=source_groups,
            holdout_rows=self.target.holdout,
            diagnosis=self.diagnosis,
            same_units=self.same_units,
            unrelated_columns=self.unrelated_columns,
            paired_by_name=self.match == "name",
            goal=self.settings.goal(self.task.classes, self.task.priors(self.labels)),
            track_record=self.track_record,
            image_record=self.image_record,
            chosen_families=self.chosen_families,
        )

    def through(self, steps: Sequence[Model], protocol: str) -> View:
        """The view of the source and the target through a step for each."""
        return View(steps[0](self.source.x), steps[1](self.target.x), protocol, steps[1])

    def _shared(self, key: Hashable, make: Callable[[], View]) -> View:
        """A view is as large as the data, so families that ask for the same one share it."""
        if key not in self._views:
            self._views[key] = make()
        return self._views[key]

    def as_given(self) -> View:
        kind = "fine-tuned" if self.backbone else "pixels" if self.images else "the rows as given"
        return View(self.source.x, self.target.x, kind)

    def reframed(self) -> View:
        """Images, with the target's zoomed and shifted to the source's framing."""
        if self.backbone:
            return self.as_given()

        def make() -> View:
            source, target = self.source, self.target
            framing = Framing.fit(target.x[target.train()], like=source.x[source.train()])
            across, down = 1 / framing.frame.diagonal()
            zoom = f"zoomed by {across:.2f} × {down:.2f} to the source's framing"
            return View(source.x, framing(target.x), f"pixels, the target's {zoom}", framing)

        return self._shared("reframed", make)

    def in_source_units(self) -> View:
        """A table with every feature standardised as in the source."""

        def make() -> View:
            return self.through(
                [Scaling.fit(self.source.x)] * 2, "columns standardised as in the source"
            )

        return self._shared("source units", make)

    def in_own_units(self, *, ranks: bool = False) -> View:
        """A table with every feature, or its rank, standardised in each domain by itself."""
        if self.source.domains is not None:
            return self.by_domain()

        def make() -> View:
            weights = self.context.prior_weights
            steps = each_by_itself(self.source.x, weights, self.usable_target, ranks=ranks)
            protocol = f"columns {'ranked' if ranks else 'standardised'} within each domain"
            return self.through(steps, protocol)._replace(rescales=True)

        return self._shared(("own units", ranks), make)

    def by_domain(self, *, beside_pooled: bool = False) -> View:
        """Pooled domains, each standardised by itself, and if asked beside the pooled units.

        The step is that of the target's last domain. A domain of too few rows stays in the pooled
        units.
        """

        def make() -> View:
            pooled = self.origins.scaling(self.source.x)
            step = plain = DomainScaling(pooled, pooled, self.origins.has_units, beside_pooled)
            sides = []
            for side in (self.source, self.target):
                assert side.domains is not None
                scaled = []
                for number in np.unique(side.domains):
                    x = side.x[side.domains == number]
                    step = plain.fitted_to(x) if len(x) >= FEWEST_ROWS else plain
                    scaled.append(step(x))
                sides.append(np.vstack(scaled)[side.domains.argsort(kind="stable").argsort()])
            protocol = "columns standardised within each domain" + (
                " and over all domains" if beside_pooled else ""
            )
            return View(sides[0], sides[1], protocol, step, rescales=True)

        return self._shared(("by domain", beside_pooled), make)

    def usual(self, *, ranks: bool) -> View:
        """Reframed images, or a table in its own units unless that would misplace the target."""
        if self.images:
            return self.reframed()
        return self.in_source_units() if self.same_units else self.in_own_units(ranks=ranks)

    def corrected(self, *, without_moved: bool = False) -> View:
        """A table with the corrections of the diagnosis, and if asked without any moved column."""
        shift = self.shift or Shift("none")
        return self.scaled(shift.rescaled, shift.moved if without_moved else ())

    def scaled(self, rescaled: tuple[int, ...] = (), left_out: tuple[int, ...] = ()) -> View:
        """A table in the source's units, but for columns that are `rescaled` or `left_out`.

        Its categories and missing values are scaled to suit a linear model.
        """

        def make() -> View:
            steps, protocol = (
                [self.origins.scaling(self.source.x)] * 2,
                "columns scaled as in the source",
            )
            if rescaled:
                which, weights = self.origins.features([*rescaled]), self.context.prior_weights
                own = self.origins.each_by_itself(self.source.x, weights, self.usable_target)
                steps = [
                    replace(
                        plain,
                        mean=np.where(which, its.mean, plain.mean),
                        deviation=np.where(which, its.deviation, plain.deviation),
                    )
                    for plain, its in zip(steps, own, strict=True)
                ]
                scaled = "all columns" if which.all() else _counted(rescaled)
                protocol = f"{scaled} rescaled within each domain"
            if left_out:
                steps = [each.ignoring(self.origins.features([*left_out])) for each in steps]
                protocol += f", without {_counted(left_out)}"
            view = self.through(steps, protocol)
            return view._replace(rescales=bool(rescaled))

        return self._shared((rescaled, left_out), make)


def _counted(columns: Sequence[int]) -> str:
    return "1 column" if len(columns) == 1 else f"{len(columns):,} columns"
