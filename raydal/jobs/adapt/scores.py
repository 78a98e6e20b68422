"""A family's figures. Target labels enter through `Oracle` alone."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.adaptation.calibration import calibration_error
from raydal.adaptation.members import faults, flaw, sound
from raydal.adaptation.womp import accuracy_floor, womp, worst_errors
from raydal.jobs.adapt.families import Ensemble
from raydal.runs.summaries import Family, Model, Notice


@dataclass(frozen=True)
class Oracle:
    labels: Tensor
    """Of the target's rows: -1 for none, and `classes` for one that the source lacks."""
    classes: int

    def _known(self, probabilities: Tensor) -> tuple[Tensor, Tensor] | None:
        comparable = ((self.labels >= 0) & (self.labels < self.classes)).any()
        if not (comparable and probabilities.isfinite().all()):
            return None
        return probabilities[self.labels >= 0], self.labels[self.labels >= 0]

    def accuracy(self, probabilities: Tensor) -> float | None:
        known = self._known(probabilities)
        return known and float((known[0].argmax(1) == known[1]).double().mean())

    def ece(self, probabilities: Tensor) -> float | None:
        known = self._known(probabilities)
        return known and calibration_error(*known)


class Scored(NamedTuple):
    family: Family
    models: list[Model]
    """The members, then the WOMP-trained model."""
    probabilities: Tensor
    """The WOMP-trained model's."""
    notices: list[Notice]

    def merit(self) -> tuple[float, float]:
        """Higher is better: a floor beats none, and WOMP tells apart floors of 0."""
        floor, risk = self.family.accuracy_floor, self.models[-1].womp
        return -1.0 if floor is None else floor, -math.inf if risk is None else -risk


def score(
    ensemble: Ensemble, probabilities: Tensor, source_labels: Tensor, oracle: Oracle
) -> Scored:
    """`probabilities` are the WOMP-trained model's, `source_labels` the held-out rows'."""
    name, members, kept = ensemble.family, ensemble.members, ensemble.members.take(ensemble.kept)
    kept_labels, predicted = kept.probabilities.argmax(2), probabilities.argmax(1)

    def model(title: str, p: Tensor, index: int | None = None) -> Model:
        errors = kept.source_errors.double() / len(source_labels)
        sane = index is not None and bool(p.isfinite().all())
        return Model(
            name=f"{name}-{title}",
            family=name,
            kind="womp-trained" if index is None else "member",
            kept=index is None or bool(ensemble.kept[index]),
            divergence=float(members.divergence[index]) if sane else None,
            score_divergence=float(members.score_divergence[index]) if sane else None,
            source_accuracy=1 - int(members.source_errors[index]) / len(source_labels)
            if sane
            else None,
            womp=womp(p.argmax(1), kept_labels, errors) if p.isfinite().all() else None,
            oracle_accuracy=oracle.accuracy(p),
            oracle_ece=oracle.ece(p),
        )

    models = [model(str(index), p, index) for index, p in enumerate(members.probabilities)]
    worst = worst_errors(members.source_errors, len(source_labels), len(predicted))
    found = faults(members, worst, source_labels)
    cause = ensemble.flaw or flaw(found, ensemble.kept)
    # The model was trained to agree with the kept members, and can please even eight that are all
    # wrong in different ways. Sound members that it never saw show that up.
    witnesses = ensemble.spare & sound(found)
    jury = members.probabilities[ensemble.kept | witnesses]
    floor = accuracy_floor(predicted, jury.argmax(2), worst[ensemble.kept | witnesses])
    estimate = float(jury[:, torch.arange(len(predicted)), predicted].double().mean())
    family = Family(
        name=name,
        protocol=ensemble.view.protocol,
        accuracy_floor=None if cause else floor,
        accuracy_estimate=None if cause else max(estimate, floor),
        oracle_accuracy=oracle.accuracy(probabilities),
        worst_case_set=[member.name for member in models if member.kept],
        witnesses=[member.name for member in itertools.compress(models, witnesses)],
    )
    notices = []
    if diverged := int((~members.finite()).sum()):
        message = f"{name}: {diverged} of {len(models)} members diverged, and were left out"
        notices.append(Notice(code="diverged", message=message))
    if cause:
        message = f"{name} has no floor: {cause}"
        notices.append(Notice(code="no-floor", message=message))
    return Scored(family, [*models, model("womp", probabilities)], probabilities, notices)
