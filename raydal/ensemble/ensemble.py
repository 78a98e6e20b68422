"""An ensemble, and the records and warnings by which a summary reports it."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from raydal.constants import LABEL_SOME, ExtraError, Validity
from raydal.ensemble import label_free
from raydal.ensemble.members import COLLAPSED, MISALIGNED
from raydal.ensemble.oracle import Oracle
from raydal.ensemble.worst_case import WorstCaseSet
from raydal.errors import listed
from raydal.records import Notice, notices
from raydal.runs.predictor import Part
from raydal.runs.summaries import Family, Model


class MemberId(NamedTuple):
    family: str
    name: str
    adapts: bool = True
    rescales: bool = False
    """Whether it gives the target units of its own."""
    skips_moved: bool = False
    """Whether it does without the columns in which the domains do not overlap."""


class WompModel(NamedTuple):
    """A model that minimises WOMP: its probabilities on the target, and its stored form."""

    family: str
    protocol: str
    probabilities: Tensor
    parts: list[Part]
    tensors: dict[str, Tensor]
    kind: Literal["womp-trained", "refined"] = "womp-trained"
    """A refined one was changed afterwards, by target labels or for another metric."""

    @property
    def name(self) -> str:
        return self.family if self.kind == "refined" else f"{self.family}-womp"


@dataclass(frozen=True)
class Ensemble:
    """Members with one worst-case set, and the models that were trained against it."""

    title: str
    ids: list[MemberId]
    worst_case: WorstCaseSet
    trained: list[WompModel]
    given: Tensor | None = None
    """The members' probabilities before temperature scaling, if it is those that are scored."""
    independent: bool = False
    """Whether each member found an alignment of its own."""

    def kept_ids(self) -> list[MemberId]:
        """Those of the worst-case set, or of all members if it is empty."""
        return [*itertools.compress(self.ids, self.worst_case.kept)] or self.ids

    def probabilities(self) -> dict[str, Tensor]:
        """The probabilities that are scored, by name, of every model that did not diverge."""
        members = self.worst_case.members
        scored = members.probabilities if self.given is None else self.given
        named = zip(
            self._names(members.finite()), itertools.compress(scored, members.finite()), strict=True
        )
        return dict(named) | {model.name: model.probabilities for model in self.trained}

    def models(self, oracle: Oracle) -> list[Model]:
        """The members, then the WOMP-trained models."""
        members, scored, models = self.worst_case.members, self.probabilities(), []
        for index, member in enumerate(self.ids):
            figures: dict[str, Any] = {}
            if member.name in scored:
                measured = ("divergence", "score_divergence", "atc", "discrepancy_bound")
                figures = {name: float(getattr(members, name)[index]) for name in measured}
                figures["source_accuracy"] = 1 - float(members.source_error[index])
                figures |= self._scores(scored[member.name], oracle)
            kept = bool(self.worst_case.kept[index])
            models.append(
                Model(name=member.name, family=member.family, kind="member", kept=kept, **figures)
            )
        for model in self.trained:
            scores: dict[str, Any] = self._scores(model.probabilities, oracle)
            models.append(
                Model(name=model.name, family=model.family, kind=model.kind, kept=True, **scores)
            )
        return models

    def _scores(self, probabilities: Tensor, oracle: Oracle) -> dict[str, float | None]:
        worst, predicted = self.worst_case, probabilities.argmax(1)
        return oracle.scores(probabilities) | {
            "womp": worst.womp(predicted),
            "accuracy_floor": worst.floor(predicted),
            "accuracy_estimate": worst.estimate(predicted),
            "entropy": label_free.entropy(probabilities),
            "infomax": label_free.infomax(probabilities),
            "nuclear_norm": label_free.nuclear_norm(probabilities),
            "agreement": label_free.agreement(probabilities, worst.vote),
        }

    def refuted_names(self) -> list[str]:
        return self._names(self.worst_case.refuted.expand(len(self.ids)))

    def _names(self, which: Tensor) -> list[str]:
        return [member.name for member in itertools.compress(self.ids, which)]

    def family(self, trained: WompModel, model: Model) -> Family:
        return Family(
            name=trained.family,
            protocol=trained.protocol,
            accuracy_floor=model.accuracy_floor,
            accuracy_estimate=model.accuracy_estimate,
            oracle_accuracy=model.oracle_accuracy,
            worst_case_set=self._names(self.worst_case.kept),
            witnesses=self._names(self.worst_case.witnesses),
        )

    def notices(self) -> list[Notice]:
        worst, finite = self.worst_case, self.worst_case.members.finite()
        diverged, collapsed = self._names(~finite), self._names(worst.faults[COLLAPSED] & finite)
        loose = float(worst.members.score_divergence[worst.kept].max()) if worst.kept.any() else 0
        extra = float(worst.members.extra_error[worst.kept].mean())
        messages = {
            "diverged": diverged
            and f"these models diverged, and are left out: {listed(diverged)}. Lower their lr",
            "collapsed": collapsed
            and f"these models {COLLAPSED}, and do not count: {listed(collapsed)}. {LABEL_SOME}",
            "no-alignment": finite.any()
            and worst.faults[MISALIGNED].all()
            and f"{self.title}: no model makes the target look like the source. {LABEL_SOME}",
            "loose-alignment": not worst.invalid_reason
            and worst.aligning
            and (
                ~worst.faults[MISALIGNED]
                & (worst.members.score_divergence > Validity.ALIGNED_BELOW)
            ).any()
            and (
                "most models still score the target's rows unlike the source's (by up to "
                f"{loose:.2f}, where 0 is alike and 0.69 wholly apart), so they may share a "
                f"mistake. {LABEL_SOME}"
            ),
            "unfamiliar-target": extra >= ExtraError.WARN_FROM
            and (
                "the target's rows are further from the source's than those are from each other, "
                f"and the models err {100 * extra:.0f} points more on such source rows. The "
                "figures "
                f"allow for that much, and may still be too high. {LABEL_SOME}"
            ),
            "no-floor": finite.any()
            and worst.invalid_reason
            and f"{self.title}: there is no floor: {worst.invalid_reason}. {LABEL_SOME}",
        }
        return notices(messages)


def ranking_key(model: Model, priors: Tensor) -> tuple[float, float]:
    """A key that ranks models: by their floor if it beats guessing, and then by WOMP."""
    floor = model.accuracy_floor or 0.0
    return floor * (floor > priors.max()).item(), -torch.inf if model.womp is None else -model.womp


def floor_notices(floor: float | None, priors: Tensor, auc: float | None = None) -> list[Notice]:
    """`auc` is the estimate for the rarest class."""
    if floor is None or floor > priors.max():
        return []
    if 1 - priors.max() < Validity.RARE_BELOW and (auc or 0) > Validity.RANKS_FROM:
        message = (
            f"one class is {priors.max():.0%} of the rows, so accuracy says little. The model "
            f"ranks the rarest with an AUC of about {auc:.2f}: try --metric balanced-accuracy"
        )
        return [Notice(code="unequal-classes", message=message)]
    message = (
        f"the floor is no better than always guessing the commonest class ({priors.max():.2f}): "
        f"the models err on the source, or disagree. {LABEL_SOME}"
    )
    return [Notice(code="floor-at-chance", message=message)]
