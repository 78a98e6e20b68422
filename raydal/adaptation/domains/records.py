"""Each domain's record in the summary, once the predictions and any target labels are in."""

from collections.abc import Iterator, Sequence

import numpy as np

from raydal.adaptation.training import ByDomain
from raydal.data.domains import domains_of
from raydal.data.rows import Rows
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import DomainRecord
from raydal.metrics import Goal
from raydal.runs.predictor import DomainsRecord, KnownDomain


def of_a_pair(source: Rows, target: Rows) -> ByDomain:
    """The domains of a run with one labelled domain and one target, where none can be held out."""
    assert source.labels is not None
    (ours,), (theirs,) = domains_of(source), domains_of(target)
    records = [
        DomainRecord(name=ours.name, rows=len(source), labelled=len(source.labels.drop_null())),
        DomainRecord(name=theirs.name, rows=len(target), target=True),
    ]
    known = [KnownDomain(name=each.name, target=each.target) for each in records]
    return ByDomain(DomainsRecord(known=known), records)


def finished(
    records: list[DomainRecord],
    target: Rows,
    outputs: np.ndarray,
    oracle: Oracle,
    goal: Goal,
    estimates: Sequence[Sequence[float | None]],
    labelled: np.ndarray,
) -> Iterator[DomainRecord]:
    """The records, with the targets' figures for the final `outputs` on all their rows.

    `estimates` has each target's value and range, and `labelled` the rows that were learnt from.
    """
    yield from (each for each in records if not each.target)
    targets = [each for each in records if each.target]
    for record, domain, found in zip(targets, domains_of(target), estimates, strict=True):
        known = domain.rows[oracle.task.is_labelled(oracle.truth[domain.rows])]
        fields: dict[str, object] = dict(zip(("estimate", "low", "high"), found, strict=True))
        if len(known):
            true = goal(oracle.task.scored(outputs[known], oracle.truth[known]))
            fields["oracle_measured"] = None if np.isnan(true) else true
        count = int(np.isin(labelled, domain.rows).sum())
        yield record.model_copy(update=fields | {"labelled": count})
