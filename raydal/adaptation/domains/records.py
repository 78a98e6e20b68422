"""Each domain's record in the summary, once the predictions and any target labels are in."""

from collections.abc import Iterator

import numpy as np

from raydal.adaptation.training import ByDomain
from raydal.data.domains import domains_of
from raydal.data.limits import FEWEST_TARGET_LABELS
from raydal.data.rows import Rows
from raydal.evaluate.evaluation import Candidate, by_labels
from raydal.evaluate.labels import Labelled
from raydal.evaluate.own_domains import Estimate, with_labels
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import DomainRecord, Evaluation
from raydal.metrics import Goal, Scored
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
    evaluation: Evaluation,
    goal: Goal,
    refinement: tuple[Candidate, Candidate, Labelled] | None,
) -> Iterator[DomainRecord]:
    """The records, with the targets' figures for the final `outputs` on all their rows.

    A `refinement` has the model before and after it learnt from target labels, and those labels.
    """
    yield from (each for each in records if not each.target)
    targets = [each for each in records if each.target]
    for record, domain in zip(targets, domains_of(target), strict=True):
        known = domain.rows[oracle.task.is_labelled(oracle.truth[domain.rows])]
        fields: dict[str, object] = {}
        if len(known):
            true = goal(Scored.by_labels(outputs[known], oracle.truth[known]))
            fields["oracle_measured"] = None if np.isnan(true) else true
        own = np.isin(oracle.sample, domain.rows)
        if refinement:
            fields["labelled"] = int(own[refinement[2].places].sum())
        if len(targets) == 1:
            low, high = evaluation.metric_range or (None, None)
            fields |= {"estimate": evaluation.metric_estimate, "low": low, "high": high}
        elif refinement and own.any():
            value, low, high = _refined(record, own, goal, *refinement)
            fields |= {"estimate": value, "low": low, "high": high}
        yield record.model_copy(update=fields)


def _refined(
    record: DomainRecord,
    own: np.ndarray,
    goal: Goal,
    before: Candidate,
    after: Candidate,
    labelled: Labelled,
) -> Estimate:
    """A target's estimate after the labels. `own` marks its rows among the sample's."""
    # The labels have changed the model, and its metric may have moved with its predictions.
    changed = float((before.outputs[own].argmax(1) != after.outputs[own].argmax(1)).mean())
    value, low, high = record.estimate or 0, record.low or 0, record.high or 0
    prior = Estimate(value, low - changed, high + changed)
    if own[labelled.places[: labelled.counted]].sum() < FEWEST_TARGET_LABELS:
        return Estimate(*goal.clipped(prior))
    return with_labels(prior, by_labels(goal, after, labelled, own), goal)
