"""The `adapt` job: members of several families, WOMP-trained models, and the best of those."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raydal.adaptation.diagnosis import diagnosis_unit
from raydal.adaptation.problem import Problem
from raydal.adaptation.settings import AdaptSettings
from raydal.cluster.runner import Runner
from raydal.cluster.units import arithmetic
from raydal.data.domain import Domain
from raydal.data.target_labels import TargetLabels
from raydal.families.choice import Choice, choose, resolve
from raydal.jobs.adapt.finishing import Finishing
from raydal.jobs.adapt.records import run_of
from raydal.jobs.adapt.training import Training
from raydal.jobs.features import features_for
from raydal.jobs.job import describe
from raydal.jobs.user_code import find_function, imported
from raydal.nn.networks import MakeEncoder
from raydal.preparation.pair import check, prepare
from raydal.runs.folder import Run


class AdaptJob:
    def __init__(
        self,
        source: Domain,
        target: Domain,
        settings: AdaptSettings,
        families: Sequence[object] = (),
        encoder: MakeEncoder | None = None,
        labels: TargetLabels | None = None,
    ) -> None:
        self.source, self.target, self.settings = source, target, settings
        self.labels = labels
        self.drawn: pa.Table | None = None
        """The `sample.parquet` of an earlier run of this job."""
        named = settings.encoder
        self.encoder = encoder or (find_function(named, "encoder") if named else None)
        self.families = resolve([imported(each, "family") for each in families])
        check(source, target)
        if labels:
            labels.coded(source.classes())
        self.record = describe("adapt", settings, (source, True), (target, False))
        self.features = features_for(settings.features, source, target)
        if not self.features:
            self._prepare()

    def _prepare(self) -> None:
        self.prepared = prepare(
            self.source, self.target, self.settings, self.labels.rows if self.labels else None
        )
        # The rest of the source's rows would only take up memory.
        self.source = self.source.take(np.arange(0))
        self.choice = choose(self.families, self.encoder, self.prepared.problem)

    @property
    def classical(self) -> bool:
        """Whether it trains classical classifiers alone."""
        if self.features or self.prepared.problem.wants_networks:
            return False
        return all(family.classical for family in self.choice.families)

    def run(self, runner: Runner) -> Run:
        return self.finish(self.train(runner), runner)

    def train(self, runner: Runner) -> Training:
        """All that needs no target labels."""
        if self.features:
            self.source = self.features(self.source, runner)
            self.target = self.features(self.target, runner)
            self._prepare()
        problem, choice = self._diagnosed(runner)
        return Training(choice, problem, runner).run()

    def finish(self, training: Training, runner: Runner) -> Run:
        """The run, with the `labels` as they are now."""
        prepared, embedder = self.prepared, self.features and self.features.embedder
        embedded = f"features of {self.settings.features}; " if embedder else ""
        prepared = prepared._replace(
            problem=training.problem,
            reading=prepared.reading.model_copy(update={"embedder": embedder}),
            protocol=embedded + prepared.protocol,
        )
        with arithmetic(self.settings.threads):
            finishing = Finishing(prepared, training, self.target, self.labels, self.encoder)
            return run_of(finishing.run(runner, self.drawn), self.source.name, self.record)

    def _diagnosed(self, runner: Runner) -> tuple[Problem, Choice]:
        """The problem with its shift, if a family can use that, and the families that suit it."""
        problem, choice = self.prepared.problem, self.choice
        if not problem.comparable or all(each.independent_seeds for each in choice.families):
            return problem, choice
        (shift,) = runner.run([diagnosis_unit(problem)])
        problem = dataclasses.replace(problem, shift=shift)
        with arithmetic(self.settings.threads):
            return problem, choice.given(problem)
