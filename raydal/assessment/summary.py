"""The fields of `summary.json` for `assess`."""

from typing import Literal

from raydal.evaluate.summary import Automation, Coverage, DomainRecord, Evaluation
from raydal.metrics import Goal
from raydal.runs.records import Summary


class Comparison(Evaluation, Summary):
    """The summary of a job that evaluates models of a source on a target."""

    source: str
    """The name of the labelled data."""
    target: str
    """The name of the data that are predicted or assessed."""
    domains: list[DomainRecord] = []
    """With `--domain` or `--time`: the labelled domains and then the targets, each in order."""
    coverage: Coverage | None = None
    """Null unless the rows have intervals or sets."""
    decided_alone: list[Automation] = []
    """For classes, if target labels or held-out domains can show it."""

    def required_files(self) -> list[str]:
        compared = ["calibration.parquet", "disagreement.parquet"] if self.classes else []
        return ["predictions.parquet", *compared]


class AssessSummary(Comparison):
    job: Literal["assess"] = "assess"

    def required_files(self) -> list[str]:
        return ["predictions.parquet"] if self.domains else super().required_files()

    @property
    def below_limit(self) -> list[str]:
        """The targets whose metric is estimated to be worse than `fail_below`."""
        limit, sign = self.fail_below, Goal(self.metric).sign
        estimates = {
            d.name: d.estimate if d.measured is None else d.measured
            for d in self.domains
            if d.target
        }
        return [
            name
            for name, value in (estimates or {self.target: self.metric_estimate}).items()
            if limit is not None and (value is None or sign * (value - limit) < 0)
        ]
