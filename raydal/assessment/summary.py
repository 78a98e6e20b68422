"""The fields of `summary.json` for `assess`."""

from typing import Literal

from raydal.evaluate.summary import DomainRecord, Evaluation
from raydal.runs.records import Summary


class Comparison(Evaluation, Summary):
    """The summary of a job that evaluates models of a source on a target."""

    source: str
    target: str
    domains: list[DomainRecord] = []
    """With `--domain` or `--time`: the labelled domains and then the targets, each in order."""

    def required_files(self) -> list[str]:
        return ["predictions.parquet", "calibration.parquet", "disagreement.parquet"]


class AssessSummary(Comparison):
    job: Literal["assess"] = "assess"
