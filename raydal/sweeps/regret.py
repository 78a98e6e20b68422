"""What choosing a family by a label-free score loses against choosing with the target's labels."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from raydal.sweeps.summary import FamilyScores, Result
from raydal.sweeps.totals import Count, Mean, grouped, mean_over_sets

SCORES: dict[str, tuple[str, int]] = {
    "WOMP": ("womp", -1),
    "entropy": ("entropy", -1),
    "InfoMax": ("infomax", 1),
    "the ensemble's vote": ("agreement", 1),
}
"""Each score's field, and whether the highest value wins (1) or the lowest (-1)."""


class Regret(NamedTuple):
    """The accuracy that a score's choice loses to the best family."""

    mean: Mean
    worst: float
    scored: Count
    """The contests that have the score. There is no WOMP where no member aligns the domains."""


def contests(results: Sequence[Result]) -> list[Result]:
    """For each pair and repeat without target labels, a result with the families to choose from.

    Those are the families of one run if a run has several, since WOMP and the vote then refer to
    the same members. Otherwise they are the families that ran by themselves.
    """
    found = []
    scored = (r for r in results if r.families and not r.labels and r.oracle_accuracy is not None)
    for runs in grouped(scored, lambda each: (each.name, each.repeat)).values():
        together = max((each.families for each in runs), key=len)
        families = together if len(together) > 1 else [each.families[0] for each in runs]
        if len(families) > 1:
            found.append(runs[0].model_copy(update={"families": families}))
    return found


def _regret(result: Result, field: str, sign: int) -> float | None:
    """A family without this score is never chosen, and may still be the best."""
    scored = [each for each in result.families if getattr(each, field) is not None]
    if not scored:
        return None
    chosen = max(scored, key=lambda each: sign * getattr(each, field))
    return max(map(_accuracy, result.families)) - _accuracy(chosen)


def _accuracy(family: FamilyScores) -> float:
    return family.oracle_accuracy or 0.0


def regrets(results: Sequence[Result]) -> dict[str, Regret]:
    """The regret of each score that some contest has."""
    found, runs = {}, contests(results)
    for name, (field, sign) in SCORES.items():
        regret = partial(_regret, field=field, sign=sign)
        if mean := mean_over_sets(runs, regret):
            losses = [loss for loss in map(regret, runs) if loss is not None]
            found[name] = Regret(mean, max(losses), Count(cases=len(losses), of=len(runs)))
    return found


def accuracies(results: Sequence[Result]) -> dict[str, Mean]:
    """The mean accuracy of each family that took part in every one of the `contests`."""
    runs = contests(results)
    names = [{each.family for each in run.families} for run in runs]

    def accuracy(name: str, result: Result) -> float:
        return next(_accuracy(each) for each in result.families if each.family == name)

    common = [each.family for run in runs[:1] for each in run.families]
    means = {
        n: mean_over_sets(runs, partial(accuracy, n))
        for n in common
        if all(n in own for own in names)
    }
    return {name: mean for name, mean in means.items() if mean}
