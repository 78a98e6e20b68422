"""`benchmark`, which runs families on many pairs of domains."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

from raydal.api import options as shared
from raydal.api.options import AnyPath, Options
from raydal.api.reports import illustrated
from raydal.api.results import Benchmark
from raydal.cluster.tracking import Entry, Tracking
from raydal.jobs.benchmark.pairs import read_pairs
from raydal.runs.privacy import Privacy

_SETTINGS = {"name", "source", "target", "family", "repeat", "labels", "trust", "shift"}


def benchmark(
    pairs: object,
    *,
    family: object = None,
    repeats: int = 1,
    labels: int | Sequence[int] | None = None,
    mlflow: AnyPath | None = None,
    tensorboard: AnyPath | None = None,
    **options: Unpack[Options],
) -> Benchmark:
    """Run `adapt` with each family on each pair, and compare them with an unadapted baseline.

    Args:
        pairs: A table, or its path, with the columns `name`, `source` and `target`, whose paths
            start at its folder. Or a mapping from names to (source, target), as `adapt` takes them.
        family: One or a list of what `adapt` takes, each run by itself. "default" stands for the
            families that `adapt` chooses, and is the default.
        repeats: Runs of each family on each pair, with successive seeds.
        labels: One or several numbers of each target's labels to learn from, in further runs.
        mlflow: The address of an MLflow server, or a folder, to log the results to.
        tensorboard: A folder to log them to, for TensorBoard.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `results`, also as a `table`, and each one's `run`.

    Examples:
        >>> pairs = {"shifted": ((X_source, y_source), X_target)}
        >>> raydal.benchmark(pairs, family=["default", "logistic"], workers=0).table.num_rows
        2
    """
    shared.check(options)
    tracking = Tracking(mlflow, tensorboard)
    request = shared.request(options)
    with shared.loaded(options, partial(read_pairs, pairs, request)) as found:
        from raydal.families.settings import PRESETS
        from raydal.jobs.benchmark.job import BenchmarkJob

        preset, changes = shared.preset(PRESETS, options), shared.changes(options)
        job = BenchmarkJob(
            found,
            lambda pair: preset(pair.source.name, pair.target.name).changed(changes),
            shared.as_list(family),
            repeats,
            [labels] if isinstance(labels, int) else labels or (),
        )
        folder, scratch = shared.folder_or_scratch(options, job.record.hash)
        privacy = Privacy.of(request.inputs.paths)
        run = job.run(
            folder, shared.placement(options), options.get("progress"), illustrated, privacy
        )
    result = Benchmark._of(run)
    result._scratch = scratch
    entries = [
        Entry(
            f"{each.family} on {each.name}, repeat {each.repeat}"
            + f", {each.labels} labels" * bool(each.labels),
            each.model_dump(include=_SETTINGS),
            {name: value for name, value in each if isinstance(value, float)},
            bool(each.error),
        )
        for each in result.results
    ]
    tracking.log(f"raydal-benchmark-{job.record.hash}", entries)
    return result
