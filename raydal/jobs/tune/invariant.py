"""Trials of `invariant`."""

import math
from collections.abc import Sequence
from pathlib import Path

from raydal.data.readers import read_domains
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.ensemble.oracle import accuracy_interval
from raydal.errors import InputError
from raydal.invariant.held_out import draw_splits
from raydal.invariant.job import InvariantJob
from raydal.invariant.settings import PRESETS, InvariantSettings, resolved
from raydal.invariant.summary import InvariantSummary
from raydal.jobs.job import Job
from raydal.jobs.tune.tunable import Data, TunableJob, Values, checked_count
from raydal.runs.folder import Run
from raydal.runs.sweep import Outcome
from raydal.settings import choose_preset

_VALIDATION = 0.2


class TunableInvariant(TunableJob[InvariantSettings]):
    """Trials of `invariant` set some training labels aside. Held-out labels steer nothing."""

    SCORES = ("error", "divergence")
    FIXED = dict.fromkeys(
        ["validation", "held_out*", "seed", "labels", "rows"],
        "it decides which rows give the score",
    ) | {"features": "it decides the preset's other values"}

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        checked_count(data, "two domains or more", len(data) > 1)
        if request.group:
            raise InputError("invariant takes no group: leave it out of the config")
        return read_domains(data, request, folder)

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> InvariantSettings:
        changes = {"validation": _VALIDATION, "umap": False, **changes}
        names = [domain.name for domain in domains]
        return resolved(choose_preset(PRESETS, name), names, domains[0].images, changes)

    def job(self, values: Values) -> Job:
        settings = self.resolve(values)
        job = InvariantJob(self.domains, settings, (), self.own.get(str(settings.encoder)))
        if not any(len(split.validation) for split in draw_splits(self.domains, settings)):
            raise InputError("no domain has labels enough to score a trial: raise validation")
        return job

    def score(self, job: InvariantJob, run: Run) -> Outcome:
        summary = run.summary
        assert isinstance(summary, InvariantSummary)
        means, chance = summary.critics[-1], 1 / len(self.domains)
        accuracy = [means.validation_accuracy[domain.name] for domain in job.problem.domains]
        scores: dict[str, float | None] = {
            "error": 1 - min(each for each in accuracy if each is not None),
            "divergence": ((means.probe_accuracy or 0) - chance) / (1 - chance),
        }
        right = guessed = rows = 0.0
        for number, split in enumerate(job.problem.splits):
            counts = job.problem.labels(number, split.validation).bincount(minlength=1)
            rows += len(split.validation)
            right += len(split.validation) * (accuracy[number] or 0)
            guessed += int(counts.max())
        least, _ = accuracy_interval(right / rows, int(rows)) or (math.nan, math.nan)
        if least > guessed / rows:
            return Outcome(scores, oracle_accuracy=means.min_accuracy)
        reason = "it is not clearly better than guessing each domain's commonest class"
        return Outcome(scores, "collapsed", reason, means.min_accuracy)
