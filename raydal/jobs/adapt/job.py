"""The `adapt` job: members of several families, WOMP-trained models, and the best of those."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from raydal.adaptation.womp import sample_margin
from raydal.cluster.units import arithmetic
from raydal.data.domain import Domain
from raydal.errors import DivergedError, InputError
from raydal.jobs.adapt import choice, unmatched
from raydal.jobs.adapt.matched import Matched
from raydal.jobs.adapt.problem import check, pose
from raydal.jobs.adapt.settings import AdaptSettings
from raydal.jobs.adapt.training import train
from raydal.jobs.evidence import evidence
from raydal.jobs.features import Features
from raydal.jobs.job import describe
from raydal.jobs.oracle import Oracle
from raydal.jobs.own import find_function
from raydal.jobs.panel import Panel, WompModel, floor_notices, merit, share_notices
from raydal.jobs.predictor import Predictor, predictions_table
from raydal.jobs.runner import Runner
from raydal.nn.networks import MakeEncoder, Network, seeded
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord
from raydal.runs.summaries import AdaptSummary, Model


class AdaptJob:
    def __init__(
        self,
        source: Domain,
        target: Domain,
        settings: AdaptSettings,
        asked: Sequence[str] = (),
        encoder: MakeEncoder | None = None,
    ) -> None:
        self.source, self.target, self.settings, self.asked = source, target, settings, asked
        named = settings.encoder
        self.encoder = encoder or (find_function(named, "encoder") if named else None)
        choice.check_names(asked, own=bool(self.encoder))
        check(source, target)
        self.record = describe("adapt", settings, (source, True), (target, False))
        self.features = None
        if settings.features == "pixels":
            self._pose()
        elif source.images and target.images:
            self.features = Features(settings.features)
        else:
            raise InputError(f"the features {settings.features} need images in both domains")

    def _pose(self) -> None:
        self.problem = problem = pose(self.source, self.target, self.settings)
        # The rest of the source's rows would only take up memory.
        self.source = self.source.take(np.arange(0))
        self.choice = choice.choose(self.asked, bool(self.encoder), problem, self.settings.seed)
        if self.encoder:
            with seeded(0, torch.device("cpu")):
                Network(self.encoder, problem.source.x.shape[1:], len(problem.classes))

    def run(self, runner: Runner) -> Run:
        if self.features:
            self.source = self.features(self.source, runner)
            self.target = self.features(self.target, runner)
            self._pose()
        problem, target = self.problem, self.target
        matched = Matched(problem, self.settings, self.encoder)
        panels, baseline = train(self.choice, matched, runner)
        with arithmetic(self.settings.threads):
            oracle = Oracle.of(target.labels, len(target), problem.classes)
            sampled = oracle.take(problem.rows)
            margin = sample_margin(len(problem.rows)) * (len(problem.rows) < len(target))
            models = {m.name: m for panel in panels for m in panel.models(sampled, margin)}
            best = self._best(panels, models)
            record, arrays = self._saved(best)
            predictor = Predictor(record, arrays, self.encoder)
            probabilities = predictor.probabilities(predictor.read(target).x)

        classes, figures = problem.classes.to_pylist(), models[best.name]
        shifted = (matched.class_weights != 1).any()
        shares = matched.shares() if shifted else probabilities.mean(0)
        fewer = min(len(problem.labels), len(target))
        embedded = f"features of {self.settings.features}; " if self.features else ""
        unadapted = {} if baseline is None else sampled.scores(baseline)
        summary = AdaptSummary(
            source=self.source.name,
            target=target.name,
            protocol=embedded + problem.protocol,
            classes=sorted(classes),
            predictor=best.name,
            accuracy_floor=figures.accuracy_floor,
            accuracy_estimate=figures.accuracy_estimate,
            **oracle.summary(probabilities),
            oracle_source_only_accuracy=unadapted.get("oracle_accuracy"),
            families=[p.family(each, models[each.name]) for p in panels for each in p.trained],
            models=list(models.values()),
            warnings=[
                *problem.notices,
                *oracle.notices,
                *(notice for each in panels for notice in each.notices()),
                *share_notices(problem.shares, shares, fewer, classes),
                *floor_notices(figures.accuracy_floor, matched.shares()),
            ],
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        tables = {"predictions": predictions_table(probabilities, classes, ids)}
        tables |= evidence(panels, sampled)
        return Run(summary, self.record, tables, {"models": arrays}, predictor=record)

    def _best(self, panels: list[Panel], models: Mapping[str, Model]) -> WompModel:
        """Where no floor beats guessing, the columns' correspondence is the best evidence left."""
        finalists = [panel.trained[-1] for panel in panels if panel.trained]
        if not finalists:
            raise DivergedError("every member diverged in training: lower the learning rates")

        def rank(finalist: WompModel) -> tuple[float, bool, float]:
            floor, risk = merit(models[finalist.name], self.problem.shares)
            return floor, finalist.family not in unmatched.NAMES, risk

        return max(finalists, key=rank)

    def _saved(self, model: WompModel) -> tuple[PredictorRecord, dict[str, np.ndarray]]:
        problem = self.problem
        embedder = {"embedder": self.features and self.features.embedder}
        record = PredictorRecord(
            classes=problem.classes.to_pylist(),
            shape=problem.target.x.shape[1:],
            reading=problem.reading.model_copy(update=embedder),
            parts=model.parts,
        )
        return record, {name: np.array(t.numpy(), order="C") for name, t in model.tensors.items()}
