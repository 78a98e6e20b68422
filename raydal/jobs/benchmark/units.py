"""A benchmark's units: a whole run of `adapt`, and the baseline that it is compared with."""

import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from raydal.adaptation.settings import AdaptSettings
from raydal.cluster.units import Hardware, InProcess
from raydal.constants import Trees
from raydal.data.domain import Domain
from raydal.ensemble.oracle import Oracle
from raydal.errors import InputError, JobError
from raydal.jobs.adapt.job import AdaptJob
from raydal.jobs.job import Resumption, run_job
from raydal.learners.plain_vote import plain_vote
from raydal.preparation.pair import check, prepare
from raydal.runs import folder as folders
from raydal.tensors import Tensors


def adapt_files(
    source: Domain, target: Domain, settings: AdaptSettings, families: list[object], here: Tensor
) -> Tensors:
    """The run's files by their names, computed on the device of `here`."""
    started, device = time.monotonic(), here.device.type
    try:
        job = AdaptJob(source, target, settings, families)
        pool = InProcess(device, settings.threads)
        run = run_job(job, pool, Hardware(1, device), Resumption(), None, started)
    except InputError as error:
        # A family that does not suit one pair must not end the benchmark.
        raise JobError(str(error)) from None
    return {
        name: torch.from_numpy(np.frombuffer(content, np.uint8).copy())
        for name, content in folders.contents(run).items()
    }


def baseline_accuracy(source: Domain, target: Domain, settings: AdaptSettings) -> float | None:
    """That of the plain vote, for labelled tables with the same columns and few classes."""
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
    with threadpool_limits(settings.threads):
        found = plain_vote(problem.source.x, problem.labels, problem.target.x, settings.seed)
    oracle = Oracle.of(target.labels, len(target), prepared.classes).take(prepared.rows)
    return oracle.scores(found)["oracle_accuracy"]
