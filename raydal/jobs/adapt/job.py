"""The `adapt` job: members of several families, WOMP-trained models, and the best of those."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from raydal.adaptation.diagnosis import diagnosis_unit
from raydal.adaptation.problem import Problem
from raydal.adaptation.settings import AdaptSettings
from raydal.cluster.runner import Runner
from raydal.cluster.units import arithmetic
from raydal.data.rows import Rows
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
from raydal.runs.folder import Run, labelling_tables
from raydal.runs.given_labels import check_keeps_labels


class AdaptJob:
    def __init__(
        self,
        source: Rows,
        target: Rows,
        settings: AdaptSettings,
        families: Sequence[object] = (),
        encoder: MakeEncoder | None = None,
        read_labels: Callable[[pa.Table | None], TargetLabels | None] = lambda earlier: None,
        folder_of: Callable[[str], Path | None] = lambda hash: None,
    ) -> None:
        """`folder_of` gives the folder for the job's hash, where an earlier run of it may be.

        `read_labels` gives the target labels, together with those that such a run has stored.
        """
        self.source, self.target, self.settings = source, target, settings
        named = settings.encoder
        self.encoder = encoder or (find_function(named, "encoder") if named else None)
        self.families = resolve([imported(each, "family") for each in families])
        check(source, target)
        self.record = describe("adapt", settings, (source, True), (target, False))
        folder = folder_of(self.record.hash)
        earlier = labelling_tables(folder, self.record) if folder else {}
        self.drawn, self.labels = earlier.get("sample"), read_labels(earlier.get("labels"))
        if self.labels:
            self.labels.coded(source.classes())
        if folder:
            check_keeps_labels(folder, earlier, self._labels_table())
        if stored := earlier.get("labels"):
            self.target = target.noted(
                f"the {len(stored):,} labels that the run was given earlier still count. To do "
                "without them, choose another --out"
            )
        self.features = features_for(settings.features, source, target)
        if not self.features:
            self._prepare()

    def _labels_table(self) -> dict[str, pa.Table]:
        return {"labels": self.labels.table()} if self.labels else {}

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
        embedded = f"features of {embedder.name}; " if embedder else ""
        prepared = prepared._replace(
            problem=training.problem,
            reading=prepared.reading.model_copy(update={"embedder": embedder}),
            protocol=embedded + prepared.protocol,
        )
        with arithmetic(self.settings.threads):
            finishing = Finishing(prepared, training, self.target, self.labels, self.encoder)
            run = run_of(finishing.run(runner, self.drawn), self.source.name, self.record)
        return dataclasses.replace(run, tables={**run.tables, **self._labels_table()})

    def _diagnosed(self, runner: Runner) -> tuple[Problem, Choice]:
        """The problem with its shift, if a family can use that, and the families that suit it."""
        problem, choice = self.prepared.problem, self.choice
        if not problem.comparable or all(each.independent_seeds for each in choice.families):
            return problem, choice
        (shift,) = runner.run([diagnosis_unit(problem)])
        problem = dataclasses.replace(problem, shift=shift)
        with arithmetic(self.settings.threads):
            return problem, choice.given(problem)
