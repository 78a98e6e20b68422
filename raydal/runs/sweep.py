"""The fields of `summary.json` for `tune`."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from raydal.records import Figure, Record
from raydal.runs.summaries import Summary

Fault = Literal["diverged", "collapsed", "unaligned", "failed"]
Status = Literal["done", "stopped", Fault]
Inner = Annotated[str, Field(pattern=r"^\w+(/\w+)?$")]
"""A path that cannot lead out of the sweep's folder."""


class Outcome(NamedTuple):
    """How a trial's run is scored, without target labels."""

    scores: dict[str, float | None]
    """Lower is better."""
    fault: Fault | None = None
    reason: str | None = None
    oracle_accuracy: float | None = None


class Trial(Record):
    number: int
    settings: dict[str, Any]
    """The settings that the sweep varies."""
    status: Status
    """Only a `done` trial can be the best. One that ASHA `stopped` has a score from fewer members,
    which is too low. The rest are faults: no model stayed finite (`diverged`); `adapt` gave no
    floor, a mapper's error is 1 or more, or `invariant` does not clearly beat guessing
    (`collapsed`, `unaligned`); or it raised an error (`failed`)."""
    reason: str | None = None
    """The reason for a fault."""
    score: Figure = None
    """Lower is better. Null, which is the worst, after a fault."""
    scores: dict[str, Figure] = Field(default_factory=dict)
    """Every score that the job has, whichever the sweep goes by and whatever the status."""
    oracle_accuracy: Figure = None
    run: Inner | None = None
    """Its folder, within the sweep's."""


class TuneSummary(Summary):
    job: Literal["tune"] = "tune"
    tuned: str
    """The trials' command."""
    scored_by: str
    best: dict[str, Any] | None
    """The settings of the `done` trial with the lowest score."""
    best_trial: int | None
    best_run: Inner | None
    """That trial's folder. For `certify`, that of a certificate of all rows with its settings."""
    trials: list[Trial]

    def _runs(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*(t.run for t in self.trials), self.best_run])))

    def _files(self) -> list[str]:
        return ["trials.parquet"]
