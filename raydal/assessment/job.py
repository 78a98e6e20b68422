"""Calibrate and probe each given model as a unit, and `evaluate` them as one ensemble."""

from functools import partial
from typing import NamedTuple

import numpy as np

from raydal.assessment.summary import AssessSummary
from raydal.assessment.tables import PredictionTable
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.errors import InputError
from raydal.evaluate.evaluation import Ensemble, choose, evaluate
from raydal.evaluate.predictions import Context, FamilyTraits, HeldOut, Predictions
from raydal.evaluate.scores import Oracle
from raydal.evaluate.worst_case import worst_case_sets
from raydal.metrics import MetricSettings
from raydal.nn.settings import QUICK_PROBE, DivergenceSettings
from raydal.records import data_notices
from raydal.runs.folder import Run
from raydal.sampling import derive, generator
from raydal.settings import JobSettings
from raydal.tasks.choice import check_pair
from raydal.tasks.classification import Classification
from raydal.units import Unit

_LEAST_PROBABILITY = 1e-6


class AssessSettings(MetricSettings, JobSettings):
    fail_below: float | None = None
    """The worst value of the metric at which the command still ends with the status 0."""
    divergence: DivergenceSettings = DivergenceSettings()


PRESETS = {"quick": lambda: AssessSettings(divergence=QUICK_PROBE), "paper": AssessSettings}


class _Measured(NamedTuple):
    """One model's calibrated outputs and divergences, each with a first axis of length 1."""

    source: np.ndarray
    target: np.ndarray
    divergence: np.ndarray
    score_divergence: np.ndarray


def _measure(
    source: np.ndarray,
    truth: np.ndarray,
    target: np.ndarray,
    task: Classification,
    probe: DivergenceSettings,
    seed: int,
) -> _Measured:
    """A model's (rows, classes) probabilities, in any order, also stand for its latent features."""
    from raydal.evaluate.probes import network_divergences  # It imports PyTorch.

    scores = [np.log(x.clip(min=_LEAST_PROBABILITY))[None] for x in (source, target)]
    temperature = task.calibrate(scores[0], truth, np.ones(len(truth)))
    shuffled = [generator(seed, n).permutation(x)[None] for n, x in enumerate((source, target))]
    logs = [np.log(x.clip(min=_LEAST_PROBABILITY)) for x in shuffled]
    divergence, score_divergence = network_divergences(shuffled, logs, probe, [seed])
    source, target = (task.outputs(each, temperature) for each in scores)
    return _Measured(source, target, divergence, score_divergence)


class AssessJob:
    def __init__(
        self, source: PredictionTable, target: PredictionTable, settings: AssessSettings
    ) -> None:
        check_pair(source.domain, target.domain)
        if settings.threshold is not None:
            raise InputError(
                "--threshold is for one model's scores: name their column with --score"
            )
        self.source, self.target, self.settings = source, target, settings
        self.record = describe("assess", settings, (source.domain, True), (target.domain, False))

    def run(self, runner: Runner) -> Run:
        (source, names, classes, _), target = self.source, self.target.domain
        task = Classification.of(classes)
        truth = task.encode(source.labels, len(source))
        held_out, given = (
            each.x.astype(np.float32).reshape(len(each), len(names), -1).swapaxes(0, 1)
            for each in (source, target)
        )
        held_out, truth = held_out[:, task.is_labelled(truth)], truth[task.is_labelled(truth)]
        probe, seed = self.settings.divergence, derive(self.settings.seed, "assess")
        units = [
            Unit("models", partial(_measure, a, truth, b, task, probe, seed), 2 * probe.steps)
            for a, b in zip(held_out, given, strict=True)
        ]
        # Models that label every row alike are one method.
        decisions = np.hstack([task.decide(held_out), task.decide(given)])
        methods = np.unique(decisions, axis=0, return_inverse=True)[1].ravel()
        predictions = [
            Predictions(
                family=FamilyTraits("assessed", method=str(methods[number])),
                names=[names[number]],
                held_out=[HeldOut(np.arange(len(truth)), model.source[0])],
                target=model.target,
                divergence=model.divergence,
                score_divergence=model.score_divergence,
                uncalibrated=given[number, None],
            )
            for number, model in enumerate(runner.run(units))
        ]
        goal = self.settings.goal(task.classes, task.priors(truth))
        context = Context(task, truth, len(target), len(target), assessed=True, goal=goal)
        ensembles = [Ensemble(each) for each in worst_case_sets(predictions, context)]
        best = names.index(choose(ensembles)[1])
        found = evaluate(ensembles, names[best], given[best], Oracle.of(target, task))
        summary = AssessSummary(
            source=source.name,
            target=target.name,
            warnings=data_notices(source.notes, target.notes) + found.notices,
            **dict(found.evaluation) | {"fail_below": self.settings.fail_below},
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        table = task.table(predictions[best].target[0], ids)
        return Run(summary, self.record, {"predictions": table, **found.tables})
