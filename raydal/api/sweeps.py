"""`tune`, whose job, data and settings come from a config."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from raydal.api import options as shared
from raydal.api.options import AnyPath, Options
from raydal.api.reports import illustrated
from raydal.api.results import Tuning
from raydal.cluster.tracking import Entry, Tracking
from raydal.jobs.user_code import split_function
from raydal.runs.privacy import Privacy
from raydal.runs.sweep_config import read_config


def tune(
    config: AnyPath | Mapping[str, Any],
    *,
    mlflow: AnyPath | None = None,
    tensorboard: AnyPath | None = None,
    **options: Unpack[Options],
) -> Tuning:
    """Search the settings of `adapt`, `certify` or `invariant` with Ray Tune, and no target labels.

    Args:
        config: A YAML file, or a mapping with the same keys, whose `data` may also be in memory.
        mlflow: The address of an MLflow server, or a folder, to log the trials to.
        tensorboard: A folder to log them to, for TensorBoard.
        options: Those of every job, which override the config.

    Returns:
        The `best` settings, all `trials`, and each one's `run`.

    Examples:
        >>> config = {"job": "certify", "data": [X_source], "space": {"moments.steps": [5, 30]}}
        >>> len(raydal.tune(config, workers=0).trials)
        2
    """
    shared.check(options)
    tracking = Tracking(mlflow, tensorboard)
    given, home = read_config(config)

    from raydal.jobs.tune.job import Sweep
    from raydal.jobs.tune.plan import TUNABLE_JOBS, Plan

    shared_keys = given.model_dump(
        include={"preset", "data_dir", *shared.OF_TABLES}, exclude_none=True
    )
    merged: Any = shared_keys | {key: value for key, value in options.items() if value is not None}
    kind, changes = TUNABLE_JOBS[given.job], given.settings | shared.changes(merged)
    own, name = split_function(changes.get(kind.ROLE), kind.ROLE)
    changes |= {kind.ROLE: name} if own else {}

    request = shared.request(merged, given.group)
    with shared.loaded(merged, partial(kind.read, given.data, request)) as domains:
        settings = kind.preset(merged.get("preset", "quick"), domains, changes)
        tunable = kind(domains, settings, given.family, {name: own} if own and name else {})
        sweep = Sweep(given, Plan.of(given.model_copy(update={"settings": changes}), tunable, home))

        folder, scratch = shared.folder_or_scratch(merged, sweep.record.hash)
        privacy = Privacy.of(request.inputs.paths)
        run = sweep.run(
            folder, shared.placement(merged), merged.get("progress"), illustrated, privacy
        )
    result = Tuning._of(run)
    result._scratch = scratch
    entries = [
        Entry(
            f"trial {trial.number}",
            trial.settings | {"status": trial.status},
            trial.scores | {"score": trial.score, "oracle_accuracy": trial.oracle_accuracy},
            trial.status == "failed",
        )
        for trial in result.trials
    ]
    tracking.log(f"raydal-tune-{sweep.record.hash}", entries)
    return result
