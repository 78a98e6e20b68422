"""Target labels in a run with several targets: which of those they speak for, and what they say."""

import numpy as np

from raydal.arrays import TINY
from raydal.data.limits import FEWEST_TARGET_LABELS
from raydal.evaluate import label_checks
from raydal.evaluate.evaluation import Candidate, by_labels
from raydal.evaluate.labels import Labelled
from raydal.evaluate.own_domains import Estimate, with_labels
from raydal.metrics import Goal
from raydal.tasks.contract import Task


def covered(domains: np.ndarray, places: np.ndarray) -> list[int] | None:
    """The targets that have labels enough, or None if the labels are spread over all by chance.

    `domains` has each row's target, and `places` are the labelled rows.
    """
    numbers, own, sizes = np.unique(domains, return_inverse=True, return_counts=True)
    counts = np.bincount(own[places], minlength=len(numbers))
    if label_checks.in_proportion(counts, sizes):
        return None
    return list(numbers[counts >= min(FEWEST_TARGET_LABELS, counts.max())].tolist())


def updated(
    prior: dict[str, Estimate],
    own: np.ndarray,
    goal: Goal,
    task: Task,
    models: tuple[Candidate, Candidate],
    labelled: Labelled,
) -> dict[str, Estimate]:
    """A target's estimates after the labels.

    `own` marks its rows, and the `models` are those before and after the labels were learnt from.
    """
    if not own.any():
        return prior
    # The labels have changed the model, and its metric may have moved with its predictions.
    changed = float(task.loss(*(task.decide(each.outputs[own]) for each in models)).mean())
    enough, found = own[labelled.places[: labelled.counted]].sum() >= FEWEST_TARGET_LABELS, {}
    first = next(iter(prior.values()))
    for metric in goal.reported:
        value, low, high = prior[metric.name]
        moved = changed * (high - low) / max(first.high - first.low, TINY)
        found[metric.name] = wider = Estimate(*metric.clipped([value, low - moved, high + moved]))
        if enough:
            measured = by_labels(metric, models[1], labelled, task, own)
            found[metric.name] = with_labels(wider, measured, metric)
    return found
