"""The `assess` job: score models that were trained elsewhere by their predictions alone."""

import dataclasses
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raydal.cluster.runner import Runner
from raydal.data.prediction_tables import PredictionTable
from raydal.ensemble.comparison import comparison_tables
from raydal.ensemble.ensemble import Ensemble, MemberId, floor_notices, ranking_key
from raydal.ensemble.members import Members, Outputs, measure
from raydal.ensemble.oracle import Oracle
from raydal.ensemble.trust import Verdict, class_shares, diversity
from raydal.ensemble.worst_case import Sampling, WorstCaseSet
from raydal.jobs.job import describe
from raydal.nn.divergence import QUICK_PROBE, DivergenceSettings
from raydal.nn.training import stream
from raydal.prediction.predictor import predictions_table
from raydal.preparation.pair import check
from raydal.records import data_notices
from raydal.runs.folder import Run
from raydal.runs.summaries import AssessSummary, Check
from raydal.sampling import derive
from raydal.settings import JobSettings
from raydal.units import Unit

_LEAST_PROBABILITY = 1e-6


class AssessSettings(JobSettings):
    divergence: DivergenceSettings = DivergenceSettings()


PRESETS = {"quick": lambda: AssessSettings(divergence=QUICK_PROBE), "paper": AssessSettings}


def measure_model(
    source: Tensor, labels: Tensor, target: Tensor, probe: DivergenceSettings, seed: int
) -> Members:
    """A model's measurements, from its probabilities in any order, which stand for its latents."""
    generator = stream(seed)
    held, order = (torch.randperm(len(x), generator=generator) for x in (source, target))
    sides = (
        Outputs(x[None], x[None].clamp(min=_LEAST_PROBABILITY).log())
        for x in (source[held], target[order])
    )
    first, second = sides
    found = measure(first, labels[held], second, second.logits, probe, [generator])
    return found._replace(probabilities=found.probabilities[:, order.argsort()])


class AssessJob:
    def __init__(
        self, source: PredictionTable, target: PredictionTable, settings: AssessSettings
    ) -> None:
        check(source.domain, target.domain)
        self.source, self.target, self.settings = source, target, settings
        self.record = describe("assess", settings, (source.domain, True), (target.domain, False))

    def run(self, runner: Runner) -> Run:
        (source, names, classes), target = self.source, self.target.domain
        labels = torch.from_numpy(source.codes(classes))
        held_out, given = (
            torch.tensor(d.x).float().view(len(d), len(names), -1).transpose(0, 1).contiguous()
            for d in (source, target)
        )
        held_out, labels = held_out[:, labels >= 0], labels[labels >= 0]
        probe, seed = self.settings.divergence, derive(self.settings.seed, "assess")
        units = [
            Unit("models", partial(measure_model, a, labels, b, probe, seed), 2 * probe.steps)
            for a, b in zip(held_out, given, strict=True)
        ]
        members = Members.joined(runner.run(units))

        # Models that label every row alike are one model.
        _, methods = (
            torch.cat([held_out, given], dim=1).argmax(2).unique(dim=0, return_inverse=True)
        )
        priors = labels.bincount().double() / len(labels)
        worst = WorstCaseSet.of_methods(members, methods, priors, "it needs two models that differ")
        worst = dataclasses.replace(worst, sampling=Sampling(len(names)))
        ensemble = Ensemble(
            "the models", [MemberId("assessed", name) for name in names], worst, [], given
        )
        oracle = Oracle.of(target.labels, len(target), classes)
        measured, fewer = ensemble.models(oracle), min(len(labels), len(target))
        best = max(range(len(names)), key=lambda index: ranking_key(measured[index], priors))
        unchecked = "predictions alone cannot show whether the domains overlap"
        checks = [
            Check(name="overlap", passed=None, finding=unchecked),
            class_shares(priors, worst.vote.mean(0), fewer, classes.to_pylist()),
            diversity(worst, given[best].argmax(1), torch.ones_like(worst.kept)),
        ]
        verdict = Verdict(checks, len(classes), None)
        models = list(map(verdict.judged, measured))
        floor = models[best].accuracy_floor
        summary = AssessSummary(
            source=source.name,
            target=target.name,
            classes=classes.to_pylist(),
            predictor=names[best],
            accuracy_floor=floor,
            accuracy_estimate=models[best].accuracy_estimate,
            estimate_range=verdict.estimate_range(measured[best], fewer),
            trust=verdict.trust,
            trust_reason=verdict.reason,
            checks=checks,
            **oracle.summary(given[best]),
            models=models,
            warnings=[
                *data_notices(source.notes, target.notes),
                *oracle.notices,
                *oracle.sampling_notices(given[best]),
                *ensemble.notices(),
                *verdict.notices(),
                *floor_notices(floor, priors),
            ],
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        table = predictions_table(members.probabilities[best].numpy(), summary.classes, ids)
        return Run(
            summary, self.record, {"predictions": table, **comparison_tables([ensemble], oracle)}
        )
