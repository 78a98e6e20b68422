"""The result of `assess`. Its answer and its page are made as those of `adapt` are."""

from collections.abc import Iterator

from raydal.assessment.summary import AssessSummary
from raydal.reports import adapt, evaluation
from raydal.reports.wording import Table
from raydal.runs.folder import Run

answer, outline = adapt.answer, adapt.outline


def details(result: AssessSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield Table(evaluation.accuracies(result, run.tables["predictions"]))
    yield from (evaluation.models(result), evaluation.SCORES)
    if verbose:
        yield evaluation.proviso(result)
