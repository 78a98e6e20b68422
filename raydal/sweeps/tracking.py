"""Log finished trials or runs to MLflow and TensorBoard, through Ray Tune's own callbacks."""

import contextlib
import importlib.util
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from raydal.cluster.session import environment, import_ray
from raydal.errors import InputError, JobError
from raydal.runs.files import to_write
from raydal.sweeps.summary import Result, Trial

_SETTINGS_OF_A_RESULT = {
    "name",
    "data_set",
    "source",
    "target",
    "family",
    "repeat",
    "labels",
    "trust",
    "shift",
}
_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


class Entry(NamedTuple):
    """What is logged of one trial or run."""

    name: str
    settings: Mapping[str, object]
    figures: Mapping[str, float | None]
    failed: bool


@dataclass(eq=False)
class _Trial:
    """All that the callbacks read of a trial."""

    name: str
    config: dict[str, object]
    local_path: str
    evaluated_params: dict[str, object] = field(init=False)

    def __post_init__(self) -> None:
        self.evaluated_params = self.config

    def __str__(self) -> str:
        return self.name

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)


@dataclass(frozen=True)
class Tracking:
    """Where results are logged. A place that cannot be used is refused before the job starts."""

    mlflow: str | os.PathLike[str] | None = None
    """A tracking server's address, or a folder."""
    tensorboard: str | os.PathLike[str] | None = None
    """A folder for TensorBoard's event files."""

    def __post_init__(self) -> None:
        if self.tensorboard:
            to_write(self.tensorboard)
        if self.mlflow and not importlib.util.find_spec("mlflow"):
            raise InputError('logging to MLflow needs it installed: pip install "raydal[mlflow]"')

    def log_trials(self, experiment: str, trials: Sequence[Trial]) -> None:
        entries = [
            Entry(
                name=f"trial {each.number}",
                settings=each.settings | {"status": each.status},
                figures=each.scores
                | {"score": each.score, "oracle_accuracy": each.oracle_accuracy},
                failed=each.status == "failed",
            )
            for each in trials
        ]
        self._log(experiment, entries)

    def log_results(self, experiment: str, results: Sequence[Result]) -> None:
        entries = [
            Entry(
                name=f"{each.family} on {each.name}, repeat {each.repeat}"
                + (f", {each.labels} labels" if each.labels else ""),
                settings=each.model_dump(include=_SETTINGS_OF_A_RESULT),
                figures={name: value for name, value in each if isinstance(value, float)},
                failed=bool(each.error),
            )
            for each in results
        ]
        self._log(experiment, entries)

    def _log(self, experiment: str, entries: Sequence[Entry]) -> None:
        if not (self.mlflow or self.tensorboard):
            return
        import_ray()
        folder = Path(self.tensorboard or "").expanduser() / experiment
        try:
            with environment(_MLFLOW), _quietly():
                for callback in self._callbacks(experiment):
                    for number, entry in enumerate(entries):
                        trial = _Trial(entry.name, dict(entry.settings), str(folder / str(number)))
                        figures = {k: v for k, v in entry.figures.items() if v is not None}
                        callback.log_trial_start(trial)
                        callback.log_trial_result(0, trial, figures | {"training_iteration": 1})
                        callback.log_trial_end(trial, entry.failed)
        except Exception as error:
            raise JobError(
                f"the results are saved, but logging them failed: {error}. Repeat the command to "
                "try again"
            ) from error

    def _callbacks(self, experiment: str) -> Iterator[Any]:
        if self.tensorboard:
            from ray.tune.logger import TBXLoggerCallback

            yield TBXLoggerCallback()
        if self.mlflow:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            given = os.fspath(self.mlflow)
            uri = given if ":" in given else Path(given).expanduser().absolute().as_uri()
            callback = MLflowLoggerCallback(uri, experiment_name=experiment)
            callback.setup()
            yield callback


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
