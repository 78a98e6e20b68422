"""The fields of `summary.json` for `tune` and `benchmark`."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from raydal.evaluate.summary import Trust
from raydal.records import Figure, Record
from raydal.runs.records import Summary
from raydal.shift.rules import ShiftKind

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
    metric: str | None = None


class Trial(Record):
    number: int
    """The trial's number, from 0."""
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
    metric: str | None = None
    """For `adapt`: the metric that the score `held-out` is computed from."""
    oracle_accuracy: Figure = None
    """Its true accuracy on the target, which plays no part in the choice."""
    run: Inner | None = None
    """Its folder, within the sweep's."""


class TuneSummary(Summary):
    job: Literal["tune"] = "tune"
    tuned: str
    """The trials' command."""
    scored_by: str
    """The name of the score by which the best trial was chosen."""
    best: dict[str, Any] | None
    """The settings of the `done` trial with the lowest score."""
    best_trial: int | None
    """The number of that trial."""
    best_run: Inner | None
    """That trial's folder. For `certify`, that of a certificate of all rows with its settings."""
    trials: list[Trial]
    """One record for each combination of settings that was tried."""

    def inner_runs(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*(t.run for t in self.trials), self.best_run])))

    def required_files(self) -> list[str]:
        return ["trials.parquet"]


DEFAULT = "default"
"""The name of the families that `adapt` chooses by itself."""


class FamilyScores(Record):
    """One family's model in a run: the scores that need no labels, and its true accuracy."""

    family: str
    """The family's name."""
    womp: Figure = None
    """The first paper's bound on the error."""
    entropy: Figure = None
    """The mean entropy of the probabilities on the target, in nats."""
    infomax: Figure = None
    """The entropy of the mean probabilities, less the mean entropy."""
    agreement: Figure = None
    """With the vote of the run's members."""
    oracle_accuracy: Figure = None
    """The true accuracy on the target."""


class Result(Record):
    """One family's run on one pair."""

    name: str
    """The name of the pair. That of two domains of a data set is `set:source->target`."""
    data_set: str
    """The data set that the pair is from. In the totals, each set counts once."""
    source: str
    """The source, as the list gives it."""
    target: str
    """The target, as the list gives it."""
    family: str
    """The family that was run, or `default`."""
    repeat: int
    """The number of the repeat, from 0. It is added to the seed."""
    labels: int = 0
    """How many of the target's labels the run may learn from. It is scored on the other rows."""
    oracle_accuracy: Figure = None
    """The true accuracy on the target."""
    oracle_baseline_accuracy: Figure = None
    """The accuracy of the plain vote, or with a pretrained encoder that of logistic regression on
    its frozen features. Where neither suits, it is that of the run's own baseline."""
    accuracy_floor: Figure = None
    """The run's floor on the accuracy."""
    accuracy_estimate: Figure = None
    """The run's estimate of the accuracy."""
    estimate_range: tuple[float, float] | None = None
    """That estimate's range."""
    accuracy_interval: tuple[float, float] | None = None
    """With target labels: the 95% interval of the accuracy."""
    task: Literal["classification", "regression"] = "classification"
    oracle_error: Figure = None
    """For numbers: the mean absolute error."""
    oracle_baseline_errors: tuple[float, float] | None = None
    """That of unadapted boosted trees, trained with squared loss and with absolute loss."""
    error_estimate: Figure = None
    """The run's estimate of the mean absolute error."""
    error_range: tuple[float, float] | None = None
    """That estimate's range."""
    oracle_coverage: Figure = None
    """The share of the labels that the rows' intervals or sets hold, if they have any."""
    mean_size: Figure = None
    """Their mean width, or number of classes."""
    families: list[FamilyScores] = []
    trust: Trust = "unknown"
    shift: ShiftKind | None = None
    seconds: Figure = None
    """The time on one worker, from the typed tables to the predictions."""
    error: str | None = None
    """Why it failed, if it did. The other runs go on."""
    run: Inner | None = None
    """Its folder, within the benchmark's: an ordinary run."""


class BenchmarkSummary(Summary):
    job: Literal["benchmark"] = "benchmark"
    results: list[Result]

    def inner_runs(self) -> list[str]:
        return [result.run for result in self.results if result.run]

    def required_files(self) -> list[str]:
        return ["results.parquet"]
