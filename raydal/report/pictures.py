"""The pictures that a run's folder holds."""

import dataclasses

from raydal.runs.folder import Run
from raydal.runs.invariant import InvariantSummary


def illustrated(run: Run) -> Run:
    if not isinstance(run.summary, InvariantSummary):
        return run
    from raydal.report import invariant  # matplotlib is slow to import

    return dataclasses.replace(run, pictures=invariant.pictures(run))
