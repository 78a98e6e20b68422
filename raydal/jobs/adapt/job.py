"""The `adapt` job: ensembles, a WOMP-trained model for each, and the best of those."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.cluster.units import Unit
from raydal.data.domain import Domain
from raydal.errors import JobError
from raydal.jobs.adapt import families, training, views
from raydal.jobs.adapt.families import Ensemble
from raydal.jobs.adapt.problem import in_source_order, pose
from raydal.jobs.adapt.scores import Oracle, Scored, score
from raydal.jobs.adapt.settings import AdaptSettings
from raydal.jobs.job import describe
from raydal.jobs.runner import Runner
from raydal.runs.folder import Run
from raydal.runs.summaries import AdaptSummary, Notice
from raydal.seeds import derive


class AdaptJob:
    def __init__(
        self, source: Domain, target: Domain, settings: AdaptSettings, asked: Sequence[str] = ()
    ) -> None:
        target = in_source_order(target, source)
        self.source_name, self.target, self.settings = source.name, target, settings
        self.problem = pose(source, target, settings)
        self.names = families.choose(asked, self.problem)
        self.record = describe("adapt", settings, (source, True), (target, False))

    def run(self, runner: Runner) -> Run:
        problem = self.problem
        chosen = [families.family(name, problem, self.settings) for name in self.names]
        batches = [self._source_only(), *(family.units(runner) for family in chosen)]
        results = iter(runner.run(list(itertools.chain(*batches))))
        baseline, *trained = ([next(results) for _ in batch] for batch in batches)
        ensembles = [family.gather(r, runner) for family, r in zip(chosen, trained, strict=True)]
        lost = [
            Notice(code="diverged", message=f"{e.family}: every member diverged")
            for e in ensembles
            if not e.kept.any()
        ]
        ensembles = [ensemble for ensemble in ensembles if ensemble.kept.any()]
        if not ensembles:
            raise JobError("every member diverged in training: lower the learning rates")
        models = runner.run([self._womp(ensemble) for ensemble in ensembles])

        oracle = Oracle(torch.from_numpy(self.target.codes(problem.classes)), len(problem.classes))
        held_labels = problem.labels[problem.source.held_out]
        scored = [
            score(ensemble, model.pop("probabilities"), held_labels, oracle)
            for ensemble, model in zip(ensembles, models, strict=True)
        ]
        best = max(scored, key=Scored.merit)
        if not best.probabilities.isfinite().all():
            raise JobError("the WOMP-trained model diverged: lower womp.lr")
        notices = [*problem.notices, *lost, *(n for family in scored for n in family.notices)]
        summary = AdaptSummary(
            source=self.source_name,
            target=self.target.name,
            protocol=problem.protocol,
            classes=problem.classes.to_pylist(),
            predictor=best.models[-1].name,
            accuracy_floor=best.family.accuracy_floor,
            accuracy_estimate=best.family.accuracy_estimate,
            oracle_accuracy=best.family.oracle_accuracy,
            oracle_ece=best.models[-1].oracle_ece,
            oracle_source_only_accuracy=oracle.accuracy(baseline[0]["probabilities"])
            if baseline
            else None,
            families=[family.family for family in scored],
            models=[model for family in scored for model in family.models],
            warnings=notices + _low_floor(best.family.accuracy_floor, held_labels),
        )
        weights = {f"input.{name}": value for name, value in problem.target_format.items()}
        for ensemble, model in zip(ensembles, models, strict=True):
            parts = ensemble.view.target_weights | model
            weights |= {f"{ensemble.family}-womp.{name}": value for name, value in parts.items()}
        arrays = {name: np.array(value.numpy(), order="C") for name, value in weights.items()}
        predictions = self._predictions(best.probabilities)
        return Run(summary, self.record, {"predictions": predictions}, {"models": arrays})

    def _source_only(self) -> list[Unit]:
        """It runs whether or not the target has labels, so that they change nothing."""
        if not self.problem.same_features:
            return []
        source, target = views.as_the_source_sees(self.problem)
        arguments = {
            "source": source.x[source.train],
            "labels": self.problem.labels[source.train],
            "all_target": target.x,
            "classes": len(self.problem.classes),
            "settings": self.settings.classifier,
            "seed": derive(self.settings.seed, "source only"),
        }
        return [
            Unit("source only", training.source_only, arguments, self.settings.classifier.steps)
        ]

    def _womp(self, ensemble: Ensemble) -> Unit:
        target, settings = ensemble.view.target, self.settings
        arguments = {
            "all_target": target.x,
            "rows": target.train if settings.rows else torch.arange(len(target.x)),
            "probabilities": ensemble.members.probabilities[ensemble.kept],
            "settings": settings.womp,
            "seed": derive(settings.seed, ensemble.family, "womp"),
        }
        return Unit("WOMP-trained models", training.womp_model, arguments, settings.womp.steps)

    def _predictions(self, probabilities: Tensor) -> pa.Table:
        classes, ids = self.problem.classes, self.target.ids
        confidence, predicted = probabilities.max(1)
        by_class = zip(classes.to_pylist(), probabilities.T.contiguous().numpy(), strict=True)
        return pa.table(
            {
                "id": np.arange(len(predicted)) if ids is None else ids,
                "label": classes.take(predicted.numpy()),
                "confidence": confidence.numpy(),
                **{f"p_{label}": column for label, column in by_class},
            }
        )


def _low_floor(floor: float | None, source_labels: Tensor) -> list[Notice]:
    chance = float(source_labels.bincount().max() / len(source_labels))
    if floor is None or floor > chance:
        return []
    message = (
        f"the floor is no better than always guessing the commonest class ({chance:.2f}): "
        "the members disagree, so nothing vouches for the predictions"
    )
    return [Notice(code="floor-at-chance", message=message)]
