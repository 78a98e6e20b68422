"""A benchmark's units: whole runs of `adapt`, and the baseline that they are compared with."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from raydal.adaptation.settings import AdaptSettings
from raydal.cluster.in_process import InProcess
from raydal.cluster.runner import Runner
from raydal.cluster.units import Hardware
from raydal.constants import Trees
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.ensemble.oracle import Oracle
from raydal.errors import InputError, JobError
from raydal.jobs.adapt.job import AdaptJob
from raydal.jobs.adapt.training import Training
from raydal.jobs.job import Resumption, run_job
from raydal.learners.plain_vote import plain_vote
from raydal.preparation.pair import check, prepare
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.tensors import Tensors


class _TrainedOnce(AdaptJob):
    """A job that can be run again with other labels."""

    _training: Training | None = None
    training_seconds = 0.0

    def train(self, runner: Runner) -> Training:
        if not self._training:
            started, self._training = time.monotonic(), super().train(runner)
            self.training_seconds = time.monotonic() - started
        return self._training


def adapt_files(
    source: Rows,
    target: Rows,
    settings: AdaptSettings,
    families: list[object],
    budgets: Sequence[int],
    here: Tensor,
) -> Tensors:
    """For 0 labels and each further budget, the run's files as "budget/name".

    They are computed on the device of `here`.
    """
    started, device, runs = time.monotonic(), here.device.type, dict[int, Run]()
    try:
        job = _TrainedOnce(source, target, settings, families)
        pool = InProcess(device, settings.threads)
        for budget in budgets:
            job.labels = _drawn(runs[0], target, budget) if budget else None
            runs[budget] = run_job(job, pool, Hardware(1, device), Resumption(), None, started)
            started = time.monotonic() - job.training_seconds
    except InputError as error:
        # A family that does not suit one pair must not end the benchmark.
        raise JobError(str(error)) from None
    return {
        f"{budget}/{name}": torch.from_numpy(np.frombuffer(content, np.uint8).copy())
        for budget, run in runs.items()
        for name, content in folders.contents(run).items()
    }


def _drawn(run: Run, target: Rows, budget: int) -> TargetLabels:
    """The first rows that `sample` would draw, but no more than half of the target."""
    assert target.labels is not None
    rows = np.sort(run.tables["sample"]["row"].to_numpy()[: min(budget, len(target) // 2)])
    return TargetLabels(rows, target.labels.take(rows).to_pylist())


def baseline_accuracy(
    source: Rows, target: Rows, settings: AdaptSettings, budget: int
) -> float | None:
    """That of the plain vote, for labelled tables with the same columns and few classes.

    With a `budget`, it also learns from so many random target rows, and is scored on the others.
    """
    if source.images or target.labels is None or settings.features != "pixels":
        return None
    try:
        check(source, target)
        prepared = prepare(source, target, settings)
    except InputError:
        return None
    problem = prepared.problem
    if not problem.comparable or len(problem.priors) > Trees.MOST_CLASSES:
        return None
    oracle = Oracle.of(target.labels, len(target), prepared.classes).take(prepared.rows)
    given = oracle.labels[: min(budget, len(oracle.labels) // 2)]
    with threadpool_limits(settings.threads):
        found = plain_vote(problem.source.x, problem.labels, problem.target.x, given, settings.seed)
    return oracle.without(torch.arange(len(given))).scores(found)["oracle_accuracy"]
