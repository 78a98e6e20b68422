"""What all jobs share: their identity, and the way from a checked job to a saved run."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from pydantic import NonNegativeInt, PositiveInt

from raydal.cluster.placement import Placement
from raydal.cluster.units import Hardware, Pool
from raydal.data.domain import Domain
from raydal.jobs.runner import Progress, Runner
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.runs.store import Store
from raydal.runs.summaries import DataRecord, JobRecord, Notice, UnitCount
from raydal.settings import Settings

_NOT_IDENTITY = {"threads", "group_size", "seeds"}
_LIBRARIES = ("raydal", "torch", "ray", "numpy", "tensorly")


class JobSettings(Settings):
    seed: NonNegativeInt = 0
    """The source of all randomness."""
    threads: PositiveInt = 1
    """PyTorch's threads, and the CPUs reserved, for each worker."""
    group_size: PositiveInt | None = None
    """Restarts or members that train as one stacked model. Unset, it follows the hardware."""


class Job(Protocol):
    """A job whose input has been checked, so that Ray need not start for bad input."""

    record: JobRecord

    @property
    def settings(self) -> JobSettings: ...

    def run(self, runner: Runner) -> Run: ...


def describe(command: str, settings: JobSettings, *data: tuple[Domain, bool]) -> JobRecord:
    """The record of a job on `data`: pairs of a domain and whether its labels count."""
    records = [
        DataRecord(
            name=domain.name,
            shape=list(domain.x.shape),
            columns=list(domain.columns) if domain.columns else None,
            sha256=domain.digest(labels=labels),
        )
        for domain, labels in data
    ]
    identity = [command, settings.model_dump(exclude=_NOT_IDENTITY), [r.sha256 for r in records]]
    return JobRecord(
        job=command,
        hash=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12],
        settings=settings.model_dump(),
        data=records,
        versions={"python": platform.python_version(), **_installed()},
    )


def data_notices(*domains: Domain) -> list[Notice]:
    """What the readers guessed, filled in or left out."""
    notes = dict.fromkeys(note for domain in domains for note in domain.notes)
    return [Notice(code="data", message=note) for note in notes]


def _installed() -> dict[str, str]:
    found = {name: importlib.metadata.distributions(name=name) for name in _LIBRARIES}
    return {name: match.version for name, matches in found.items() for match in matches}


def run_jobs(
    jobs: Sequence[tuple[Job, Path | None]],
    placement: Placement,
    progress: Progress | None,
    illustrate: Callable[[Run], Run],
) -> list[Run]:
    """Run the jobs in turn on one pool, and save each that comes with a folder."""
    earlier = [
        folders.earlier_record(folder, job.record) if folder else None for job, folder in jobs
    ]
    started = time.monotonic()
    runs = []
    with placement.pool(max(job.settings.threads for job, _ in jobs)) as (pool, hardware):
        for (job, folder), record in zip(jobs, earlier, strict=True):
            sizes = record.group_sizes if record and record.device == hardware.device else {}
            run = illustrate(_run(job, folder, pool, hardware, dict(sizes), progress, started))
            runs.append(folders.save(run, folder) if folder else run)
            started = time.monotonic()
    return runs


def _run(
    job: Job,
    folder: Path | None,
    pool: Pool,
    hardware: Hardware,
    group_sizes: dict[str, int],
    progress: Progress | None,
    started: float,
) -> Run:
    def record() -> JobRecord:
        return job.record.model_copy(update={"device": hardware.device, "group_sizes": group_sizes})

    def note_group_sizes() -> None:
        # A finished run keeps its own record until the new result replaces it.
        if folder and not (folder / "summary.json").exists():
            folders.write_record(folder, record())

    note_group_sizes()
    settings, store = job.settings, Store(folder / "units") if folder else None
    runner = Runner(
        pool,
        hardware,
        settings.threads,
        settings.group_size,
        group_sizes,
        note_group_sizes,
        store,
        progress,
    )
    run = job.run(runner)
    idle = Notice(code="gpu-unused", message="PyTorch could not use a worker's GPU, so its CPU ran")
    totals: dict[str, Any] = {
        "seconds": round(time.monotonic() - started, 2),
        "units": UnitCount(computed=runner.computed, reused=runner.reused),
        "warnings": run.summary.warnings + [idle] * pool.idle_gpus,
    }
    return dataclasses.replace(run, summary=run.summary.model_copy(update=totals), record=record())
