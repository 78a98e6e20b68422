"""Members under one jury and the models trained against it, as a summary reports them."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raydal.adaptation import label_free
from raydal.adaptation.jury import Jury
from raydal.adaptation.members import ALIGNED_BELOW, COLLAPSED, MISALIGNED
from raydal.errors import listed
from raydal.jobs.oracle import Oracle
from raydal.runs.predictor import Part
from raydal.runs.summaries import Family, Label, Model, Notice

_UNFAMILIAR_FROM = 0.04
_SHARES_DIFFER_FROM = 0.1
"""The total variation between class shares, beyond what sampling explains."""


class Seat(NamedTuple):
    family: str
    name: str


class WompModel(NamedTuple):
    family: str
    protocol: str
    probabilities: Tensor
    parts: list[Part]
    tensors: dict[str, Tensor]

    @property
    def name(self) -> str:
        return f"{self.family}-womp"


@dataclass(frozen=True)
class Panel:
    title: str
    seats: list[Seat]
    """One for each of the jury's members."""
    jury: Jury
    trained: list[WompModel]
    given: Tensor | None = None
    """The members' probabilities before temperature scaling, if it is those that are scored."""

    def probabilities(self) -> dict[str, Tensor]:
        """Those that are scored, of every model that did not diverge."""
        members = self.jury.members
        scored = members.probabilities if self.given is None else self.given
        seated = zip(
            self._names(members.finite()), itertools.compress(scored, members.finite()), strict=True
        )
        return dict(seated) | {model.name: model.probabilities for model in self.trained}

    def models(self, oracle: Oracle, margin: float = 0.0) -> list[Model]:
        """The members, then the WOMP-trained models. `margin` is taken off their floors."""
        members, scored, models = self.jury.members, self.probabilities(), []
        for index, seat in enumerate(self.seats):
            figures = {}
            if seat.name in scored:
                measured = ("divergence", "score_divergence", "atc", "discrepancy_bound")
                figures = {name: float(getattr(members, name)[index]) for name in measured}
                figures["source_accuracy"] = 1 - float(members.source_error[index])
                figures |= self._scores(scored[seat.name], oracle, margin)
            kept = bool(self.jury.kept[index])
            models.append(Model(**seat._asdict(), kind="member", kept=kept, **figures))
        for model in self.trained:
            scores = self._scores(model.probabilities, oracle, margin)
            models.append(
                Model(
                    name=model.name, family=model.family, kind="womp-trained", kept=True, **scores
                )
            )
        return models

    def _scores(self, probabilities: Tensor, oracle: Oracle, margin: float) -> dict[str, Any]:
        jury, predicted = self.jury, probabilities.argmax(1)
        floor = jury.floor(predicted)
        return oracle.scores(probabilities) | {
            "womp": jury.womp(predicted),
            "accuracy_floor": floor and max(0.0, floor - margin),
            "accuracy_estimate": jury.estimate(predicted),
            "entropy": label_free.entropy(probabilities),
            "infomax": label_free.infomax(probabilities),
            "nuclear_norm": label_free.nuclear_norm(probabilities),
            "agreement": label_free.agreement(probabilities, jury.vote),
        }

    def _names(self, which: Tensor) -> list[str]:
        return [seat.name for seat in itertools.compress(self.seats, which)]

    def family(self, trained: WompModel, model: Model) -> Family:
        return Family(
            name=trained.family,
            protocol=trained.protocol,
            accuracy_floor=model.accuracy_floor,
            accuracy_estimate=model.accuracy_estimate,
            oracle_accuracy=model.oracle_accuracy,
            worst_case_set=self._names(self.jury.kept),
            witnesses=self._names(self.jury.witnesses),
        )

    def notices(self) -> list[Notice]:
        jury, finite = self.jury, self.jury.members.finite()
        diverged, collapsed = self._names(~finite), self._names(jury.faults[COLLAPSED] & finite)
        loose = float(jury.members.score_divergence[jury.kept].max()) if jury.kept.any() else 0
        extra = float(jury.members.extra_error[jury.kept].mean())
        messages = {
            "diverged": diverged
            and f"these members diverged, and are left out: {listed(diverged)}",
            "collapsed": collapsed and f"these members {COLLAPSED}: {listed(collapsed)}",
            "no-alignment": finite.any()
            and jury.faults[MISALIGNED].all()
            and f"{self.title}: no member aligns the domains",
            "loose-alignment": not jury.flaw
            and (~jury.faults[MISALIGNED] & (jury.members.score_divergence > ALIGNED_BELOW)).any()
            and (
                f"{self.title}: most members align the domains only loosely, and the floor counts "
                f"those with a score divergence of up to {loose:.2f}"
            ),
            "unfamiliar-target": extra >= _UNFAMILIAR_FROM
            and (
                "the target's rows are further from the source's than those are from each other, "
                f"and members err {extra:.2f} more often on such source rows. The figures allow "
                "for that much, and may still be too high"
            ),
            "no-floor": finite.any()
            and jury.flaw
            and f"{self.title}: there is no floor: {jury.flaw}",
        }
        return [Notice(code=code, message=text) for code, text in messages.items() if text]


def merit(model: Model, shares: Tensor) -> tuple[float, float]:
    """Higher is better. A floor counts if it beats guessing, and WOMP tells the others apart."""
    floor = model.accuracy_floor or 0.0
    return floor * (floor > shares.max()).item(), -torch.inf if model.womp is None else -model.womp


def floor_notices(floor: float | None, shares: Tensor) -> list[Notice]:
    if floor is None or floor > shares.max():
        return []
    message = (
        f"the floor is no better than always guessing the commonest class ({shares.max():.2f}): "
        "the members err on the source or disagree, so nothing vouches for the predictions"
    )
    return [Notice(code="floor-at-chance", message=message)]


def share_notices(source: Tensor, target: Tensor, rows: int, classes: list[Label]) -> list[Notice]:
    """`target` holds the estimated class shares, and `rows` is the size of the smaller domain."""
    gaps = target - source
    noise = float((source * (1 - source) / rows).sqrt().sum())
    if gaps.abs().sum() / 2 < max(_SHARES_DIFFER_FROM, noise):
        return []
    most = int(gaps.abs().argmax())
    message = (
        f'class shares seem to differ: "{classes[most]}" is {source[most]:.0%} of the source and '
        f"about {target[most]:.0%} of the target. That can break the floor"
    )
    return [Notice(code="class-shares", message=message)]
