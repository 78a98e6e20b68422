"""Each job's `Answer`."""

from collections.abc import Callable
from typing import Any

from raydal.reports.words import adapt, align, benchmark, certify, invariant, tune
from raydal.reports.words.answer import Answer, Names
from raydal.runs.summaries import Summary

_ANSWERS: dict[str, Callable[[Any, Names], Answer]] = {
    "adapt": adapt.answer,
    "assess": adapt.answer,
    "align": align.answer,
    "benchmark": benchmark.answer,
    "certify": certify.answer,
    "invariant": invariant.answer,
    "tune": tune.answer,
}


def answer(summary: Summary, names: Names | None = None) -> Answer:
    return _ANSWERS[summary.job](summary, names or Names())
