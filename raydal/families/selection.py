"""Each ensemble with its checks, and the one whose model predicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from raydal.adaptation import premise
from raydal.adaptation.problem import Problem
from raydal.ensemble.ensemble import Ensemble, ranking_key
from raydal.ensemble.oracle import Oracle
from raydal.ensemble.trust import Verdict
from raydal.errors import DivergedError
from raydal.families.choice import Choice
from raydal.records import Label
from raydal.runs.summaries import Check, Model


class Judged(NamedTuple):
    ensemble: Ensemble
    verdict: Verdict
    measured: dict[str, Model]
    """Its models by name, before the verdict takes any floor away."""

    @classmethod
    def of(
        cls,
        ensemble: Ensemble,
        problem: Problem,
        classes: Sequence[Label],
        oracle: Oracle,
        more: Sequence[Check] = (),
    ) -> Self:
        """With `more` checks than those that need no labels."""
        verdict = Verdict([], len(classes), None)
        if ensemble.trained:
            verdict = premise.verdict(problem, ensemble, classes)
        verdict = replace(verdict, checks=[*more, *verdict.checks])
        return cls(ensemble, verdict, {model.name: model for model in ensemble.models(oracle)})

    @property
    def models(self) -> dict[str, Model]:
        return {name: self.verdict.judged(model) for name, model in self.measured.items()}


def best_of(judged: Sequence[Judged], problem: Problem, choice: Choice) -> Judged:
    """That with the highest floor. Where none beats guessing, paired columns are preferred.

    Columns that share their names compete even without overlap: a map is not right for that.
    """
    finalists = [each for each in judged if each.ensemble.trained]
    if not finalists:
        raise DivergedError("every member diverged in training: lower the learning rates")
    unpaired = {each.name for each in choice.families if not each.needs_same_columns}

    def rank(finalist: Judged) -> tuple[float, bool, float]:
        model = finalist.ensemble.trained[-1]
        figures = finalist.measured if problem.match == "name" else finalist.models
        floor, risk = ranking_key(figures[model.name], problem.priors * problem.class_weights)
        return floor, model.family not in unpaired, risk

    return max(finalists, key=rank)
