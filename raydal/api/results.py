"""What the jobs return: the fields of `summary.json` as attributes, and the run's tables."""

import html
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import ArrayLike, NDArray

from raydal.adaptation.summary import AdaptSummary
from raydal.alignment.summary import AlignSummary
from raydal.api.options import AnyPath
from raydal.assessment.summary import AssessSummary
from raydal.certification.summary import CertifySummary
from raydal.data.roles import Request
from raydal.errors import InputError, MissingPackageError
from raydal.invariance.summary import Distances, InvariantSummary
from raydal.machine import data_folder
from raydal.packages import REPORTS, explaining, require
from raydal.records import Label, Notice
from raydal.reports import comparison, new_rows
from raydal.reports.wording import Answer, Names, report_of
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.runs.locations import Location, Named, to_read, to_write
from raydal.runs.records import Summary
from raydal.sweeps.summary import DEFAULT, BenchmarkSummary, TuneSummary


class _Result(Summary):
    """A summary with the run that it is of."""

    _run: Run = pydantic.PrivateAttr()

    @classmethod
    def _of(cls, run: Run) -> Self:
        result = cls(**dict(run.summary))
        result._run = run
        return result

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self.model_dump(mode="json")

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, as it was resolved."""
        return self._run.record.settings

    @property
    def folder(self) -> Location | None:
        """Where the run was last saved or loaded."""
        return self._run.folder

    def save(self, folder: AnyPath) -> None:
        """Write the run to a new or empty folder, or to one that holds the same job."""
        require("save", *REPORTS)
        with folders.claim(path := to_write(folder), self._run.record, self._run.privacy):
            self._save(path)

    def _save(self, folder: Location) -> None:
        from raydal.reports.page import illustrated

        self._run = folders.save(illustrated(self._run), folder)

    def __str__(self) -> str:
        try:
            return self._answer().as_text()
        except MissingPackageError as error:
            # A service that logs its model must not fail for that.
            return f"{self!r}\n{error}"

    def _repr_html_(self) -> str:
        try:
            return self._answer().as_html(self.warnings)
        except MissingPackageError:
            return f"<pre>{html.escape(str(self))}</pre>"

    def _answer(self) -> Answer:
        require("Showing the run's answer", *REPORTS)
        return report_of(self).answer(self, Names(str(self.folder or "RUN"))).in_python()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Result) and self.summary == other.summary


@dataclass(frozen=True)
class RivalMap:
    """x ↦ offset + (x − mean) · read · write, on flattened rows. It keeps `dim` dimensions."""

    mean: NDArray[np.float64]
    read: NDArray[np.float64]
    write: NDArray[np.float64]
    offset: NDArray[np.float64]

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The linear part S, which takes a centred column vector x to S x."""
        return (self.read @ self.write).T

    def __call__(self, x: ArrayLike) -> NDArray[np.float64]:
        """The mapped rows, in their own shape. Images have their channels first."""
        rows = np.asarray(x, float)
        if rows.ndim < 2 or np.prod(rows.shape[1:]) != len(self.mean):
            raise InputError(f"the map takes rows of {len(self.mean)} values, not {rows.shape}")
        flat = rows.reshape(len(rows), len(self.mean))
        return (self.offset + (flat - self.mean) @ self.read @ self.write).reshape(rows.shape)


class Certificate(CertifySummary, _Result):
    """The result of `certify`."""

    @property
    def trials(self) -> pa.Table:
        """A row for each trial."""
        return self._run.tables["trials"]

    @property
    def axes(self) -> pa.Table | None:
        """Proposition 3.2's figures, a row for each principal axis."""
        return self._run.tables.get("axes")

    @property
    def rival(self) -> RivalMap | None:
        """The far map behind an `ambiguous` verdict."""
        weights = self._run.weights.get("rival")
        return RivalMap(**weights) if weights else None


class _Labelling(_Result):
    @property
    def predictions(self) -> pa.Table:
        """A row for each target row: id, label, confidence and the class probabilities.

        With `coverage` they gain `set`. For numbers they are id, prediction, low and high.
        """
        return self._run.tables["predictions"]

    def __repr_args__(self) -> list[tuple[str, object]]:
        """The main fields only: dozens of models would fill a notebook's screen."""
        figures = ("accuracy_estimate", "estimate_range", "basis", "trust", "oracle_accuracy")
        if not getattr(self, "classes", None):
            figures = ("metric", "metric_estimate", "metric_range", "basis", "trust")
        shown = ("predictor", *figures, "warnings")
        interval = ["accuracy_interval"] if getattr(self, "accuracy_interval", None) else []
        return [(name, getattr(self, name)) for name in (*interval, *shown)]


class Adaptation(AdaptSummary, _Labelling):
    """The result of `adapt`."""

    @property
    def moved_columns(self) -> pa.Table | None:
        """`shift.parquet`, for two tables with the same columns."""
        return self._run.tables.get("shift")

    @property
    def columns_by_domain(self) -> pa.Table | None:
        """`domain_shift.parquet`, if domains were held out."""
        return self._run.tables.get("domain_shift")


class Assessment(AssessSummary, _Labelling):
    """The result of `assess`."""


class Invariance(InvariantSummary, _Result):
    """The result of `invariant`."""

    @property
    def predictions(self) -> pa.Table:
        """A row for each row of each domain, with its role in training."""
        return self._run.tables["predictions"]

    @property
    def curves(self) -> pa.Table:
        """Each model's losses over its training."""
        return self._run.tables["curves"]

    @property
    def umap(self) -> pa.Table | None:
        """Where some held-out rows lie in a map of the features, before training and after."""
        return self._run.tables.get("umap")

    def __repr_args__(self) -> list[tuple[str, object]]:
        shown = ("predictor", "accuracy", *Distances.model_fields, "warnings")
        return [(name, getattr(self, name)) for name in shown]


class Alignment(AlignSummary, _Result):
    """The result of `align`. Call it on rows of the first space, to have them in the second."""

    def __call__(self, rows: object) -> NDArray[np.float32]:
        """`rows` may take any form that `align` takes, or be one vector."""
        from raydal.alignment.mapping import MapJob

        if isinstance(rows, np.ndarray) and rows.ndim == 1:
            return np.asarray(self(rows[None])[0])
        mapping = MapJob(self._run)
        with explaining("mapping rows"):
            mapped = np.concatenate([*mapping.batches(rows, Request(), data_folder(None))])
        for notice in mapping.notices():
            warnings.warn(notice.message, stacklevel=2)
        return mapped


class _ManyRuns(_Result):
    """A result whose runs stay on disk, in a temporary folder without `out`."""

    _scratch: object = pydantic.PrivateAttr(None)

    @classmethod
    def _in(cls, run: Run, scratch: object) -> Self:
        """The result of a run whose folder lasts as long as the `scratch` object, if it has one."""
        result = cls._of(run)
        result._scratch = scratch
        return result

    def inner_runs(self) -> list[str]:
        """The folders of the runs, within this result's."""
        raise NotImplementedError

    def _inner(self, name: str) -> Location:
        assert self.folder
        return self.folder / name

    def _save(self, folder: Location) -> None:
        from raydal.reports.page import illustrated

        folders.write_record(folder, self._run.record)
        for name in self.inner_runs():
            run = folders.load(self._inner(name), _RESULTS)
            drawn = (self._inner(name) / folders.REPORT).exists()
            folders.save(illustrated(run) if drawn else run, folder / name)
        super()._save(folder)


class Tuning(TuneSummary, _ManyRuns):
    """The result of `tune`."""

    @property
    def table(self) -> pa.Table:
        """A row for each trial."""
        return self._run.tables["trials"]

    def run(self, trial: int | None = None) -> "AnyResult":
        """The run of the trial with this number, or else the `best_run`."""
        runs = {each.number: each.run for each in self.trials}
        if not (name := self.best_run if trial is None else runs.get(trial)):
            raise InputError(f"the sweep has no {'best run' if trial is None else 'such run'}")
        return load(self._inner(name))

    def __repr_args__(self) -> list[tuple[str, object]]:
        return [(name, getattr(self, name)) for name in ("best", "best_trial", "warnings")]


class Benchmark(BenchmarkSummary, _ManyRuns):
    """The result of `benchmark`."""

    @property
    def table(self) -> pa.Table:
        """The `results`, a row for each."""
        return self._run.tables["results"]

    def run(
        self, name: str, family: str = DEFAULT, repeat: int = 0, labels: int = 0
    ) -> "AnyResult":
        """The run of that family on the pair of this `name`."""
        runs = {
            (each.name, each.family, each.repeat, each.labels): each.run for each in self.results
        }
        if not (inner := runs.get((name, family, repeat, labels))):
            raise InputError(f'the benchmark has no run {repeat} of {family} on "{name}"')
        return load(self._inner(inner))

    def __repr_args__(self) -> list[tuple[str, object]]:
        return [("runs", len(self.results)), ("warnings", self.warnings)]


AnyResult = Certificate | Adaptation | Assessment | Invariance | Tuning | Benchmark | Alignment
_RESULTS: dict[str, type[AnyResult]] = {
    kind.model_fields["job"].default: kind for kind in get_args(AnyResult)
}
"""The class of each job's result, by the job's name."""


@dataclass(frozen=True)
class Prediction:
    """The result of `predict`."""

    rows: int
    warnings: list[Notice]
    predictions: pa.Table | None
    """The columns of an `Adaptation`'s, and `unfamiliar` for a run of `adapt`. None if they went
    to a file."""
    drifted: bool | None = None
    """Whether the rows differ from the run's target in a way that is likely to move the
    accuracy, or from the first space of `align`. None if that could not be tested."""
    unfamiliar: int | None = None
    """How many of them are unlike any of that target's."""
    mapped: NDArray[np.float32] | None = None
    """The rows in the second space of `align`, unless they went to a file."""
    trust: str | None = None
    """For a run of `adapt`: `doubtful` if the rows drifted; else `measured` if a random sample was
    labelled; and else the run's `trust`."""
    accuracy_interval: tuple[float, float] | None = None
    """The run's interval, if the `trust` is `measured`."""
    drifted_columns: list[str] = field(default_factory=list)
    """The columns of a table that are behind a drift, the most important first."""
    other_domains: list[str] = field(default_factory=list)
    """The rows' domains that were no target of the run. Its estimate does not cover them, so the
    `trust` is at best `unknown`."""
    task: str = "classification"
    """That of the run."""

    def _answer(self) -> Answer:
        figures = self.rows, self.drifted, self.trust, self.accuracy_interval
        return new_rows.predicted(*figures, self.other_domains, self.task)

    def _repr_html_(self) -> str:
        found = self._answer()
        if self.mapped is not None:
            found = new_rows.mapped(self.rows, bool(self.warnings))
        return found.as_html(self.warnings)


@dataclass(frozen=True)
class Sample:
    """The result of `sample`."""

    rows: pa.Table
    """`id`, an empty `label`, and the rows' own columns."""
    round: int
    drawn: int
    """The number of rows of this round and of all before it."""
    interval_width: float | None
    """About the width of `accuracy_interval` once they all have labels. None for numbers."""
    classes: list[Label]
    warnings: list[Notice]

    def _repr_html_(self) -> str:
        step = 'Fill in the column "label" of .rows, and pass it to adapt as target_labels.'
        found = new_rows.drawn(len(self.rows), self.drawn, self.interval_width)._replace(next=step)
        return found.as_html(self.warnings)


@dataclass(frozen=True)
class Comparison:
    """The result of `report` on several runs."""

    table: pa.Table
    """A row for each run, with what differs between their data and settings, and their figures."""

    def _repr_html_(self) -> str:
        return comparison.as_html(self.table)


class Demo(NamedTuple):
    """The result of `demo`."""

    adaptation: Adaptation
    certificate: Certificate
    symmetric: Certificate
    """The certificate of the data with a symmetry."""

    def _repr_html_(self) -> str:
        return "".join(each._repr_html_() for each in self)


def load(folder: Named) -> AnyResult:
    """Open a saved run. Nothing in it is run as code.

    Args:
        folder: The run's folder, or its address in an object store.

    Returns:
        The result that its job returned.

    Examples:
        >>> raydal.load("run").job
        'adapt'
    """
    run = folders.load(to_read(folder), _RESULTS)
    return _RESULTS[run.summary.job]._of(run)


def opened(run: Any) -> AnyResult:
    """A result, or that in a folder. A sweep stands for its best run."""
    result = run if isinstance(run, get_args(AnyResult)) else load(run)
    return result.run() if isinstance(result, Tuning) else result
