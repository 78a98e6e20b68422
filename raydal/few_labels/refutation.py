"""Test the floor's premise on labelled rows: that a member errs no more than on the source."""

from dataclasses import replace

import scipy.stats
import torch
from torch import Tensor

from raydal.constants import FewLabels
from raydal.ensemble.ensemble import Ensemble
from raydal.ensemble.worst_case import WorstCaseSet
from raydal.few_labels.labelled import Labelled
from raydal.runs.summaries import Check
from raydal.stats import CONFIDENCE

_LEVEL = (1 - CONFIDENCE) / 2
"""The chance of striking out a right member. The floor's own limits get the other half."""
_REFUTED = "every model errs more often on the labelled rows than its source error allows"


def _errors(worst: WorstCaseSet, labelled: Labelled) -> Tensor:
    counted = slice(labelled.counted)
    return (worst.labels[:, labelled.places[counted]] != labelled.labels[counted]).double().mean(1)


def _counts(worst: WorstCaseSet, labelled: Labelled) -> tuple[Tensor, int]:
    """Each member's errors, among as many rows as the labelled ones are worth."""
    rows = round(labelled.independent_rows)
    return (_errors(worst, labelled) * rows).round(), rows


def without_refuted(ensemble: Ensemble, labelled: Labelled) -> Ensemble:
    """The ensemble, with a worst-case set of the members whose limits on their errors may hold."""
    worst = ensemble.worst_case
    if labelled.doubt or not worst.kept.any():
        return ensemble
    sampling = worst.sampling._replace(measurements=2 * worst.sampling.measurements)
    worst = replace(worst, sampling=sampling)
    errors, rows = _counts(worst, labelled)
    chances = scipy.stats.binom.sf(errors - 1, rows, worst.worst_errors.clamp(0, 1))
    left = torch.from_numpy(chances >= _LEVEL)
    if not (worst.kept & left).any():
        return replace(ensemble, worst_case=worst.invalidated(_REFUTED))
    struck = replace(worst, kept=worst.kept & left, witnesses=worst.witnesses & left)
    return replace(ensemble, worst_case=replace(struck, refuted=worst.kept & ~left))


def premise_check(worst: WorstCaseSet, labelled: Labelled) -> Check:
    if labelled.doubt:
        finding = "labelled rows that are no random sample cannot test the models"
        return Check(name="labels", passed=None, finding=finding)
    rates, errors = worst.members.source_error.nan_to_num(), _errors(worst, labelled)
    (wrong, rows), held_out = _counts(worst, labelled), worst.members.source_rows
    # Fisher's exact test, in the form that takes effective numbers of rows.
    found = scipy.stats.betabinom.sf(
        wrong - 1, rows, rates * held_out + 1, ((1 - rates) * held_out).clamp(min=1)
    )
    chances = torch.from_numpy(found).where(worst.voters, -1)
    refuted = bool(chances.max() < _LEVEL)
    shown = errors.where(worst.voters, 2).argmin() if refuted else chances.argmax()
    finding = (
        f"{'even the best' if refuted else 'a'} model errs on {errors[shown]:.0%} of the labelled "
        f"rows, and on {rates[shown]:.0%} of the source's"
    )
    passed = False if refuted else True if chances.max() > FewLabels.PLAUSIBLE_FROM else None
    return Check(name="labels", passed=passed, finding=finding)
