"""A benchmark's units: whole runs of `adapt`, and the baseline that they are compared with."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from raydal.adaptation.backbone import frozen_blocks
from raydal.adaptation.domains.splits import from_the_past
from raydal.adaptation.job import AdaptJob
from raydal.adaptation.preparation import prepare, thinned
from raydal.adaptation.training import Outcome
from raydal.arrays import Arrays
from raydal.cluster.execution import Hardware
from raydal.cluster.job import Resumption, run_job
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.errors import InputError, JobError
from raydal.evaluate.scores import Oracle
from raydal.families.settings import AdaptSettings
from raydal.models.trees import MOST_CLASSES
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.sampling import generator
from raydal.sweeps import replay
from raydal.sweeps.baseline import plain_logistic, plain_trees, plain_vote
from raydal.tasks.choice import check_pair, task_of
from raydal.track_record import TrackRecord


class _TrainedOnce(AdaptJob):
    """A job that can be run again with other labels, without training again."""

    _trained: Outcome | None = None
    training_seconds = 0.0

    def train(self, runner: Runner) -> Outcome:
        if not self._trained:
            started, self._trained = time.monotonic(), super().train(runner)
            self.training_seconds = time.monotonic() - started
        return self._trained

    def to_replay(self) -> replay.Replay | None:
        """The members' predictions, if the track record applies and there are labels to score."""
        problem, labels = self.prepared.problem, self.target.labels
        if not (self._trained and problem.track_record) or labels is None:
            return None
        matched = [each for each in self._trained.predictions if not each.family.independent]
        truth = problem.task.encode(labels, len(self.target))[self.prepared.rows]
        return replay.Replay(matched, problem.context, truth) if matched else None


def adapt_files(
    source: Rows,
    target: Rows,
    settings: AdaptSettings,
    families: list[object],
    budgets: Sequence[int],
    device: str,
    fitted: TrackRecord,
    weights: Arrays | None,
) -> Arrays:
    """Run `adapt` for each budget of target labels, from 0. Returns the files as "budget/name"."""
    started, runs = time.monotonic(), dict[int, Run]()
    try:
        job = _TrainedOnce(source, target, settings, families, fitted=fitted, weights=weights)
        pool = InProcess(device, settings.threads)
        for budget in budgets:
            job.labels = _drawn(runs[0], target, budget) if budget else None
            runs[budget] = run_job(job, pool, Hardware(1, device), Resumption(), None, started)
            started = time.monotonic() - job.training_seconds
    except InputError as error:
        # A family that does not suit one pair must not end the benchmark.
        raise JobError(str(error)) from None
    if members := job.to_replay():
        runs[0] = replace(runs[0], weights={**runs[0].weights, replay.FILE: members.arrays()})
    return {
        f"{budget}/{name}": np.frombuffer(content, np.uint8)
        for budget, run in runs.items()
        for name, content in folders.contents(run).items()
    }


def _drawn(run: Run, target: Rows, budget: int) -> TargetLabels:
    """The first rows that `sample` would draw, but no more than half of the target."""
    assert target.labels is not None
    rows = np.sort(run.tables["sample"]["row"].to_numpy()[: min(budget, len(target) // 2)])
    return TargetLabels(rows, target.labels.take(rows).to_pylist())


def baseline_scores(
    source: Rows,
    target: Rows,
    settings: AdaptSettings,
    budget: int,
    weights: Arrays | None = None,
) -> list[float]:
    """The accuracy of the plain vote, or for numbers the errors of `plain_trees`.

    With a `budget`, they also learn from so many random target rows, and are scored on the others.
    There is none unless the tables have labels, the same columns and few classes. For a pretrained
    encoder with these `weights`, it is the accuracy of logistic regression on its frozen features.
    """
    if weights and target.labels is not None:
        return _on_frozen_features(source, target, settings, budget, weights)
    if source.images or target.labels is None or settings.features != "pixels":
        return []
    try:
        check_pair(source := from_the_past(source, target), target)
        problem, rows, *_ = prepare(source, target, settings)
    except InputError:
        return []
    if not problem.comparable or len(problem.task.classes) > MOST_CLASSES:
        return []
    learnt = rows[: min(budget, len(rows) // 2)]
    truth = problem.task.encode(target.labels, len(target))
    data = problem.source.x, problem.labels, problem.target.x, truth[learnt], settings.seed
    with threadpool_limits(settings.threads):
        if source.has_quantities:
            errors = np.abs(plain_trees(*data) - truth[rows])[:, len(learnt) :]
            return list(np.nanmean(errors, 1).tolist()) if np.isfinite(errors).any() else []
        accuracy = Oracle.of(target, problem.task, rows, learnt).accuracy(plain_vote(*data))
    return [] if accuracy is None else [accuracy]


def _on_frozen_features(
    source: Rows, target: Rows, settings: AdaptSettings, budget: int, weights: Arrays
) -> list[float]:
    runner = Runner(InProcess("cpu", settings.threads), Hardware(1, "cpu"), settings.threads)
    model, source = frozen_blocks(settings, weights, source, target), thinned(source, settings)
    task, rows = task_of(source), generator(settings.seed, "baseline").permutation(len(target))
    labels, truth = (task.encode(each.labels, len(each)) for each in (source, target))
    x, x_target = (model.completed(model(each, runner), runner) for each in (source, target))
    known, learnt = task.is_labelled(labels), rows[: min(budget, len(rows) // 2)]
    with threadpool_limits(settings.threads):
        outputs = plain_logistic(x[known], labels[known], x_target[rows], truth[learnt])
    accuracy = Oracle.of(target, task, rows, learnt).accuracy(outputs)
    return [] if accuracy is None else [accuracy]
