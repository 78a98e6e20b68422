"""What some labels say of a domain, when those that came first may be no random sample."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from raydal.data.limits import FEWEST_TARGET_LABELS
from raydal.evaluate import label_checks
from raydal.evaluate.labels import drawn_weights
from raydal.evaluate.measured import by_sample
from raydal.evaluate.own_domains import Estimate, with_labels
from raydal.metrics import Goal, Scored

_STRATA, _FEWEST_IN_A_STRATUM, _RAKING_STEPS = 5, 3, 20
_MOST_LABELS, _FILLED_FROM = 10_000, 0.9


class Updated(NamedTuple):
    """A domain's estimates once its own labels have been used."""

    estimates: dict[Goal, Estimate]
    sampling: Literal["random", "not-random"] | None
    """What kind of sample those labels are. None if they are too few to use."""


def by_some_labels(
    priors: Mapping[Goal, Estimate],
    belief: Scored,
    truth: np.ndarray,
    order: pa.Table,
    rows: np.ndarray,
) -> Updated:
    """Update a domain's estimates by its labels.

    Args:
        priors: What the other domains say of each metric.
        belief: The domain's rows, with their calibrated probabilities as the truth.
        truth: Their class numbers, or −1.
        order: The run's `sample.parquet`.
        rows: The numbers that the domain's rows have in it.
    """
    chosen, probabilities = np.flatnonzero(truth >= 0), belief.truth[:, :-1]
    if len(chosen) < FEWEST_TARGET_LABELS:
        return Updated(dict(priors), None)

    def measured(goal: Goal, own: np.ndarray, weights: np.ndarray | None) -> Estimate:
        few = np.random.default_rng(0).permutation(len(own))[:_MOST_LABELS]
        sample = Scored.by_labels(belief.probabilities[own], truth[own], belief.decisions[own])
        found = by_sample(goal, sample.take(few), belief, None if weights is None else weights[few])
        value = np.nan_to_num(
            goal(sample if weights is None else sample.weighted(weights)), nan=found.value
        )
        return Estimate(*goal.clipped([each + value - found.value for each in found]))

    if len(chosen) == len(truth):
        return Updated({goal: measured(goal, chosen, None) for goal in priors}, "random")
    all_drawn = order["row"].filter(order["round"].is_valid()).to_numpy()
    drawn, weights = np.flatnonzero(np.isin(rows, all_drawn)), None
    is_drawn = len(drawn) >= FEWEST_TARGET_LABELS and (truth[drawn] >= 0).mean() >= _FILLED_FROM
    bias = label_checks.selection_bias(chosen, probabilities)
    shares = label_checks.rival_shares(chosen, truth[chosen], probabilities)
    if is_drawn and (bias or shares is not None or len(chosen) < 2 * len(drawn)):
        chosen, bias, shares = drawn[truth[drawn] >= 0], None, None
        if (weights := drawn_weights(order, all_drawn)) is not None:
            weights = weights[all_drawn.argsort()[np.sort(all_drawn).searchsorted(rows[chosen])]]
    if not bias and shares is None:
        found = {
            g: with_labels(prior, measured(g, chosen, weights), g) for g, prior in priors.items()
        }
        return Updated(found, "random")

    weights, found = _raked(chosen, truth[chosen], probabilities, by_class=shares is not None), {}
    for goal, prior in priors.items():
        found[goal] = (
            prior if weights is None else with_labels(prior, measured(goal, chosen, weights), goal)
        )
        # Other class shares than the model expects may be the truth, and no effect of selection.
        if (
            shares is not None
            and (alone := _raked(chosen, truth[chosen], probabilities, by_class=False)) is not None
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
