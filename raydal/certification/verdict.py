"""Decide a certificate's verdict from its figures, and word the cause and the next step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from raydal.certification.certificate import (
    NO_SYMMETRY_BELOW,
    PASSES_AT_ERROR,
    TrialError,
    operator_bound,
)
from raydal.certification.pairing import Movement
from raydal.certification.rival import Evidence
from raydal.certification.summary import Verdict
from raydal.errors import listed

Cause = Literal[
    "few-rows",
    "near-symmetry",
    "discrete-columns",
    "dependent-rows",
    "mapper-failed",
    "mapper-missed",
    "whiten-once",
]

_LEAST_GROWTH, _AMPLE = 1.5, 4
"""A failed run is advised to bring at least 1.5 times its rows. If a quarter of its rows should
have been enough, the rows are not the cause, and no number is advised."""


@dataclass(frozen=True)
class Findings:
    """The results of the trials, and the facts about the data that the verdict depends on."""

    errors: list[TrialError]
    movements: list[Movement]
    """Each trial's result in the projection check. Empty if that check was not run."""
    whiten_each: bool
    lossless: bool
    dim: int
    split_rows: int
    """The number of independent rows in one split."""
    rows: int
    dependent: bool = False
    """Whether the splits depend on each other, which voids every bound."""
    discrete: bool = False
    """Whether most columns have only a few values."""

    @property
    def bound(self) -> float:
        return math.inf if self.dependent else operator_bound(self.errors, self.whiten_each)

    @property
    def passed(self) -> bool:
        return self.bound < NO_SYMMETRY_BELOW and all(m.passes for m in self.movements)


class Forecast(NamedTuple):
    """What trials at other sample sizes say about a certificate that failed."""

    split_rows: float | None
    """The independent rows that a split would need. None if a far map ties at every size."""
    columns: Sequence[str]
    """The columns that the best far map moves most."""


class Decision(NamedTuple):
    """The fields of the summary that state the verdict."""

    verdict: Verdict
    finding: str
    next_step: str = ""
    cause: Cause | None = None
    rows_needed: int | None = None
    symmetric_columns: Sequence[str] = ()

    @property
    def reason(self) -> str:
        return f"{self.finding} {self.next_step}".strip()


def decide(findings: Findings, evidence: Evidence | None, forecast: Forecast | None) -> Decision:
    """Decide the verdict. `evidence` and `forecast` are gathered only after the trials fail."""
    if findings.passed and findings.whiten_each:
        what = "The data have" if findings.lossless else f"The {findings.dim} kept dimensions have"
        return Decision(
            "identifiable",
            f"{what} no symmetry, so at most one linear map (with a shift) can align another "
            "data set with them.",
        )
    if findings.passed:
        return Decision(
            "undecided",
            "With --whiten once, the trials can limit how large a symmetry is, but cannot rule one "
            "out.",
            "Use --whiten each for a verdict.",
            "whiten-once",
        )
    if evidence and evidence.ambiguous:
        columns = forecast.columns if forecast else ()
        return Decision(
            "ambiguous",
            f"The data look the same after a large linear change{_mostly(columns)}, so unlabelled "
            "rows cannot choose between two alignments.",
            "Label a few target rows to choose between them, or use what you know about the "
            "features.",
            symmetric_columns=columns,
        )
    return _undecided(findings, forecast)


def _mostly(columns: Sequence[str]) -> str:
    return f", mostly of the columns {listed(columns)}" if columns else ""


def _undecided(findings: Findings, forecast: Forecast | None) -> Decision:
    """Name the first cause that explains why there is neither a certificate nor a rival map."""
    undecided = partial(Decision, "undecided")
    if findings.dependent:
        return undecided(
            "The rows are related to each other, and too few are independent.",
            "Use a longer series or more subjects, or name several series with --group. If the "
            "rows are only sorted, pass --set check_order=false.",
            "dependent-rows",
        )
    moves = findings.movements or [Movement(0, 0)] * len(findings.errors)
    trials = list(zip(findings.errors, moves, strict=True))
    needed = _rows_needed(findings, forecast)
    if findings.discrete:
        return undecided(
            "Most columns are categories or have only a few values.",
            "Such columns are hardly ever mixed by a linear map, so you probably need no "
            "certificate: raydal adapt matches them by name. To certify the other columns, --drop "
            "these.",
            "discrete-columns",
            rows_needed=needed,
        )
    if failed := sum(math.inf in (error.operator, moved.rms) for error, moved in trials):
        return undecided(
            f"The mapper failed in {failed} of {len(trials)} trials: it returned no finite map, or "
            f"a split varies in fewer than {findings.dim} dimensions.",
            "Check the mapper, add rows, or lower --dim.",
            "mapper-failed",
        )
    if needed or findings.split_rows < 2 * findings.dim**2:
        return undecided(
            f"Too few rows: {findings.rows:,} cannot pin down a map in {findings.dim} dimensions.",
            f"About {needed:,} rows in total should be enough."
            if needed
            else "Add rows, or lower --dim.",
            "few-rows",
            rows_needed=needed,
        )
    if forecast and forecast.split_rows is None:
        return undecided(
            "The data look nearly the same after a large linear change"
            f"{_mostly(forecast.columns)}.",
            "Even ten times as many rows might not settle it. If the label bound is small, the "
            "change is harmless. Otherwise leave those directions out with --drop or a lower "
            "--dim.",
            "near-symmetry",
            symmetric_columns=forecast.columns,
        )
    missed = sum(e.operator >= PASSES_AT_ERROR or not m.passes for e, m in trials)
    though = ", though the rows should suffice" if forecast else ""
    return undecided(
        f"The search failed to recover a hidden rotation of the data in {missed} of {len(trials)} "
        f"trials{though}.",
        f"Raise --restarts{'' if forecast else ', add rows,'} or lower --dim.",
        "mapper-missed",
    )


def _rows_needed(findings: Findings, forecast: Forecast | None) -> int | None:
    """The total number of rows to advise, to two digits, or None if more rows would not help."""
    if not (forecast and forecast.split_rows):
        return None
    if (growth := forecast.split_rows / findings.split_rows) < 1 / _AMPLE:
        return None
    return int(float(f"{findings.rows * max(growth, _LEAST_GROWTH):.2g}"))


def not_covered(findings: Findings, augmented: bool) -> list[str]:
    """List what the verdict and the bounds of this run do not cover."""
    excluded = ["non-linear maps", "whether a correct map exists at all"]
    if not findings.lossless:
        excluded.append("the dropped dimensions")
        kind = "non-orthogonal symmetries" if findings.movements else "symmetries"
        excluded.append(f"{kind} that show only with all dimensions")
    if augmented:
        excluded.append("the original data: this certifies the augmented distribution")
    return excluded
