"""Align without pairs: one map from all rows, held against rivals that are found independently."""

from functools import partial

from torch import Tensor

from raydal.align import methods as alignment
from raydal.align.outcome import AlignSettings, Outcome
from raydal.certify.rival import NEAR_ALIGNS_AT
from raydal.cluster.runner import Runner
from raydal.nn.training import stream
from raydal.sampling import derive
from raydal.units import Unit

FEWEST_ROWS = 100
_SAME_ITEMS_BELOW, _SAME_MAP_FROM = 0.25, 0.9
_PAIRS_FOR_WIDE_ROWS = 100


def align(a: Tensor, b: Tensor, settings: AlignSettings, runner: Runner) -> Outcome:
    """The rows are in random order. The rivals are the runner-up, and the maps of the halves."""
    halves = [(x, y, False) for x, y in zip(a.chunk(2), b.chunk(2), strict=True)]
    calls = [
        partial(
            alignment.unpaired, x, y, settings.restarts, second, stream(derive(settings.seed, n))
        )
        for n, (x, y, second) in enumerate([(a, b, False), (a, b, True), *halves])
    ]
    best, *others = runner.run([Unit("fitting", call, threadable=True) for call in calls])
    separation, *theirs = (alignment.separation(each(a), b) for each in (best, *others))
    fitting = [each for each, found in zip(others, theirs, strict=True) if found <= NEAR_ALIGNS_AT]
    agreement = min((alignment.agreement(best, each, a) for each in fitting), default=None)

    needed = min(_PAIRS_FOR_WIDE_ROWS, 10 + 2 * min(a.shape[1], b.shape[1]))
    bring = f"Bring about {needed} items that are in both, as --pairs."
    outcome = partial(Outcome, method="unpaired", map=best)
    figures = {"separation": separation, "agreement": agreement}
    if alignment.nearness(best(a), b) < _SAME_ITEMS_BELOW:
        reason = "The two hold the same items: most mapped rows land right on a row of the other."
        return outcome("aligned", reason, None, figures={"separation": separation})
    if separation > NEAR_ALIGNS_AT:
        reason = (
            "No map was found under which the rows mix: a mapped row can be told from the others "
            f"{separation:.0%} of the time. That is usual for two different models. {bring}"
        )
        return outcome("failed", reason, needed, figures=figures)
    if agreement is None:
        reason = f"A map fits, but the rows are too few to show that no other does. {bring}"
        return outcome("ambiguous", reason, needed, figures=figures)
    if agreement < _SAME_MAP_FROM:
        reason = (
            f"Several maps fit, and they send {1 - agreement:.0%} of the rows to different places. "
            + bring
        )
        return outcome("ambiguous", reason, needed, figures=figures)
    reason = "The mapped rows mix with the others, and independent searches found the same map."
    return outcome("aligned", reason, None, figures=figures)
