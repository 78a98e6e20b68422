"""The fields of `summary.json` for `benchmark`."""

from typing import Literal

from raydal.records import Figure, Record
from raydal.runs.summaries import ShiftKind, Summary, Trust
from raydal.runs.sweep import Inner

DEFAULT = "default"
"""The name of the families that `adapt` chooses by itself."""


class Result(Record):
    """One family's run on one pair."""

    name: str
    """The pair's."""
    source: str
    target: str
    family: str
    repeat: int
    """From 0. It is added to the seed."""
    labels: int = 0
    """How many of the target's it may learn from. It is scored on the other rows."""
    oracle_accuracy: Figure = None
    oracle_baseline_accuracy: Figure = None
    """Without adaptation: that of the plain vote, or where it does not suit, the run's own."""
    accuracy_floor: Figure = None
    accuracy_estimate: Figure = None
    estimate_range: tuple[float, float] | None = None
    accuracy_interval: tuple[float, float] | None = None
    trust: Trust = "unknown"
    shift: ShiftKind | None = None
    seconds: Figure = None
    """On one worker, from the typed tables to the predictions."""
    error: str | None = None
    """Why it failed, if it did. The other runs go on."""
    run: Inner | None = None
    """Its folder, within the benchmark's: an ordinary run."""


class BenchmarkSummary(Summary):
    job: Literal["benchmark"] = "benchmark"
    results: list[Result]

    def _runs(self) -> list[str]:
        return [result.run for result in self.results if result.run]

    def _files(self) -> list[str]:
        return ["results.parquet"]
