"""What all jobs share: their identity, and how a checked job becomes a saved run."""

import contextlib
import dataclasses
import hashlib
import json
import platform
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from raydal.cluster.execution import Hardware, Pool
from raydal.cluster.placement import Placement
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.machine import library_versions
from raydal.metrics import MetricSettings
from raydal.progress import ProgressCallback
from raydal.runs import folder as folders
from raydal.runs.files import FileStore
from raydal.runs.folder import Run
from raydal.runs.locations import Location, portable
from raydal.runs.privacy import Privacy
from raydal.runs.records import DataRecord, GroupSizes, JobRecord, UnitCount
from raydal.runs.store import Store
from raydal.settings import JobSettings

_NOT_IDENTITY = {"threads", "group_size", "checkpoint_seconds", "seeds", "fail_below"}
_NOT_IDENTITY |= MetricSettings.model_fields.keys()
_LATER_DEFAULTS = (
    ("check_order", True),
    ("track_record", None),
    ("network.transfer", 1.0),
    ("backbone", {"frozen": -1, "side": None, "lr_factor": 0.1}),
)
"""Settings that format 2 lacked, in all jobs but `certify`. At these values they are no part of a
job's hash, so that an older run is still recognised, and keeps its target labels."""


class Job(Protocol):
    """A job whose input has been checked, so that Ray need not start for bad input."""

    record: JobRecord

    @property
    def settings(self) -> JobSettings: ...

    def run(self, runner: Runner) -> Run: ...


def _without_later_defaults(values: dict[str, object], prefix: str = "") -> dict[str, object]:
    return {
        key: _without_later_defaults(each, f"{prefix}{key}.") if isinstance(each, dict) else each
        for key, each in values.items()
        if (f"{prefix}{key}", each) not in _LATER_DEFAULTS
    }


def describe(
    command: str, settings: JobSettings, *data: tuple[Rows, bool], **more: object
) -> JobRecord:
    """The record of a job on `data`: pairs of a domain and whether its labels count.

    `more` stands among the settings, and tells jobs apart too.
    """
    records = [
        DataRecord(
            name=domain.name,
            shape=list(domain.x.shape),
            columns=list(domain.columns) if domain.columns else None,
            sha256=domain.digest(labels=labels),
        )
        for domain, labels in data
    ]
    chosen = settings.model_dump(exclude=_NOT_IDENTITY) | more
    if command != "certify":
        chosen = _without_later_defaults(chosen)
    identity = [command, chosen, [r.sha256 for r in records]]
    shown = settings.model_dump() | more
    if shown.get("features", "pixels") != "pixels":
        shown["features"] = portable(str(shown["features"]))
    if shown.get("track_record"):
        shown["track_record"] = portable(str(shown["track_record"]))
    return JobRecord(
        job=command,
        hash=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12],
        settings=shown,
        data=records,
        versions={"python": platform.python_version(), **library_versions()},
    )


def run_jobs(
    jobs: Sequence[tuple[Job, Location | None]],
    placement: Placement,
    progress: ProgressCallback | None,
    illustrate: Callable[[Run], Run],
    privacy: Privacy,
) -> list[Run]:
    """Run the jobs in turn on one pool, and save each that comes with a folder."""
    started, runs = time.monotonic(), []
    with contextlib.ExitStack() as stack:
        earlier = [
            stack.enter_context(folders.claim(folder, job.record, privacy)) if folder else None
            for job, folder in jobs
        ]
        workers = stack.enter_context(
            placement.workers_for(max(job.settings.threads for job, _ in jobs), lazily=True)
        )
        pool = stack.enter_context(contextlib.closing(workers.pool()))
        for (job, folder), record in zip(jobs, earlier, strict=True):
            resumption = (
                _resumption(job, folder, record, workers.hardware.device)
                if folder
                else Resumption()
            )
            run = run_job(job, pool, workers.hardware, resumption, progress, started)
            run = dataclasses.replace(run, record=workers.with_losses(run.record), privacy=privacy)
            runs.append(folders.save(illustrate(run), folder) if folder else run)
            started = time.monotonic()
    return runs


@dataclasses.dataclass(frozen=True)
class Resumption:
    """What a job needs to resume: its stored units, and the sizes of its groups."""

    files: FileStore | None = None
    group_sizes: GroupSizes = dataclasses.field(default_factory=dict)
    on_group_sizes: Callable[[GroupSizes], None] = lambda sizes: None


def _resumption(job: Job, folder: Location, earlier: JobRecord | None, device: str) -> Resumption:
    def note(sizes: GroupSizes) -> None:
        # A finished run keeps its own record until the new result replaces it.
        record = earlier if earlier and (folder / "summary.json").exists() else job.record
        changes = {"device": device, "group_sizes": sizes}
        if record is job.record or record.device == device:
            folders.write_record(folder, record.model_copy(update=changes))

    sizes = earlier.group_sizes if earlier and earlier.device == device else {}
    note(sizes)
    return Resumption(FileStore(folder / "units"), sizes, note)


def run_job(
    job: Job,
    pool: Pool,
    hardware: Hardware,
    resumption: Resumption,
    progress: ProgressCallback | None,
    started: float,
) -> Run:
    """Run one job on a pool. Its summary gets the time since it `started`, and the units' count."""
    settings = job.settings
    runner = Runner(
        pool=pool,
        hardware=hardware,
        threads=settings.threads,
        group_size=settings.group_size,
        group_sizes=dict(resumption.group_sizes),
        on_group_sizes=resumption.on_group_sizes,
        precision=settings.precision,
        checkpoint_seconds=settings.checkpoint_seconds,
        store=Store(resumption.files) if resumption.files else None,
        progress=progress,
        log=resumption.files,
        started=started,
    )
    run = job.run(runner)
    totals = {
        "seconds": round(time.monotonic() - started, 2),
        "units": UnitCount(computed=runner.computed.total(), reused=runner.reused),
        "warnings": run.summary.warnings + runner.notices(),
    }
    record = job.record.model_copy(update=runner.work())
    return dataclasses.replace(run, summary=run.summary.model_copy(update=totals), record=record)
