"""A run, in memory and as a folder."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pydantic
import safetensors.numpy

from raydal.errors import InputError
from raydal.runs import migrate
from raydal.runs.files import (
    check_replaceable,
    file_hash,
    is_replaceable,
    is_scratch,
    locked,
    restrict,
    sha256,
    write_together,
    writing,
)
from raydal.runs.locations import Location
from raydal.runs.predictor import PredictorRecord
from raydal.runs.privacy import Privacy
from raydal.runs.records import FORMAT_VERSION, JobRecord, Summary

T = TypeVar("T")
M = TypeVar("M", bound=pydantic.BaseModel)

REPORT, SUMMARY, RECORD = "report.html", "summary.json", "job.json"

_LABELLING = ("sample", "labels")
_RECORDS = (RECORD, f"trials/*/{RECORD}", f"certificate/{RECORD}", f"runs/*/{RECORD}")
"""A run's own, and those of the runs of a sweep or a benchmark."""


@dataclass(frozen=True, eq=False)
class Run:
    """A finished job. Each entry of the `tables`, `weights` and `pictures` is one file."""

    summary: Summary
    record: JobRecord
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    weights: Mapping[str, dict[str, np.ndarray]] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    predictor: PredictorRecord | None = None
    report: bytes | None = None
    """The page. A run that is loaded leaves it on the disk."""
    folder: Location | None = None
    privacy: Privacy = field(default_factory=Privacy)
    """That of the files which it was made from, or loaded from."""

    def privacy_with(self, inputs: Iterable[Path]) -> Privacy:
        """The privacy of what is made from this run and those further `inputs`."""
        return self.privacy | _privacy(self.folder) | Privacy.of(inputs)


def _privacy(folder: Location | None) -> Privacy:
    return Privacy.of([folder / SUMMARY] if isinstance(folder, Path) else [])


def _validated(kind: type[M], path: Location, migrated: Callable[[Any], Any]) -> M:
    """A JSON file as a record of the present format."""
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return kind.model_validate(migrated(content))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged, or was not written by raydal: copy the run again, or delete that "
            "file and repeat the command"
        ) from None
    raise InputError(f"{path} was written by a newer raydal: upgrade to open it")


def _record(folder: Location) -> JobRecord:
    return _validated(JobRecord, folder / RECORD, migrate.job)


def _record_in(folder: Location) -> JobRecord | None:
    return _record(folder) if (folder / RECORD).is_file() else None


def _earlier_record(folder: Location, record: JobRecord) -> JobRecord | None:
    """What `folder` knows of this job. A folder that holds anything else is refused."""
    try:
        if earlier := _record_in(folder):
            if earlier.hash != record.hash:
                raise InputError(f"{folder} holds a different job: choose another folder")
        elif folder.exists() and (
            not folder.is_dir() or not all(map(is_scratch, folder.iterdir()))
        ):
            raise InputError(f"{folder} is neither a run nor an empty folder: choose another")
        if isinstance(folder, Path):
            _check_writable(folder)
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None
    return earlier


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a writable folder")


def _json(record: pydantic.BaseModel) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def write_record(folder: Location, record: JobRecord) -> None:
    """Write the record of an unfinished run. What is known of the folder's files stays known."""
    earlier = _record_in(folder)
    _replace(folder, record.model_copy(update={"files": earlier.files if earlier else {}}), {})


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink)
    return bytes(sink.getvalue())


def _table(content: bytes) -> pa.Table:
    """Read Parquet in this thread. One of Arrow's that outlived Python would abort the process."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    return file.read(use_threads=False)


@contextlib.contextmanager
def claim(folder: Location, record: JobRecord, privacy: Privacy) -> Iterator[JobRecord | None]:
    """Lock the folder for this job, and give what it knows of the job already.

    The folder becomes as private as the job's inputs. A changed file is refused now, and not
    only when the job has finished.
    """
    _earlier_record(folder, record)
    with locked(folder):
        # Another job may have come and gone since the first look.
        earlier = _earlier_record(folder, record)
        own = [folder, *filter(is_scratch, folder.iterdir())]
        for inner in (path.parent for pattern in _RECORDS for path in folder.glob(pattern)):
            known = _record(inner)
            names = [name for name in known.files | known.written if known.hashes_of(name)]
            for name in names:
                check_replaceable(inner / name, known.hashes_of(name))
            own += [inner / name for name in (RECORD, *names) if (inner / name).exists()]
        restrict(own, privacy)
        yield earlier


def _files(run: Run) -> tuple[JobRecord, dict[str, bytes]]:
    """The files of the result but its summary and page, and the record that lists them."""
    files = {f"{name}.parquet": _parquet(table) for name, table in run.tables.items()}
    files |= {f"{k}.safetensors": safetensors.numpy.save(v) for k, v in run.weights.items()}
    files |= {f"{name}.png": picture for name, picture in run.pictures.items()}
    files |= {"predictor.json": _json(run.predictor)} if run.predictor else {}
    return run.record.model_copy(update={"files": {k: sha256(v) for k, v in files.items()}}), files


def contents(run: Run) -> dict[str, bytes]:
    """The run's files, by their names. It has no page."""
    record, files = _files(run)
    return {RECORD: _json(record)} | files | {SUMMARY: _json(run.summary)}


def save(run: Run, folder: Location) -> Run:
    """Write the run into a claimed folder, and remove only what an earlier result wrote there."""
    record = save_contents(contents(run), folder, run.report)
    return replace(run, record=record, folder=folder)


def save_contents(
    files: Mapping[str, bytes], folder: Location, report: bytes | None = None
) -> JobRecord:
    """`save`, for a run's `contents`."""
    record, earlier = JobRecord.model_validate_json(files[RECORD]), _record_in(folder)
    if earlier:
        tables = {
            name: _table(files[f"{name}.parquet"])
            for name in _LABELLING
            if f"{name}.parquet" in files
        }
        check_keeps_labels(folder, labelling_tables(folder, earlier), tables)
    listed = earlier.files | earlier.written if earlier else {}
    stale = (name for name in listed if earlier and _is_ours(folder / name, earlier))
    changes = dict.fromkeys(stale) | {REPORT: report} | {**files}
    del changes[RECORD]
    return _replace(folder, record, changes)


def _replace(folder: Location, record: JobRecord, changes: Mapping[str, bytes | None]) -> JobRecord:
    """Write the `record` and change these files, unless that would lose someone's work."""
    earlier = _record_in(folder)
    written, unhashed = (dict(earlier.written), earlier.unhashed) if earlier else ({}, [])
    for name, content in changes.items():
        path, known = folder / name, earlier.hashes_of(name) if earlier else []
        if name in unhashed:
            _set_aside(path)
        check_replaceable(path, known)
        written[name] = [each for each in (content and sha256(content), file_hash(path)) if each]
    record = record.model_copy(
        update={"written": written, "unhashed": [name for name in unhashed if name not in changes]}
    )
    files = {folder / name: content for name, content in {RECORD: _json(record), **changes}.items()}
    write_together(files, marker=folder / SUMMARY)
    return record


def _set_aside(path: Location) -> None:
    """Keep a file whose hash is not known under another name, since it may have been changed."""
    if path.exists():
        names = (f"{path.stem}.earlier-{number}{path.suffix}" for number in itertools.count(1))
        free: Any = next(path.parent / name for name in names if not (path.parent / name).exists())
        with writing(path):
            path.rename(free)


def _is_ours(path: Location, record: JobRecord) -> bool:
    known = record.hashes_of(path.name)
    return bool(known) and path.is_file() and is_replaceable(path, known)


def labelling_tables(folder: Location, record: JobRecord) -> dict[str, pa.Table]:
    """The rows drawn and the labels given so far, from this job's run in the `folder`."""
    earlier = _earlier_record(folder, record)
    paths = (folder / f"{name}.parquet" for name in _LABELLING)
    return {p.stem: _table(p.read_bytes()) for p in paths if earlier and _is_ours(p, earlier)}


def check_keeps_labels(
    folder: Location, earlier: Mapping[str, pa.Table], later: Mapping[str, pa.Table]
) -> None:
    """Refuse the `later` tables of a run if they lack target labels that the `earlier` had."""

    def labelled_rows(tables: Mapping[str, pa.Table]) -> set[int]:
        rows = set(tables["labels"]["row"].to_pylist()) if "labels" in tables else set()
        if order := tables.get("sample"):
            rows.update(order["row"].filter(order["labelled"]).to_pylist())
        return rows

    if lost := labelled_rows(earlier) - labelled_rows(later):
        raise InputError(
            f"{folder} has learnt from {len(lost):,} target labels that this result lacks: give "
            "them again with --target-labels, or choose another folder"
        )


def is_part_of_a_run(path: Location) -> bool:
    """Whether the run in a path's folder has a file of that name, or may come to have one."""
    try:
        record = _record_in(path.parent)
    except InputError:
        return False  # Other programs call their files job.json too.
    later = [f"{name}.parquet" for name in _LABELLING]
    return record is not None and path.name.lower() in [*record.files, *later]


def replace_table(folder: Location, name: str, table: pa.Table) -> None:
    """Change one table of the run in a locked folder."""
    record, content = _record(folder), _parquet(table)
    files = record.files | {f"{name}.parquet": sha256(content)}
    _replace(folder, record.model_copy(update={"files": files}), {f"{name}.parquet": content})


def replace_report(folder: Location, page: bytes) -> None:
    with locked(folder):
        _replace(folder, _record(folder), {REPORT: page})


def unfinish(folder: Location) -> None:
    """Remove the summary and the report, which marks the run as unfinished."""
    if (folder / SUMMARY).exists():
        _replace(folder, _record(folder), {REPORT: None, SUMMARY: None})


def load(folder: Location, summary_types: Mapping[str, type[Summary]] | None = None) -> Run:
    """Open a finished run of any format, and check that its files are as they were written.

    `summary_types` has the class of each job's summary. Without it, only the fields that all jobs
    share are read.
    """
    if not (record := _record_in(folder)):
        raise InputError(f"{folder} is not a run: it has no job.json")
    if not (kind := summary_types.get(record.job) if summary_types else Summary):
        raise InputError(
            f'{folder} holds a job that this raydal does not know, "{record.job}": upgrade it'
        )
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} holds an unfinished run: repeat its command to finish it")
    summary = _validated(kind, folder / SUMMARY, migrate.summary)
    paths = [folder / name for name in record.files if (folder / name).is_file()]
    for name in summary.required_files() if summary_types else record.files:
        if folder / name not in paths:
            raise InputError(f"{folder / name} is missing")

    def read(suffix: str, parse: Callable[[bytes], T]) -> dict[str, T]:
        contents = {}
        for path in (path for path in paths if path.suffix == suffix):
            try:
                content = path.read_bytes()
                if record.files[path.name] not in (None, sha256(content)):
                    raise OSError
                contents[path.stem] = parse(content)
            except (OSError, pa.ArrowException, safetensors.SafetensorError):
                advice = "copy it again, or delete it and repeat the run's command"
                raise InputError(f"{path} is cut off, damaged or changed: {advice}") from None
        return contents

    weights, predictor = read(".safetensors", safetensors.numpy.load), None
    if stored := read(".json", bytes).get("predictor"):
        predictor = _validated(PredictorRecord, folder / "predictor.json", migrate.predictor)
        weights = {name: migrate.arrays(each, json.loads(stored)) for name, each in weights.items()}
    return Run(
        summary=summary,
        record=record,
        tables=read(".parquet", _table),
        weights=weights,
        pictures=read(".png", bytes),
        predictor=predictor,
        folder=folder,
        privacy=_privacy(folder),
    )
