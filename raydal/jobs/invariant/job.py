"""The `invariant` job: a model for each critic and seed, their measures, and one that predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydal.data.domain import Domain
from raydal.errors import DivergedError
from raydal.jobs.invariant.insight import Insight
from raydal.jobs.invariant.problem import check, pose, with_distinct_names
from raydal.jobs.invariant.records import Records, curves
from raydal.jobs.invariant.settings import InvariantSettings
from raydal.jobs.invariant.training import Trained, Training
from raydal.jobs.invariant.units import NETWORK
from raydal.jobs.job import describe
from raydal.jobs.predictor import part_tensors
from raydal.jobs.runner import Runner
from raydal.nn.networks import MakeEncoder
from raydal.runs.folder import Run
from raydal.runs.invariant import InvariantSummary, Measures
from raydal.runs.predictor import Part, PredictorRecord
from raydal.tensors import under


class InvariantJob:
    def __init__(
        self,
        domains: Sequence[Domain],
        settings: InvariantSettings,
        beside: Sequence[str] = (),
        encoder: MakeEncoder | None = None,
    ) -> None:
        """The critics `beside` that of the settings are trained for comparison."""
        self.settings = settings
        kinds = (settings.changed({"critic.kind": kind}).critic.kind for kind in beside)
        self.critics = list(dict.fromkeys([settings.critic.kind, *kinds]))
        domains = with_distinct_names(domains)
        check(domains)
        self.record = describe("invariant", settings, *((domain, True) for domain in domains))
        self.problem = pose(domains, settings)
        self.training = Training(self.problem, settings, encoder)

    def run(self, runner: Runner) -> Run:
        problem, training = self.problem, self.training
        trained = training.models(self.critics, runner)
        chosen = self._chosen(trained)
        insight = Insight(training, chosen)
        results = runner.wave(insight.units() | {"measures": [*map(training.measuring, trained)]})

        records = Records(problem, training.held_out["labels"])
        models = list(map(records.model, trained, results["measures"]))
        predictor = next(model for model in models if model.name == chosen.name)
        if predictor.diverged:
            raise DivergedError(f"{chosen.name} diverged in training: lower the learning rate")
        summary = InvariantSummary(
            **{name: getattr(predictor, name) for name in Measures.model_fields},
            protocol=f"{problem.protocol}; {training.blueprint.encoder}, {training.steps:,} steps",
            domains=records.domains(predictor),
            classes=sorted(problem.classes.to_pylist()),
            predictor=chosen.name,
            distance_labels="predicted" if records.guessed else "true",
            comparisons=predictor.comparisons,
            critics=records.critics(models),
            models=models,
            warnings=[
                *problem.notices,
                *records.notices(predictor, models),
                *insight.notices(results),
            ],
        )
        record, arrays = self._saved(chosen)
        tables = insight.tables(results) | {"curves": curves(trained)}
        weights = insight.arrays(results) | {"models": arrays}
        return Run(summary, self.record, tables, weights, predictor=record)

    def _chosen(self, trained: Sequence[Trained]) -> Trained:
        """The first seed that stayed finite. Choosing by accuracy would spend the held-out rows."""
        wanted = self.settings.critic.kind, bool(self.settings.fine_tune.epochs)
        for model in trained:
            finite = all(tensor.isfinite().all() for tensor in model.network.values())
            if (model.critic, model.fine_tuned) == wanted and finite:
                return model
        raise DivergedError("every seed diverged in training: lower the learning rate")

    def _saved(self, model: Trained) -> tuple[PredictorRecord, dict[str, NDArray[Any]]]:
        problem, blueprint = self.problem, self.training.blueprint
        part = Part.model_validate(
            {
                "model": model.name,
                "family": model.critic,
                "step": "Scaling" if problem.scaling else None,
                "network": "own" if self.training.own else blueprint.encoder,
                "width": blueprint.width,
                "hidden": blueprint.hidden,
            }
        )
        record = PredictorRecord(
            classes=problem.classes.to_pylist(),
            shape=problem.shape,
            reading=problem.reading,
            parts=[part],
        )
        tensors = part_tensors(part, problem.scaling, under(NETWORK, model.result))
        return record, {name: np.array(t.numpy(), order="C") for name, t in tensors.items()}
