"""From cases to a track record. Every data set has the same weight, however many pairs it has."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.special
from cases import SHARES, Case, Observation
from sklearn.linear_model import QuantileRegressor

from raydal.track_record import Linear, TrackRecord

MISSED_BELOW, MISSED_ABOVE = 0.04, 0.02
"""The shares of the cases that a range may miss on each side. They add up to well under a tenth,
since the range must hold on data sets that it was not fitted to."""
WIDEST_SUPPORTED = 0.4
"""No floor is supported where the range, before it is cut to lie within 0 and 1, is wider."""
FAILED_FLOORS, MARGIN = 0.015, 0.05
"""The share of the supported floors that may fail. Failures are too rare to fit by, so the
allowance for rows on the way out of the source must exceed what was needed by the second figure."""
HARM_FROM, HARM_COSTS = 0.02, 4
"""Each point that a blend loses to the baseline, past the first two, counts four times more."""
RIDGE = 0.003
"""The penalty, in accuracy, on the square of the blend's standardised slope."""
OVERCONFIDENCE_BY = ("shares_moved",)
SPREAD_BY = ("outputs_moved", "confidence_fell")
LEAST_SPREAD = 0.02
"""It keeps the cases with the smallest spreads from deciding the fit of the spread alone."""


def fit(cases: Sequence[Case]) -> TrackRecord:
    rescaling = _rescaling(tuple(each for each in cases if each.blend))
    known = [each for each in cases if each.observed(rescaling)]
    seen, weights = [o for each in known if (o := each.observed(rescaling))], _weights(known)
    overconfidence = _overconfidence(seen, weights)
    misses = np.array([o.accuracy - o.confidence + overconfidence(**dict(o.signals)) for o in seen])
    spread = _spread(seen, np.abs(misses), weights)
    spreads = np.array([spread(**dict(o.signals)) + o.sampling_error for o in seen])
    low, high = np.quantile(
        misses / spreads, [MISSED_BELOW, 1 - MISSED_ABOVE], weights=weights, method="inverted_cdf"
    )
    supported_up_to = WIDEST_SUPPORTED / (high - low)
    mild = [o for o, own in zip(seen, spreads, strict=True) if own <= supported_up_to]
    return TrackRecord(
        data_sets=len({each.data_set for each in cases}),
        pairs=len({each.result.name for each in cases}),
        priors_believed_from=_priors_believed_from(cases),
        rescaling=rescaling,
        overconfidence=overconfidence,
        spread=spread,
        below=_rounded(-low),
        above=_rounded(high),
        supported_up_to=_rounded(supported_up_to),
        partly_outside_counts=_partly_outside_counts(mild),
    )


def _rounded(value: float) -> float:
    return round(float(value), 3) + 0.0


def _linear(names: Sequence[str], constant: float, weights: np.ndarray) -> Linear:
    rounded = {name: _rounded(weight) for name, weight in zip(names, weights, strict=True)}
    return Linear(constant=_rounded(constant), weights={k: v for k, v in rounded.items() if v})


def _weights(cases: Sequence[Case]) -> np.ndarray:
    counts = Counter(each.data_set for each in cases)
    return np.array([1 / counts[each.data_set] / len(counts) for each in cases])


def _priors_believed_from(cases: Sequence[Case]) -> float:
    """The sensitivity that brings the priors closest to the truth, where others fit better."""
    rows = []
    for case in cases:
        diagnosis = case.run.context.diagnosis
        assert diagnosis
        evidence, truth = diagnosis.evidence, case.run.oracle_truth
        if not diagnosis.shift.rescaled and evidence.priors.energy.value < evidence.energy.value:
            source = np.array(evidence.source_priors)
            true = case.run.context.task.priors(truth[truth >= 0])[: len(source)]
            rows.append((case, evidence.priors, source, true))
    weights = _weights([case for case, *_ in rows])

    def error(believed_from: float) -> float:
        record = TrackRecord.model_construct(priors_believed_from=believed_from)
        errors = [
            np.abs(source + record.belief_in_priors(fit.sensitivity) * (fit.priors - source) - true)
            for _, fit, source, true in rows
        ]
        return float(weights @ [each.sum() for each in errors])

    return _rounded(min(np.arange(0.05, 1.01, 0.05), key=error))


@functools.cache
def _rescaling(cases: tuple[Case, ...]) -> Linear:
    """The logistic weight of the rescaling members that gains most, if harm costs extra."""
    if not cases:
        return Linear(constant=0, weights={})
    x = np.array([[each.blend.rows_closer] for each in cases if each.blend])
    mean, deviation, weights = x.mean(0), x.std(0).clip(min=1e-6), _weights(cases)
    worth = [each.gains + HARM_COSTS * (each.gains + HARM_FROM).clip(max=0) for each in cases]

    def loss(line: np.ndarray) -> float:
        shares = scipy.special.expit(line[0] + (x - mean) / deviation @ line[1:])
        found = [np.interp(share, SHARES, own) for share, own in zip(shares, worth, strict=True)]
        return float(RIDGE * line[1:] @ line[1:] - weights @ found)

    # The accuracy is a step function of the weights, so the search uses no gradient.
    simplex = np.eye(x.shape[1] + 2, x.shape[1] + 1, -1)
    options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 1e-5}
    line = scipy.optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).x
    slopes = line[1:] / deviation
    return _linear(["rows_closer"], line[0] - slopes @ mean, slopes)


def _matrix(seen: Sequence[Observation], names: Sequence[str]) -> np.ndarray:
    return np.array([[getattr(each.signals, name) for name in names] for each in seen])


def _overconfidence(seen: Sequence[Observation], weights: np.ndarray) -> Linear:
    """A median regression, which a few collapses do not sway."""
    excess = [each.confidence - each.accuracy for each in seen]
    line = QuantileRegressor(alpha=0).fit(_matrix(seen, OVERCONFIDENCE_BY), excess, weights)
    return _linear(OVERCONFIDENCE_BY, line.intercept_, line.coef_)


def _spread(seen: Sequence[Observation], errors: np.ndarray, weights: np.ndarray) -> Linear:
    """Least squares with no negative weight, reweighted since large errors also vary more."""
    x = np.column_stack([np.ones(len(seen)), _matrix(seen, SPREAD_BY)])
    sampling, line = np.array([each.sampling_error for each in seen]), np.zeros(x.shape[1])
    for _ in range(10):
        scale = np.sqrt(weights) / (x @ line + sampling + LEAST_SPREAD)
        line, _ = scipy.optimize.nnls(x * scale[:, None], (errors - sampling) * scale)
    return _linear(SPREAD_BY, line[0], line[1:])


def _partly_outside_counts(supported: Sequence[Observation]) -> float:
    """The least share of the rows on the way out of the source under which few floors fail."""

    def failures(counts: float) -> float:
        failed = [
            each.bound - max(each.shift.outside, counts * each.shift.partly_outside - MARGIN)
            > each.accuracy
            for each in supported
            if each.bound is not None
        ]
        return float(np.mean(failed or 0))

    return _rounded(min(np.linspace(0, 1, 21), key=lambda x: max(FAILED_FLOORS, failures(x))))
