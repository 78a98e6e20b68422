"""Name the shift between two tables, by trying the simplest explanations first.

Each correction does harm where its explanation is wrong. So one is accepted only if the domains
differ without it, and hardly differ with it.
"""

import functools
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from raydal.adaptation import class_priors
from raydal.adaptation.changed_units import in_other_units, other_spreads
from raydal.adaptation.columns import Columns
from raydal.adaptation.correspondence import same_units
from raydal.adaptation.energy import energy
from raydal.adaptation.overlap import DomainClassifier, without_moved_columns
from raydal.adaptation.problem import Problem
from raydal.adaptation.reference import Reference
from raydal.adaptation.shift import Shift
from raydal.constants import ClassPriors, Diagnosis, Overlap
from raydal.learners.learner import splittable
from raydal.nn.scaling import each_by_itself
from raydal.runs.summaries import ShiftKind
from raydal.sampling import derive
from raydal.units import Unit

_MOST_ROWS = 10_000


def diagnosis_unit(problem: Problem) -> Unit[Shift]:
    source, seed = problem.source, derive(problem.settings.seed, "shift")
    rows = source.x, problem.labels, source.folds, problem.target.known[:_MOST_ROWS]
    new = [column for column, share in problem.unseen.items() if share > Overlap.MOST_OUTSIDE]
    return Unit("the kind of shift", partial(diagnose, *rows, problem.columns, new, seed))


def diagnose(
    source: Tensor,
    labels: Tensor,
    folds: Tensor,
    target: Tensor,
    columns: Columns,
    new: list[int],
    seed: int,
) -> Shift:
    """Both domains are in random order. `folds` keep the source's related rows together.

    In the `new` columns, many of the target's categories are not the source's.
    """
    every, selected = columns.owner.unique().tolist(), same_units(source, target)
    common, columns = columns.common(source)
    if not common.all():
        source, target = source[:, common], target[:, common]
    pair = _Pair(source, labels, folds, target, columns, new, selected, seed)
    if not pair.differs:
        return pair.shift("none")
    if min(len(source), len(target)) < Diagnosis.FEWEST_ROWS:
        return pair.gross_units() or pair.unexplained(pair.domains)
    return pair.label_shift() or pair.changed_units() or pair.other_population(every)


@dataclass(frozen=True)
class _Pair:
    source: Tensor
    labels: Tensor
    folds: Tensor
    target: Tensor
    columns: Columns
    new: list[int]
    selected: bool
    """Whether the target's rows, as they are, lie among the source's."""
    seed: int

    @functools.cached_property
    def scaled(self) -> tuple[Tensor, Tensor]:
        scaling = self.columns.scaling(self.source)
        return scaling(self.source), scaling(self.target)

    @functools.cached_property
    def domains(self) -> DomainClassifier:
        return DomainClassifier.fit(*self.scaled, ~self.columns.features([]), self.seed)

    @functools.cached_property
    def reference(self) -> Reference:
        return self._reference_without([])

    def _reference_without(self, columns: list[int]) -> Reference:
        x = self.scaled[0][:_MOST_ROWS] * ~self.columns.features(columns)
        rows = x, self.labels[:_MOST_ROWS], self.folds[:_MOST_ROWS]
        return Reference.fit(*rows, int(self.labels.max()) + 1, self.seed)

    @functools.cached_property
    def evidence(self) -> class_priors.Evidence:
        rows = self.source[:_MOST_ROWS], self.labels[:_MOST_ROWS], self.reference.held_out
        scaling = self.columns.scaling(self.source)
        return class_priors.Evidence(*rows, self.target, scaling.__call__, self.reference.predict)

    @property
    def differs(self) -> bool:
        separation = self.domains.separation(self._ones)
        return separation.differs or self.evidence.gap.differs or self.evidence.predictions_differ

    @property
    def _ones(self) -> Tensor:
        return torch.ones(len(self.source), device=self.source.device)

    def shift(self, kind: ShiftKind, priors: Tensor | None = None) -> Shift:
        """One that the class `priors`, if any, explain in full."""
        weights = self.evidence.class_weights(priors)
        return Shift(kind, weights, [], [], [], self._ones, self._ones, 0.0, 0.0)

    def unexplained(self, domains: DomainClassifier) -> Shift:
        return self.shift("unexplained")._replace(
            full_importance=domains.importance_weights,
            outside=domains.outside,
            unsupported=domains.remoteness,
        )

    def label_shift(self) -> Shift | None:
        """Other class priors, if they also leave the classifier of the domains little to find."""
        if (priors := class_priors.in_the_same_units(self.evidence)) is None:
            return None
        shift = self.shift("label", priors)
        before, after = map(self.domains.separation, (self._ones, shift.class_weights[self.labels]))
        left = after.differs and after.distance > ClassPriors.LEFT_UNEXPLAINED * before.distance
        return None if left else shift

    def changed_units(self) -> Shift | None:
        """Other units in some columns, with whatever shift is left in the others."""
        owner, has_units = self.columns.owner, self.columns.has_units
        if has_units.any() and not self.selected:
            priors = class_priors.in_other_units(self.evidence)
            if priors is not None:
                return self.shift("units", priors)._replace(rescaled=owner[has_units].tolist())
        for gross in (False, True):
            changed = in_other_units(self.source, self.target, has_units, gross=gross)
            # Where most columns grow together, and stay among the source's rows, the subjects grew.
            most = int(changed.sum()) > max(1, int(has_units.sum()) / 2)
            if not changed.any() or (most and self.selected):
                return None
            rest = DomainClassifier.fit(*self.scaled, ~changed, self.seed)
            differs = rest.separation(self._ones).differs
            shift = self._overlap(rest, ~changed) if differs else self.shift("none")
            if differs and self._batch_effect(shift):
                return None
            # Where all else has moved too, a column that looks rescaled may have moved with it.
            if gross or shift.kind != "unexplained":
                return shift._replace(kind="units", rescaled=owner[changed].tolist())
        return None

    def gross_units(self) -> Shift | None:
        """Other units that even a few rows show, unless so many columns let one seem to."""
        has_units = self.columns.has_units
        changed = in_other_units(self.source, self.target, has_units, gross=True)
        if not changed.any() or has_units.sum() >= Diagnosis.WIDE_FROM:
            return None
        changed |= has_units & other_spreads(self.source, self.target)
        return self.shift("units")._replace(rescaled=self.columns.owner[changed].tolist())

    def other_population(self, columns: list[int]) -> Shift:
        """Covariate shift, or a batch effect, which rescales all `columns`."""
        shift = self._overlap(self.domains, ~self.columns.features([]))
        if not self._batch_effect(shift):
            return shift
        ours, theirs = each_by_itself(self.source, self._ones, self.target, ranks=False)
        left = energy(ours(self.source[:_MOST_ROWS]), self._ones, theirs(self.target))
        aligned = not left.differs or left.distance < Diagnosis.ALIGNED_WITHIN
        unsupported = Diagnosis.UNSUPPORTED_IF_ALIGNED if aligned else Diagnosis.UNSUPPORTED
        return self.shift("batch")._replace(
            rescaled=columns,
            outside=0.0 if aligned else shift.outside,
            unsupported=unsupported,
        )

    def _batch_effect(self, shift: Shift) -> bool:
        """Whether a wide table has moved in many columns, and off the source's rows.

        With few columns, or a few measurements among categories, another population is as likely.
        """
        if shift.moved:
            return False
        x, apart = self.scaled[0][:, splittable(self.scaled[0])], shift.kind == "unexplained"
        if measured := int(((x > x.amin(0)) & (x < x.amax(0))).any(0).sum()):
            return measured >= Diagnosis.WIDE_FROM and (apart or not self.selected)
        return x.shape[1] >= Diagnosis.WIDE_FROM and apart and not self.selected

    def _overlap(self, domains: DomainClassifier, features: Tensor) -> Shift:
        """Covariate shift, if the domains overlap in the `features` or in all but a few."""

        def classify(without: list[int]) -> DomainClassifier:
            rest = features & ~self.columns.features(without)
            return DomainClassifier.fit(*self.scaled, rest, self.seed) if without else domains

        if not (found := without_moved_columns(classify, self.columns.owner, self.new)):
            return self.unexplained(domains)
        moved, rest = found
        lost = 0.0
        if moved and self.reference.skill > 0:
            lost = min(1, max(0, 1 - self._reference_without(moved).skill / self.reference.skill))
        left_out = moved if lost <= Overlap.NEEDLESS_WITHIN else []
        return self.shift("covariate")._replace(
            moved=moved,
            left_out=left_out,
            importance=rest.importance_weights,
            full_importance=(rest if left_out else domains).importance_weights,
            outside=rest.outside if left_out else domains.outside,
            unsupported=lost,
        )
