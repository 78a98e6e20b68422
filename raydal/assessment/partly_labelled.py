"""What some labels say of a domain, when those that came first may be no random sample."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from raydal.assessment.log import Log
from raydal.data.limits import FEWEST_TARGET_LABELS
from raydal.errors import InputError
from raydal.evaluate import label_checks
from raydal.evaluate.labels import drawn_rows, drawn_weights
from raydal.evaluate.measured import by_sample
from raydal.evaluate.own_domains import Estimate, with_labels
from raydal.metrics import Goal
from raydal.scored import Scored
from raydal.tasks.contract import Task

_STRATA, _FEWEST_IN_A_STRATUM, _RAKING_STEPS = 5, 3, 20
_MOST_LABELS, _FILLED_FROM, _EVEN_FROM = 10_000, 0.9, 0.8


class Updated(NamedTuple):
    """A domain's estimates once its own labels have been used."""

    estimates: dict[Goal, Estimate]
    sampling: Literal["random", "not-random"] | None
    """What kind of sample those labels are. None if they are too few to use."""
    measured: bool = False
    """Whether the estimates rest on those labels alone."""


def fair_sample(log: Log, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mask of the labelled rows that stand for all of these `rows`, whose labels are all in.

    Where only the approved or the suspect cases get labels, each kind of score is thinned to the
    share of labels that the least labelled kind has.
    """
    known, scores = log.known[rows], log.scores[rows]
    scores = scores[:, -1] if scores.shape[1] <= 2 else scores.max(1)
    edges = np.quantile(scores, np.arange(1, 2 * _STRATA) / (2 * _STRATA))
    strata = np.unique(edges.searchsorted(scores), return_inverse=True)[1]
    sizes, counts = np.bincount(strata), np.bincount(strata, known)
    shares = counts / sizes
    if shares.min() >= _EVEN_FROM * shares.max() or label_checks.in_proportion(counts, sizes):
        return log.known
    if (lacking := counts < _FEWEST_IN_A_STRATUM).any():
        unseen = scores[lacking[strata]]
        raise InputError(
            f"rows with scores from {unseen.min():.3g} to {unseen.max():.3g} hardly ever get a "
            "label, so nothing can be known of them: keep only the kind of row that is labelled, "
            "or label some of the others at random"
        )
    sampled = log.known.copy()
    sampled[rows] &= rng.random(len(rows)) * shares[strata] < shares.min()
    return sampled


def by_some_labels(
    priors: Mapping[Goal, Estimate],
    belief: Scored,
    task: Task,
    truth: np.ndarray,
    order: pa.Table,
    rows: np.ndarray,
) -> Updated:
    """Update a domain's estimates by its labels.

    Args:
        priors: What the other domains say of each metric.
        belief: The domain's rows, with their calibrated probabilities as the truth.
        task: The kind of label.
        truth: Their labels, as far as they have any.
        order: The run's `sample.parquet`.
        rows: The numbers that the domain's rows have in it.
    """
    chosen = np.flatnonzero(task.is_labelled(truth))
    probabilities = task.coarsened(belief.calibrated)
    strata = task.strata(truth)
    if len(chosen) < FEWEST_TARGET_LABELS:
        return Updated(dict(priors), None)

    def measured(goal: Goal, own: np.ndarray, weights: np.ndarray | None) -> Estimate:
        few = np.random.default_rng(0).permutation(len(own))[:_MOST_LABELS]
        sample = belief.take(own).labelled(truth[own])
        if np.isnan(value := goal(sample if weights is None else sample.weighted(weights))):
            return priors[goal]
        found = by_sample(goal, sample.take(few), belief, None if weights is None else weights[few])
        return Estimate(*goal.clipped([each + value - found.value for each in found]))

    if len(chosen) == len(truth):
        own = {goal: measured(goal, chosen, None) for goal in priors}
        return Updated(own, "random", all(own[goal] != priors[goal] for goal in priors))
    all_drawn = drawn_rows(order)
    drawn, weights = np.flatnonzero(np.isin(rows, all_drawn)), None
    is_drawn = len(drawn) >= FEWEST_TARGET_LABELS and (strata[drawn] >= 0).mean() >= _FILLED_FROM
    bias = label_checks.selection_bias(chosen, probabilities)
    shares = label_checks.rival_shares(chosen, strata[chosen], probabilities)
    if is_drawn and (bias or shares is not None or len(chosen) < 2 * len(drawn)):
        chosen, bias, shares = drawn[strata[drawn] >= 0], None, None
        if (weights := drawn_weights(order, all_drawn)) is not None:
            weights = weights[all_drawn.argsort()[np.sort(all_drawn).searchsorted(rows[chosen])]]
    if not bias and shares is None:
        own = {goal: measured(goal, chosen, weights) for goal in priors}
        found = {goal: with_labels(priors[goal], own[goal], goal) for goal in priors}
        if all(found[goal] == own[goal] != priors[goal] for goal in priors):
            return Updated(own, "random", measured=True)
        return Updated(found, "random")

    weights, found = _raked(chosen, strata[chosen], probabilities, by_class=shares is not None), {}
    for goal, prior in priors.items():
        found[goal] = (
            prior if weights is None else with_labels(prior, measured(goal, chosen, weights), goal)
        )
        # Other class shares than the model expects may be the truth, and no effect of selection.
        if (
            shares is not None
            and (alone := _raked(chosen, strata[chosen], probabilities, by_class=False)) is not None
        ):
            _, low, high = measured(goal, chosen, alone)
            found[goal] = found[goal]._replace(
                low=min(low, found[goal].low), high=max(high, found[goal].high)
            )
    return Updated(found, "not-random")


def _raked(
    chosen: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, *, by_class: bool
) -> np.ndarray | None:
    """Weights under which the labelled rows have the scores of all rows (Deming and Stephan 1940).

    With `by_class` they also have the expected class shares. None if some kind of row has too few
    labels to stand for it.
    """
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities.max(1)
    edges = np.quantile(scores, [*np.arange(1, _STRATA) / _STRATA, 0.9, 0.97])
    strata = np.unique(
        edges.searchsorted(scores) * 2 + (probabilities.max(1) == probabilities[:, 0]),
        return_inverse=True,
    )[1]
    margins = [(strata[chosen], np.bincount(strata).astype(float))]
    margins += (
        [(labels.clip(max=probabilities.shape[1] - 1), probabilities.sum(0))] if by_class else []
    )
    for kinds, totals in margins:
        lacking = np.bincount(kinds, minlength=len(totals)) < _FEWEST_IN_A_STRATUM
        if totals[lacking].sum() > 0.02 * totals.sum():
            return None
    weights = np.ones(len(chosen))
    for kinds, totals in margins * _RAKING_STEPS:
        weights *= totals[kinds] / np.bincount(kinds, weights)[kinds]
    return weights
