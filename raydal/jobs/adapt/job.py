"""The `adapt` job: members of several families, WOMP-trained models, and the best of those."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from raydal.adaptation.diagnosis import diagnosis_unit
from raydal.adaptation.premise import shift_record
from raydal.adaptation.problem import Problem
from raydal.adaptation.settings import AdaptSettings
from raydal.cluster.runner import Runner
from raydal.cluster.units import arithmetic
from raydal.data.domain import Domain
from raydal.ensemble.comparison import comparison_tables
from raydal.ensemble.ensemble import floor_notices
from raydal.ensemble.oracle import Oracle
from raydal.families.choice import Choice, choose, resolve
from raydal.families.selection import Judged, best_of
from raydal.jobs.adapt.training import Training
from raydal.jobs.features import features_for
from raydal.jobs.job import describe
from raydal.jobs.user_code import find_function, imported
from raydal.nn.networks import MakeEncoder
from raydal.predictor import Predictor, predictions_table
from raydal.preparation.pair import check, group_numbers, prepare
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord
from raydal.runs.summaries import AdaptSummary, Notice
from raydal.tensors import as_arrays


class AdaptJob:
    def __init__(
        self,
        source: Domain,
        target: Domain,
        settings: AdaptSettings,
        families: Sequence[object] = (),
        encoder: MakeEncoder | None = None,
    ) -> None:
        self.source, self.target, self.settings = source, target, settings
        named = settings.encoder
        self.encoder = encoder or (find_function(named, "encoder") if named else None)
        self.families = resolve([imported(each, "family") for each in families])
        check(source, target)
        self.record = describe("adapt", settings, (source, True), (target, False))
        pretrained = settings.features != "pixels"
        self.features = features_for(settings.features, source, target) if pretrained else None
        if not pretrained:
            self._prepare()

    def _prepare(self) -> None:
        self.prepared = prepare(self.source, self.target, self.settings)
        # The rest of the source's rows would only take up memory.
        self.source = self.source.take(np.arange(0))
        self.choice = choose(self.families, self.encoder, self.prepared.problem)

    @property
    def quick(self) -> bool:
        """Whether it trains classical classifiers alone."""
        if self.features or self.prepared.problem.wants_networks:
            return False
        return all(family.classical for family in self.choice.families)

    def run(self, runner: Runner) -> Run:
        if self.features:
            self.source = self.features(self.source, runner)
            self.target = self.features(self.target, runner)
            self._prepare()
        prepared, target, classes = self.prepared, self.target, self.prepared.classes.to_pylist()
        problem, choice = self._diagnosed(runner)
        training = Training(choice, problem, runner)
        ensembles = training.run()
        with arithmetic(self.settings.threads):
            oracle = Oracle.of(target.labels, len(target), prepared.classes)
            sampled = oracle.take(prepared.rows)
            judged = [Judged.of(each, problem, classes, sampled) for each in ensembles]
            winner = best_of(judged, problem, choice)
            best, verdict = winner.ensemble.trained[-1], winner.verdict
            embedder = {"embedder": self.features and self.features.embedder}
            record = PredictorRecord(
                classes=classes,
                shape=problem.target.x.shape[1:],
                reading=prepared.reading.model_copy(update=embedder),
                parts=best.parts,
            )
            predictor = Predictor(record, best.tensors, self.encoder)
            probabilities = predictor.predict(target)

        models = {name: model for each in judged for name, model in each.models.items()}
        figures, priors = models[best.name], problem.priors * problem.class_weights
        rows = min(len(problem.labels), len(target))
        embedded = f"features of {self.settings.features}; " if self.features else ""
        unadapted = {} if (baseline := training.baseline()) is None else sampled.scores(baseline)
        summary = AdaptSummary(
            source=self.source.name,
            target=target.name,
            protocol=embedded + prepared.protocol,
            classes=sorted(classes),
            predictor=best.name,
            accuracy_floor=figures.accuracy_floor,
            accuracy_estimate=figures.accuracy_estimate,
            estimate_range=verdict.estimate_range(winner.measured[best.name], rows),
            trust=verdict.trust,
            trust_reason=verdict.reason,
            checks=verdict.checks,
            shift=shift_record(problem, winner.ensemble, classes),
            **oracle.summary(probabilities, group_numbers(target)),
            oracle_source_only_accuracy=unadapted.get("oracle_accuracy"),
            families=[e.family(each, models[each.name]) for e in ensembles for each in e.trained],
            models=list(models.values()),
            columns=prepared.columns,
            warnings=[
                *prepared.notices,
                *oracle.notices,
                *(
                    Notice(
                        code="family-failed", message=f"the family {k} failed, and is left out: {v}"
                    )
                    for k, v in training.failures.items()
                ),
                *(notice for each in ensembles for notice in each.notices()),
                *verdict.notices(),
                *floor_notices(figures.accuracy_floor, priors),
            ],
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        tables = {"predictions": predictions_table(probabilities, classes, ids)}
        tables |= comparison_tables(ensembles, sampled)
        weights = {"models": as_arrays(best.tensors)}
        return Run(summary, self.record, tables, weights, predictor=record)

    def _diagnosed(self, runner: Runner) -> tuple[Problem, Choice]:
        """The problem with its shift, if a family can use that, and the families that suit it."""
        problem, choice = self.prepared.problem, self.choice
        if not problem.comparable or all(each.independent_seeds for each in choice.families):
            return problem, choice
        (shift,) = runner.run([diagnosis_unit(problem)])
        problem = dataclasses.replace(problem, shift=shift)
        with arithmetic(self.settings.threads):
            return problem, choice.given(problem)
