"""A run, in memory and as a folder."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pydantic
import safetensors.numpy

from raydal.errors import InputError
from raydal.runs.align import AlignSummary
from raydal.runs.benchmark import BenchmarkSummary
from raydal.runs.files import is_scratch, locked, write_together, write_whole
from raydal.runs.invariant import InvariantSummary
from raydal.runs.predictor import PredictorRecord
from raydal.runs.summaries import (
    FORMAT_VERSION,
    AdaptSummary,
    AssessSummary,
    CertifySummary,
    JobRecord,
)
from raydal.runs.sweep import TuneSummary

AnySummary = (
    CertifySummary
    | AdaptSummary
    | AssessSummary
    | InvariantSummary
    | TuneSummary
    | BenchmarkSummary
    | AlignSummary
)

T = TypeVar("T")
M = TypeVar("M", bound=pydantic.BaseModel)

REPORT = "report.html"

_SUMMARIES: dict[str, type[AnySummary]] = {
    "certify": CertifySummary,
    "adapt": AdaptSummary,
    "assess": AssessSummary,
    "invariant": InvariantSummary,
    "tune": TuneSummary,
    "benchmark": BenchmarkSummary,
    "align": AlignSummary,
}
_TABLES = (
    *("trials", "axes", "margins", "examples"),
    *("predictions", "calibration", "disagreement"),
    *("curves", "umap", "columns"),
    *("results", "sample", "shift"),
)
_WEIGHTS = ("rival", "models", "relevance", "map")
_PICTURES = ("rival", "umap", "relevance", "responses")


@dataclass(frozen=True, eq=False)
class Run:
    summary: AnySummary
    record: JobRecord
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    weights: Mapping[str, dict[str, np.ndarray]] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    predictor: PredictorRecord | None = None
    report: bytes | None = None
    """The page. A run that is loaded leaves it on the disk."""
    folder: Path | None = None


def _read_json(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, or was not written by raydal: copy the run again, or repeat its "
            "command"
        ) from None
    if newer:
        raise InputError(f"{path} was written by a newer raydal: upgrade to open it")
    return dict(content)


def _validated(kind: type[M], path: Path) -> M:
    try:
        return kind.model_validate(_read_json(path))
    except pydantic.ValidationError:
        raise InputError(
            f"{path} is damaged, or was not written by raydal: copy the run again, or repeat its "
            "command"
        ) from None


def _earlier_record(folder: Path, record: JobRecord) -> JobRecord | None:
    """What `folder` knows of this job. A folder that holds anything else is refused."""
    try:
        if (folder / "job.json").is_file():
            earlier = _validated(JobRecord, folder / "job.json")
            if earlier.hash != record.hash:
                raise InputError(f"{folder} holds a different job: choose another folder")
        elif folder.exists() and (
            not folder.is_dir() or not all(map(is_scratch, folder.iterdir()))
        ):
            raise InputError(f"{folder} is neither a run nor an empty folder: choose another")
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a writable folder")
    return earlier if (folder / "job.json").is_file() else None


def _json(record: pydantic.BaseModel) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def write_record(folder: Path, record: JobRecord) -> None:
    write_whole(folder / "job.json", _json(record))


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink)
    return bytes(sink.getvalue())


def _table(content: bytes) -> pa.Table:
    """In this thread. One of Arrow's that let go of the bytes at Python's exit would abort it."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    return file.read(use_threads=False)


@contextlib.contextmanager
def claim(folder: Path, record: JobRecord) -> Iterator[JobRecord | None]:
    """Lock the folder for this job, and give what it knows of the job already."""
    _earlier_record(folder, record)
    with locked(folder):
        # Another job may have come and gone since the first look.
        yield _earlier_record(folder, record)


def _files(run: Run) -> tuple[JobRecord, dict[str, bytes]]:
    """The files of the result but its summary and page, and the record that lists them."""
    files = {f"{name}.parquet": _parquet(table) for name, table in run.tables.items()}
    files |= {f"{k}.safetensors": safetensors.numpy.save(v) for k, v in run.weights.items()}
    files |= {f"{name}.png": picture for name, picture in run.pictures.items()}
    files |= {"predictor.json": _json(run.predictor)} if run.predictor else {}
    return run.record.model_copy(update={"files": {k: _sha256(v) for k, v in files.items()}}), files


def contents(run: Run) -> dict[str, bytes]:
    """The run's files, by their names. It has no page."""
    record, files = _files(run)
    return {"job.json": _json(record)} | files | {"summary.json": _json(run.summary)}


def save(run: Run, folder: Path) -> Run:
    """Write the run into a claimed folder, and remove only what an earlier result wrote there."""
    record, files = _files(run)
    earlier = _validated(JobRecord, folder / "job.json") if (folder / "job.json").exists() else None
    stale = dict.fromkeys(_written(earlier, folder, {*_file_names()} - {*files}) if earlier else [])
    last = {REPORT: run.report, "summary.json": _json(run.summary)}
    written = {"job.json": _json(record)} | stale | files | last
    write_together({folder / name: content for name, content in written.items()})
    return replace(run, record=record, folder=folder)


def stored_table(folder: Path, name: str, record: JobRecord) -> pa.Table | None:
    """One table of this job's run in the `folder`, if it is there as it was written."""
    earlier = _earlier_record(folder, record)
    if not (earlier and f"{name}.parquet" in _written(earlier, folder, [f"{name}.parquet"])):
        return None
    return _table((folder / f"{name}.parquet").read_bytes())


def replace_table(folder: Path, name: str, table: pa.Table) -> None:
    """Change one table of the run in a claimed folder."""
    record, content = _validated(JobRecord, folder / "job.json"), _parquet(table)
    files = (record.files or {}) | {f"{name}.parquet": _sha256(content)}
    changed = {
        f"{name}.parquet": content,
        "job.json": _json(record.model_copy(update={"files": files})),
    }
    changed["summary.json"] = (folder / "summary.json").read_bytes()
    write_together({folder / file: each for file, each in changed.items()})


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _written(record: JobRecord, folder: Path, names: Iterable[str]) -> list[str]:
    """Those of the files that the record lists, and that are still as they were written."""
    present = (name for name in names if (folder / name).is_file())
    listed = record.files or {}
    return [n for n in present if n in listed and listed[n] == _sha256((folder / n).read_bytes())]


def is_part_of_a_run(path: Path) -> bool:
    """Whether it has the name of a run's file, and stands in a run's folder."""
    return path.name.lower() in _file_names() and path.with_name("job.json").exists()


def unfinish(folder: Path) -> None:
    """Remove the summary and the report, which marks the run as unfinished."""
    write_together({folder / REPORT: None, folder / "summary.json": None})


def _file_names() -> list[str]:
    kinds = {"parquet": _TABLES, "safetensors": _WEIGHTS, "png": _PICTURES, "json": ["predictor"]}
    return [f"{name}.{suffix}" for suffix, names in kinds.items() for name in names]


def load(folder: Path) -> Run:
    if not (folder / "job.json").is_file():
        raise InputError(f"{folder} is not a run: it has no job.json")
    record = _validated(JobRecord, folder / "job.json")
    if record.job not in _SUMMARIES:
        raise InputError(
            f'{folder} holds a job that this raydal does not know, "{record.job}": upgrade it'
        )
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder} holds an unfinished run: repeat its command to finish it")
    summary = _validated(_SUMMARIES[record.job], folder / "summary.json")
    # Format 1 does not list its files.
    names = [name for name in _file_names() if record.files is None or name in record.files]
    files = {name: folder / name for name in names if (folder / name).is_file()}
    for name in summary._files():
        if name not in files:
            raise InputError(f"{folder / name} is missing")

    def read(suffix: str, parse: Callable[[bytes], T]) -> dict[str, T]:
        contents = {}
        for path in (path for path in files.values() if path.suffix == suffix):
            try:
                content = path.read_bytes()
                if record.files and record.files[path.name] != _sha256(content):
                    raise OSError
                contents[path.stem] = parse(content)
            except (OSError, pa.ArrowException, safetensors.SafetensorError):
                advice = "copy it again, or repeat the run's command"
                raise InputError(f"{path} is cut off, damaged or changed: {advice}") from None
        return contents

    tables = read(".parquet", _table)
    weights = read(".safetensors", safetensors.numpy.load)
    saved = files.get("predictor.json")
    predictor = _validated(PredictorRecord, saved) if saved and read(".json", bytes) else None
    return Run(summary, record, tables, weights, read(".png", bytes), predictor, folder=folder)
