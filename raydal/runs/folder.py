"""A run, in memory and as a folder."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet
import pydantic
import safetensors.numpy
from numpy.typing import NDArray

from raydal.errors import InputError, JobError
from raydal.runs.invariant import InvariantSummary
from raydal.runs.predictor import PredictorRecord
from raydal.runs.summaries import (
    FORMAT_VERSION,
    AdaptSummary,
    AssessSummary,
    CertifySummary,
    JobRecord,
)

AnySummary = CertifySummary | AdaptSummary | AssessSummary | InvariantSummary

_SUMMARIES: dict[str, type[AnySummary]] = {
    "certify": CertifySummary,
    "adapt": AdaptSummary,
    "assess": AssessSummary,
    "invariant": InvariantSummary,
}
_TABLES = ("trials", "axes", "predictions", "curves", "umap", "columns")
_WEIGHTS = ("rival", "models", "relevance")
_PICTURES = ("rival", "umap", "relevance", "responses")


@dataclass(frozen=True)
class Run:
    summary: AnySummary
    record: JobRecord
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    weights: Mapping[str, dict[str, NDArray[Any]]] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    predictor: PredictorRecord | None = None
    folder: Path | None = None


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file of which a reader finds all or none, whenever the writer is stopped."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise JobError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    with whole_file(path) as file:
        file.write(content)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by raydal") from None
    if newer:
        raise InputError(f"{path} was written by a newer raydal: upgrade to open it")
    return dict(content)


def _validated(kind: Any, path: Path) -> Any:
    try:
        return kind.model_validate(_read_json(path))
    except pydantic.ValidationError:
        raise InputError(f"{path} is damaged, or was not written by raydal") from None


def earlier_record(folder: Path, record: JobRecord) -> JobRecord | None:
    """What `folder` knows of this job. A folder that holds anything else is refused."""
    try:
        if (folder / "job.json").is_file():
            earlier: JobRecord = _validated(JobRecord, folder / "job.json")
            if earlier.hash != record.hash:
                raise InputError(f"{folder} holds a different job: choose another folder")
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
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


def save(run: Run, folder: Path) -> Run:
    earlier_record(folder, run.record)
    files = {f"{name}.parquet": _parquet(table) for name, table in run.tables.items()}
    files |= {f"{k}.safetensors": safetensors.numpy.save(v) for k, v in run.weights.items()}
    files |= {f"{name}.png": picture for name, picture in run.pictures.items()}
    files |= {"predictor.json": _json(run.predictor)} if run.predictor else {}
    # The summary goes first and returns last, so it never stands beside another result's files.
    (folder / "summary.json").unlink(missing_ok=True)
    write_record(folder, run.record)
    for name in _file_names():
        if name in files:
            write_whole(folder / name, files[name])
        else:
            (folder / name).unlink(missing_ok=True)
    write_whole(folder / "summary.json", _json(run.summary))
    return replace(run, folder=folder)


def _file_names() -> list[str]:
    kinds = {"parquet": _TABLES, "safetensors": _WEIGHTS, "png": _PICTURES, "json": ["predictor"]}
    return [f"{name}.{suffix}" for suffix, names in kinds.items() for name in names]


def load(folder: Path) -> Run:
    if not (folder / "job.json").is_file():
        raise InputError(f"{folder} is not a run: it has no job.json")
    record = _validated(JobRecord, folder / "job.json")
    if record.job not in _SUMMARIES:
        raise InputError(f'{folder} holds a job that this raydal does not know: "{record.job}"')
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder} holds an unfinished run: repeat its command to finish it")
    summary = _validated(_SUMMARIES[record.job], folder / "summary.json")
    files = {name: folder / name for name in _file_names() if (folder / name).is_file()}

    for name in summary._files():
        if name not in files:
            raise InputError(f"{folder / name} is missing")

    def read(suffix: str, parse: Any) -> dict[str, Any]:
        contents = {}
        for path in (path for path in files.values() if path.suffix == suffix):
            try:
                contents[path.stem] = parse(path.read_bytes())
            except (OSError, pa.ArrowException, safetensors.SafetensorError):
                raise InputError(f"{path} is cut off or damaged") from None
        return contents

    tables = read(".parquet", lambda b: pyarrow.parquet.ParquetFile(pa.BufferReader(b)).read())
    weights = read(".safetensors", safetensors.numpy.load)
    saved = files.get("predictor.json")
    predictor = _validated(PredictorRecord, saved) if saved else None
    return Run(summary, record, tables, weights, read(".png", bytes), predictor, folder)
