"""The estimate and its range from the user's own domains, each of which a model met unseen.

A model's confidence says what it expects of a domain. On each labelled domain, the truth shows by
how much that missed. The misses are taken to be normal, around a bias that is common to the
domains, and a new domain's is forecast by Student's t. The record on public shifts is the prior: it
gives the size of the misses while there are few.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.special

from raydal import stats
from raydal.errors import listed
from raydal.evaluate.summary import Basis, Check, DomainRecord
from raydal.metrics import Goal
from raydal.track_record import NumberSignals, TrackRecord

LEVEL = 0.9
_PRIOR_DOMAINS = 3
"""What the public record is worth, in held-out domains. Three keep the variance finite."""
_BIAS_FROM = 3
"""A mean miss counts half if its square is this many times its variance."""
_HALF_LIFE, _WINDOW = 3, 8
"""In time order, the bias follows the last few periods, and older ones than the window say nothing.
Both count periods, and grow with a history of more than three windows."""
_DISTANCE_NOISE, _FURTHER_FROM, _FAR_FROM = 0.05, 1.2, 2.0
"""A target is further out, or far out, at these multiples of the furthest held-out domain."""
_MATTERS_FROM = 0.025
"""The least fall that is worth an alert. For a loss it is a rise by four times this share."""
_ALERT_ERRORS = 2.05
"""A measured fall must exceed this many sampling errors, which chance does once in 50 times."""
_LEAK_FACTOR = 10
"""A row that lacks a column which gave its number away may err this many times as much."""
_FEWEST_DOMAINS = 3
_MISSES_BY_CHANCE = 0.05
"""The check fails if valid ranges would miss so often with less than this probability."""
_HELD_FROM = 2 / 3
"""If a lower share of the ranges held, the check is at best inconclusive."""
_DEVIATION_OF_MEAN_ERROR = math.sqrt(math.pi / 2)


class Figures(NamedTuple):
    """One metric on one domain."""

    expected: float
    """Its value if the model's probabilities are right."""
    sampling_error: float
    """The standard deviation of its true value among samples of this size."""
    measured: float | None = None

    def scaled(self, goal: Goal) -> "Figures":
        """The figures on the scale on which the metric's misses add up."""
        worse = goal.scaled(self.expected - goal.sign * self.sampling_error)
        return Figures(
            expected=goal.scaled(self.expected),
            sampling_error=max(abs(worse - goal.scaled(self.expected)), 1e-9),
            measured=None if self.measured is None else goal.scaled(self.measured),
        )


class Public(NamedTuple):
    """What happened on public shifts of this size, in the task's own metric, scaled."""

    spread: float
    """The mean error of the estimate."""
    bias: float = 0.0
    """By how much the metric was worse than the model expected."""
    widening: float = 1.0
    """By what factor intervals had to grow, or the share of sets that may miss had to shrink."""
    signals: NumberSignals | None = None


@dataclass(frozen=True, eq=False)
class Case:
    """A domain, as a model met it that had not learnt from it."""

    name: str
    rows: int
    figures: Mapping[str, Figures]
    """By the metric's name. The first is the task's own: the accuracy, or the MAE."""
    public: Public
    period: float | None = None
    distance: float = 0.0
    """How far its columns are from the training rows'."""
    horizon: float = 0.0
    """How long after the last training period it lies."""
    unfilled: Mapping[str, float] = field(default_factory=dict)
    """The columns that seem to be filled in after the outcome, with the share of rows at stake."""


class Estimate(NamedTuple):
    """A metric's expected value, and the range that holds it nine times in ten."""

    value: float
    low: float
    high: float


def evidence_for(period: float | None, held_out: Sequence[float | None]) -> list[int]:
    """Which held-out domains may speak for another, by their periods: all, or the recent past."""
    if period is None:
        return list(range(len(held_out)))
    past = sorted({each for each in held_out if each is not None and each < period})
    recent = past[-max(_WINDOW, len(past) // 3) :]
    return [number for number, each in enumerate(held_out) if each in recent]


def _recency(cases: Sequence[Case]) -> np.ndarray:
    periods, places = np.unique([each.period or 0 for each in cases], return_inverse=True)
    return np.asarray(
        0.5 ** ((places.max() - places) / _HALF_LIFE / max(1, len(periods) / _WINDOW))
    )


class Reach(NamedTuple):
    """How far out a domain lies, as multiples of the furthest that was held out."""

    columns: float
    time: float

    @classmethod
    def of(cls, case: Case, evidence: Sequence[Case]) -> "Reach":
        if not evidence:
            return cls(1.0, 1.0)
        furthest = max(each.distance for each in evidence) + _DISTANCE_NOISE
        latest = max(each.horizon for each in evidence)
        return cls(
            (case.distance + _DISTANCE_NOISE) / furthest, case.horizon / latest if latest else 1
        )

    @property
    def further(self) -> bool:
        return max(self) > _FURTHER_FROM


def unfilled(case: Case, evidence: Sequence[Case]) -> dict[str, float]:
    """The columns that seem to lack the outcome in this domain, and in none whose labels are in."""
    usual = max((share for each in evidence for share in each.unfilled.values()), default=0)
    return {column: share for column, share in case.unfilled.items() if share > usual}


def estimate(case: Case, evidence: Sequence[Case], goal: Goal, record: TrackRecord) -> Estimate:
    """What to expect of a metric on a domain, given the misses on the `evidence`."""
    own, evidence = case.figures[goal.name].scaled(goal), _measured(evidence, goal.name)
    # The record is of one metric. Another is taken to move as much more as it is noisier.
    first = goal.reported[0]
    units = own.sampling_error / case.figures[first.name].scaled(first).sampling_error
    ends = record.numbers if goal.of_numbers else record
    public = units * case.public.spread + own.sampling_error / _DEVIATION_OF_MEAN_ERROR
    bias = -goal.sign * units * case.public.bias
    worse, better = ends.below * public, ends.above * public
    if evidence:
        bias, margin = _bias_and_margin(case, evidence, goal, units)
        reach = Reach.of(case, evidence)
        # The variance of a drift grows in proportion to the way that it has gone.
        margin *= math.sqrt(max(reach)) if reach.further else 1
        far = reach.columns > _FAR_FROM
        worse, better = (max(margin, each) if far else margin for each in (worse, better))
    lacking = max(unfilled(case, evidence).values(), default=0)
    worse += units * (math.log1p(_LEAK_FACTOR * lacking) if goal.of_numbers else lacking)
    value, (below, above) = own.expected + bias, (worse, better)[:: goal.sign]
    return Estimate(*goal.clipped([*map(goal.unscaled, (value, value - below, value + above))]))


def _measured(cases: Sequence[Case], metric: str) -> list[Case]:
    return [each for each in cases if each.figures[metric].measured is not None]


def _bias_and_margin(
    case: Case, evidence: Sequence[Case], goal: Goal, units: float
) -> tuple[float, float]:
    """The posterior mean of a domain's miss, and half the width of its predictive interval."""
    *figures, ours = (each.figures[goal.name].scaled(goal) for each in (*evidence, case))
    expected, sampling, measured = np.array(figures, float).T
    misses, spreads = measured - expected, np.array([each.public.spread for each in evidence])
    typical, largest = np.exp(np.log(spreads).mean()), spreads.max()
    # Among one user's domains the signals are noisy, so only half of their differences count.
    shrunk = np.sqrt(typical * np.append(spreads, min(case.public.spread, largest)))
    shrunk[-1] *= max(1, case.public.spread / largest)
    sampling = np.append(sampling, ours.sampling_error)
    *_, own = variances = (_DEVIATION_OF_MEAN_ERROR * units * shrunk) ** 2 + sampling**2
    variances = variances[:-1]

    weights, freedom = _recency(evidence) / variances, _PRIOR_DOMAINS + len(misses)
    weights /= weights.sum()

    def scale(bias: float) -> float:
        # A single miss may as well be noise as bias, so no bias explains it away.
        bias = bias if len(misses) > 1 else 0
        # The record may widen what few misses show, and never narrows it.
        squares = float(((misses - bias) ** 2 / variances).sum())
        return max((_PRIOR_DOMAINS + squares) / freedom, squares / len(misses))

    # The mean miss counts as far as it stands out from its noise, as in James and Stein (1961).
    mean, of_mean = float(weights @ misses), float(weights**2 @ variances)
    bias = mean**3 / (mean**2 + _BIAS_FROM * scale(mean) * of_mean)
    quantile = scipy.special.stdtrit(freedom, (1 + LEVEL) / 2)
    return bias, float(
        quantile * math.sqrt(scale(bias) * (own + min(of_mean, variances.mean() / 2)))
    )


def domain_record(
    case: Case,
    evidence: Sequence[Case],
    goal: Goal,
    record: TrackRecord,
    found: Estimate | None = None,
    reference: Sequence[float] = (),
) -> DomainRecord:
    """A domain's figures, with what the `evidence` says of it unless that has been `found`.

    Without evidence, an alert goes by `reference`: the metric in the domains that have labels.
    """
    own, known, alert = case.figures[goal.name], _measured(evidence, goal.name), False
    noise = found and (found.high - found.low) / 2
    found = found or estimate(case, evidence, goal, record)
    # A range from the public record is about four usual misses wide.
    measured, usual_miss = np.array(reference), (found.high - found.low) / 4
    if known:
        expected, _, measured = np.array([each.figures[goal.name] for each in known], float).T
        usual_miss = np.std(measured - expected)
    if len(measured):
        usual = float(np.median(measured))
        # An estimated fall must exceed the usual miss, which makes it five times as likely as not.
        value, noise = found.value, noise or max(usual_miss, own.sampling_error)
        if own.measured is not None:
            value = own.measured
            noise = _ALERT_ERRORS * own.sampling_error * math.sqrt(1 + 1 / len(measured))
        matters = _MATTERS_FROM * (1 if goal.sign > 0 else 4 * usual)
        alert = bool(goal.sign * (usual - value) > max(matters, noise))
    return DomainRecord(
        name=case.name,
        rows=case.rows,
        measured=own.measured,
        estimate=found.value,
        low=found.low,
        high=found.high,
        alert=alert,
        further_out=Reach.of(case, evidence).further,
    )


class OwnDomains(NamedTuple):
    """What the held-out domains say of all targets together."""

    by_target: list[dict[str, Estimate]]
    """Each target's estimates, by the metric's name."""
    rows: list[int]
    basis: Basis
    checks: list[Check]

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The means over the rows. Misses may go together, so the ranges' ends are averaged too."""
        return {
            name: Estimate(
                *np.average([each[name] for each in self.by_target], 0, self.rows).tolist()
            )
            for name in self.by_target[0]
        }

    @classmethod
    def of(
        cls,
        targets: Mapping[Case, Sequence[Case]],
        held_out: Sequence[DomainRecord],
        goal: Goal,
        record: TrackRecord,
    ) -> "OwnDomains":
        """`targets` has the evidence for each target, and `held_out` the labelled domains."""
        fewest = min(map(len, targets.values()))
        return cls(
            by_target=[
                {each.name: estimate(case, own, each, record) for each in goal.reported}
                for case, own in targets.items()
            ],
            rows=[case.rows for case in targets],
            basis="own-domains" if fewest else "public-shifts",
            checks=[
                *_leakage(targets),
                *([_reach(targets)] if any(targets.values()) else []),
                _ranges_held(held_out, fewest),
            ],
        )


def _leakage(targets: Mapping[Case, Sequence[Case]]) -> list[Check]:
    columns = {column: None for case, own in targets.items() for column in unfilled(case, own)}
    return [leakage_check(list(columns))] if columns else []


def leakage_check(columns: Sequence[str]) -> Check:
    """The failed check of columns that seem to be filled in only after the outcome."""
    finding = (
        f"the source's label can be read from {listed(columns)}, which is nearly constant in the "
        "target. This looks like leakage: a column that is filled in only after the outcome is "
        "known"
    )
    return Check(name="leakage", passed=False, finding=finding)


def _reach(targets: Mapping[Case, Sequence[Case]]) -> Check:
    """Whether some held-out domain was as far from its training rows as each target is."""
    reaches = {case.name: Reach.of(case, evidence) for case, evidence in targets.items()}
    ways = {
        "looks less like the labelled rows than any held-out domain did": [
            name for name, each in reaches.items() if each.columns > _FURTHER_FROM
        ],
        "lies more periods after the last labels than any period in the backtest did": [
            name for name, each in reaches.items() if each.time > _FURTHER_FROM
        ],
    }
    if not any(ways.values()):
        return Check(
            name="reach",
            passed=True,
            finding=(
                "the target is no further from its training rows than the held-out domains were "
                "from theirs"
            ),
        )
    where = ", and ".join(
        f"{'each of ' if len(names) > 1 else ''}{listed(names, 3)} {way}"
        for way, names in ways.items()
        if names
    )
    finding = f"{where}, so the range was widened"
    far = any(each.columns > _FAR_FROM for each in reaches.values())
    return Check(name="reach", passed=False if far else None, finding=finding)


def _ranges_held(domains: Sequence[DomainRecord], fewest: int) -> Check:
    """Whether the ranges held on the labelled domains about as often as they should."""
    held = [each.holds for each in domains if each.holds is not None]
    if fewest < _FEWEST_DOMAINS:
        finding = (
            f"only {fewest} of your domains could be held out, so the range rests mostly on public "
            "data sets"
            if fewest
            else "no labelled domain could be held out for a target, so the range rests on "
            "public data sets"
        )
        return Check(name="own domains", passed=None, finding=finding)
    passed: bool | None = True
    if scipy.special.bdtr(sum(held), len(held), LEVEL) < _MISSES_BY_CHANCE:
        passed = False
    elif sum(held) < _HELD_FROM * len(held):
        passed = None
    finding = (
        f"the range contained the measured value for {'' if passed else 'only '}{sum(held)} of "
        f"your {len(held)} held-out domains"
    )
    if passed is None:
        finding += ", but with so few that could be bad luck"
    return Check(name="own domains", passed=passed, finding=finding)


def with_labels(prior: Estimate, measured: Estimate, goal: Goal) -> Estimate:
    """A domain's estimate from the others, combined with the 95% interval from its own labels.

    The prior is Student's t, whose heavy tails let labels pull it far. Labels that contradict it,
    or that say more than it does, stand alone.
    """
    ours, theirs = prior.high - prior.low, measured.high - measured.low
    if not measured.low <= prior.value <= measured.high or theirs <= ours:
        return measured
    values = np.linspace(
        min(prior.low, measured.low) - ours, max(prior.high, measured.high) + ours, 4001
    )

    def distances(each: Estimate, quantile: float) -> np.ndarray:
        """In the units of its distribution, on the side where the value lies."""
        sides = np.where(values < each.value, each.value - each.low, each.high - each.value)
        return np.asarray(quantile * (values - each.value) / sides.clip(min=1e-9 * theirs))

    t = distances(prior, scipy.special.stdtrit(_PRIOR_DOMAINS, (1 + LEVEL) / 2))
    z = distances(measured, scipy.special.ndtri((1 + stats.CONFIDENCE) / 2))
    density = (1 + t**2 / _PRIOR_DOMAINS) ** (-(_PRIOR_DOMAINS + 1) / 2) * np.exp(-(z**2) / 2)
    levels = 0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2
    return Estimate(
        *goal.clipped(np.quantile(values, levels, weights=density, method="inverted_cdf").tolist())
    )
