"""The `assess` job: judge models that were trained elsewhere by their predictions alone."""

import numpy as np
import torch
from torch import Tensor

from raydal.adaptation.jury import Jury
from raydal.adaptation.members import Members, Outputs, measure
from raydal.cluster.units import Unit
from raydal.data.prediction_tables import PredictionTable
from raydal.jobs.adapt.problem import check
from raydal.jobs.adapt.settings import QUICK_PROBE
from raydal.jobs.evidence import evidence
from raydal.jobs.job import JobSettings, data_notices, describe
from raydal.jobs.oracle import Oracle
from raydal.jobs.panel import Panel, Seat, floor_notices, merit, share_notices
from raydal.jobs.predictor import predictions_table
from raydal.jobs.runner import Runner
from raydal.nn.divergence import DivergenceSettings
from raydal.nn.pacing import Tick
from raydal.nn.training import stream
from raydal.runs.folder import Run
from raydal.runs.summaries import AssessSummary
from raydal.seeds import derive
from raydal.tensors import Tensors

_LEAST_PROBABILITY = 1e-6


class AssessSettings(JobSettings):
    divergence: DivergenceSettings = DivergenceSettings()


PRESETS = {"quick": lambda: AssessSettings(divergence=QUICK_PROBE), "paper": AssessSettings}


def measure_model(
    tick: Tick, source: Tensor, labels: Tensor, target: Tensor, probe: DivergenceSettings, seed: int
) -> Tensors:
    """`source` and `target` are its probabilities, in any order. They stand for its latents too."""
    generator = stream(seed)
    held, order = (torch.randperm(len(x), generator=generator) for x in (source, target))
    sides = (
        Outputs(x[None], x[None].clamp(min=_LEAST_PROBABILITY).log())
        for x in (source[held], target[order])
    )
    first, second = sides
    found = measure(first, labels[held], second, second.logits, probe, [generator], tick)
    return found._replace(probabilities=found.probabilities[:, order.argsort()])._asdict()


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
        shared = {"labels": labels, "probe": probe, "seed": seed}
        units = [
            Unit("models", measure_model, shared | {"source": a, "target": b}, 2 * probe.steps)
            for a, b in zip(held_out, given, strict=True)
        ]
        members = Members.of(runner.run(units))

        # Models that label every row alike are one model.
        _, methods = (
            torch.cat([held_out, given], dim=1).argmax(2).unique(dim=0, return_inverse=True)
        )
        shares = labels.bincount().double() / len(labels)
        jury = Jury.of_methods(members, methods, shares, "it needs two models that differ")
        panel = Panel("the models", [Seat("assessed", name) for name in names], jury, [], given)
        oracle = Oracle.of(target.labels, len(target), classes)
        models = panel.models(oracle)
        best = max(range(len(models)), key=lambda index: merit(models[index], shares))
        floor, fewer = models[best].accuracy_floor, min(len(labels), len(target))
        summary = AssessSummary(
            source=source.name,
            target=target.name,
            classes=classes.to_pylist(),
            predictor=names[best],
            accuracy_floor=floor,
            accuracy_estimate=models[best].accuracy_estimate,
            **oracle.summary(given[best]),
            models=models,
            warnings=[
                *data_notices(source, target),
                *oracle.notices,
                *panel.notices(),
                *share_notices(shares, jury.vote.mean(0), fewer, classes.to_pylist()),
                *floor_notices(floor, shares),
            ],
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        table = predictions_table(members.probabilities[best], summary.classes, ids)
        return Run(summary, self.record, {"predictions": table, **evidence([panel], oracle)})
