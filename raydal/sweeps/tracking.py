"""Log trials and runs to MLflow and TensorBoard as they end, and each of them only once."""

import contextlib
import hashlib
import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from raydal.cluster.session import environment
from raydal.errors import InputError, JobError
from raydal.packages import require
from raydal.runs.locations import to_write


class Entry(NamedTuple):
    """What is known so far of one trial or run."""

    number: int
    name: str
    settings: Mapping[str, object]
    figures: Mapping[str, float | None]
    status: str
    """`running`, `failed`, or how else it ended."""
    step: int = 1
    notes: Mapping[str, object] = {}
    """Results that are no numbers."""

    def known(self) -> dict[str, float]:
        return {name: value for name, value in self.figures.items() if value is not None}


Log = Callable[[Entry], None]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass
class _MLflow:
    uri: str
    experiment: str

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        """A client, and the experiment's id."""
        import mlflow  # an extra

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        client = mlflow.MlflowClient(self.uri)
        if found := client.get_experiment_by_name(self.experiment):
            return client, found.experiment_id
        return client, client.create_experiment(self.experiment)

    def __call__(self, entry: Entry) -> None:
        (client, experiment), key = self._opened, _digest(entry.name, entry.settings)
        from mlflow.entities import Metric, Param, RunTag

        found = client.search_runs([experiment], f"tags.raydal_key = '{key}'")
        run = found[0] if found else None
        run = run or client.create_run(experiment, tags={"raydal_key": key}, run_name=entry.name)
        now, new = int(time.time() * 1000), entry.known().items() - run.data.metrics.items()
        client.log_batch(
            run.info.run_id,
            metrics=[Metric(name, value, now, entry.step) for name, value in new],
            params=[Param(name, str(value)) for name, value in entry.settings.items()],
            tags=[RunTag(k, str(v)) for k, v in {"status": entry.status, **entry.notes}.items()],
        )
        status = {"running": "RUNNING", "failed": "FAILED"}.get(entry.status, "FINISHED")
        if status != run.info.status and status != "RUNNING":
            client.set_terminated(run.info.run_id, status)


@dataclass
class _TensorBoard:
    folder: Path

    def __call__(self, entry: Entry) -> None:
        from tensorboardX import SummaryWriter
        from tensorboardX.summary import hparams

        folder, mark = self.folder / str(entry.number), _digest(entry.known(), entry.step)
        if any(folder.glob(f"*.{mark}")):
            return
        figures = {f"ray/tune/{name}": value for name, value in entry.known().items()}
        settings = {
            k: v if isinstance(v, int | float) else str(v) for k, v in entry.settings.items()
        }
        with SummaryWriter(str(folder), filename_suffix=f".{mark}") as writer:
            for summary in hparams(settings, figures):
                writer._get_file_writer().add_summary(summary)
            for name, value in figures.items():
                writer.add_scalar(name, value, entry.step)


def _local_folder(given: str | os.PathLike[str], tracker: str) -> Path:
    if not isinstance(folder := to_write(given), Path):
        raise InputError(f'{tracker} takes a local folder, and not "{given}"')
    return folder.absolute()


class Tracking:
    """Where results are logged. A place that cannot be used is refused before the job starts."""

    def __init__(
        self, mlflow: str | os.PathLike[str] | None, tensorboard: str | os.PathLike[str] | None
    ) -> None:
        self._board = _local_folder(tensorboard, "--tensorboard") if tensorboard else None
        self._uri, database = os.fspath(mlflow or ""), None
        if self._uri == "auto":
            self._uri = os.environ.get("MLFLOW_TRACKING_URI", "")
            if not self._uri:
                raise InputError("--mlflow needs an address or a folder, or MLFLOW_TRACKING_URI")
        self._uri = re.sub("^file:(//)?", "", self._uri)
        if self._uri and ":" not in self._uri and self._uri != "databricks":
            database = _local_folder(self._uri, "--mlflow") / "mlflow.db"
            self._uri = f"sqlite:///{database}"
        needed = ("mlflow", "sqlalchemy", "alembic") if database else ("mlflow",)
        if mlflow:
            require("--mlflow", *needed)
        if tensorboard:
            require("--tensorboard", "tensorboardX")

    @contextlib.contextmanager
    def experiment(self, name: str) -> Iterator[Log]:
        """A function that logs in another thread. A tracker's failure waits for the job's end."""
        trackers: list[Log] = [_TensorBoard(self._board / name)] if self._board else []
        trackers += [_MLflow(self._uri, name)] if self._uri else []
        failures: dict[int, Exception] = {}

        entries = queue.SimpleQueue[Entry | None]()

        def send() -> None:
            for entry in iter(entries.get, None):
                for number, tracker in enumerate(trackers):
                    try:
                        if number not in failures:
                            tracker(entry)
                    except Exception as error:
                        failures[number] = error

        with environment({"MLFLOW_DISABLE_TELEMETRY": "true"}):
            # An executor's thread would hold up the exit after Ctrl-C, while MLflow retries.
            (thread := threading.Thread(target=send, daemon=True)).start()
            try:
                yield entries.put
            finally:
                entries.put(None)
            thread.join()
        for failure in failures.values():
            raise JobError(
                f"the results are saved, but logging them failed: {failure}. Repeat the command to "
                "try again"
            ) from failure
