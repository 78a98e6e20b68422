"""The script that fits the track record, on planted cases whose right numbers are known."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import regressions
from cases import SHARES, Observation
from fit_track_record import left_out_records
from pytest import approx
from regressions import fit

from raydal.shift.rules import PriorFit, Shift
from raydal.stats import Distance
from raydal.tasks.classification import Classification
from raydal.track_record import Signals

SAMPLING = 0.01
MISSES = np.repeat([-4, -2.5, -0.9, 0, 0.8, 2, 3.5], [3, 4, 32, 23, 34, 3, 1])
"""In spreads, once they are divided by their mean size. Their median is 0."""
MISSES = MISSES / np.abs(MISSES).mean()


@dataclass(frozen=True, eq=False)
class Planted:
    """Stands for a `Case`. The source has equal priors, and their estimate is 0.1 and 0.9."""

    data_set: str
    seen: Observation | None = None
    true_share: float = 0.6
    rows_closer: float | None = None
    best_share: float = 1.0
    sensitivity: float = 0.3
    rescaled: tuple = ()

    @property
    def result(self):
        return SimpleNamespace(name=id(self))

    @property
    def blend(self):
        return None if self.rows_closer is None else SimpleNamespace(rows_closer=self.rows_closer)

    @property
    def gains(self):
        return 0.2 * (1 - (SHARES - self.best_share) ** 2)

    def observed(self, rescaling):
        return self.seen

    @property
    def run(self):
        priors = PriorFit(priors=[0.1, 0.9], energy=Distance(0, 1), sensitivity=self.sensitivity)
        evidence = SimpleNamespace(priors=priors, energy=Distance(1, 1), source_priors=[0.5, 0.5])
        diagnosis = SimpleNamespace(evidence=evidence, shift=Shift("label", rescaled=self.rescaled))
        context = SimpleNamespace(diagnosis=diagnosis, task=Classification((0, 1)))
        truth = (np.arange(100) < round(100 * self.true_share)).astype(int)
        return SimpleNamespace(context=context, oracle_truth=np.append(truth, -1))


def observation(miss=0.0, moved=0.0, shares=0.0, fell=0.0, bound=None, **shift):
    """The overconfidence is 0.03 + 0.2 shares, and the spread 0.005 + 0.3 moved + 0.1 fell."""
    spread = 0.005 + 0.3 * moved + 0.1 * fell + SAMPLING
    return Observation(
        confidence=0.7,
        signals=Signals(outputs_moved=moved, shares_moved=shares, confidence_fell=fell),
        sampling_error=SAMPLING,
        bound=bound,
        shift=Shift("covariate", **shift),
        accuracy=0.7 - 0.03 - 0.2 * shares + miss * spread,
    )


def data_set(name):
    signals = [(0, 0, 0), (0.2, 0, 0), (0, 0.3, 0), (0, 0.1, 0.2)]
    return [Planted(name, observation(miss, *each)) for each in signals for miss in MISSES]


def test_the_planted_overconfidence_spread_and_quantiles_are_found():
    record = fit([*data_set("a"), Planted("a", seen=None)])
    assert (record.data_sets, record.pairs) == (1, 401)
    assert record.overconfidence.model_dump() == {
        "constant": 0.03,
        "weights": {"shares_moved": 0.2},
    }
    assert record.spread.model_dump() == {
        "constant": 0.005,
        "weights": {"outputs_moved": 0.3, "confidence_fell": 0.1},
    }
    below, above = -MISSES[4], MISSES[97]
    assert (record.below, record.above) == approx((below, above), abs=5e-4)
    assert record.supported_up_to == approx(0.4 / (below + above), abs=5e-4)
    assert (record.priors_believed_from, record.partly_outside_counts) == (0.6, 0)
    assert record.rescaling_weight(5) == 0.5


def test_a_data_set_weighs_the_same_however_many_pairs_it_has():
    worse = [replace(each, seen=each.seen._replace(confidence=0.75)) for each in data_set("b")]
    others = [*data_set("a"), *data_set("c")]
    once, thrice = (fit(others + worse * copies) for copies in (1, 3))
    assert once == thrice


def test_a_left_out_record_does_not_depend_on_the_labels_of_its_data_set_or_of_those_apart():
    def mislabelled(name):
        return [
            replace(each, seen=each.seen._replace(accuracy=each.seen.accuracy / 2), true_share=0.9)
            for each in data_set(name)
        ]

    def records(a, apart):
        return left_out_records([*a("a"), *data_set("b"), *apart("c")], ["c", "unseen"])

    plain, changed = records(data_set, data_set), records(mislabelled, data_set)
    assert [*plain] == ["a", "b", "c", "unseen"]
    assert [plain[name] == changed[name] for name in plain] == [True, False, False, False]
    assert records(data_set, mislabelled) == plain


@pytest.mark.parametrize(("true_share", "believed_from"), [(0.6, 0.6), (0.5, 1), (0.9, 0.05)])
def test_priors_are_believed_as_far_as_they_were_right(true_share, believed_from):
    """At a share of 0.6, a quarter of the estimated change is real. Rescaled cases do not count."""
    rescaled = [Planted(name, true_share=0.7, rescaled=(0,)) for name in "bc"]
    cases = [Planted("a", true_share=true_share), *rescaled]
    assert regressions._priors_believed_from(cases) == believed_from


def test_the_rescaling_members_get_the_weight_where_they_gain():
    cases = Planted("a", rows_closer=1, best_share=0), Planted("b", rows_closer=3, best_share=1)
    line = regressions._rescaling(cases)
    assert line(rows_closer=2) == approx(0, abs=0.3)
    assert line(rows_closer=1) < -1 < 1 < line(rows_closer=3)


def test_harm_costs_more_than_an_equal_gain_is_worth():
    class Straight(Planted):
        @property
        def gains(self):
            return self.best_share * SHARES

    gain, loss = (Straight(n, rows_closer=1, best_share=s) for n, s in (("a", 0.2), ("b", -0.1)))
    share = 1 / (1 + np.exp(-regressions._rescaling((gain, loss))(rows_closer=1)))
    # Up to a share of 0.2, the loss is within the two points that cost no extra.
    assert share == approx(0.2, abs=0.01)


@pytest.mark.parametrize(("too_high", "counts"), [(1, 0), (2, 0.35)])
def test_rows_on_the_way_out_count_as_far_as_is_needed_for_few_floors_to_fail(too_high, counts):
    """Some floors are 0.11 too high. With the margin, 0.16 of their 0.5 must count."""
    failing = observation(bound=0.78, outside=0.05, partly_outside=0.5)
    holding = observation(bound=0.78, outside=0.12)
    cases = [failing] * too_high + [holding] * (100 - too_high) + [observation()] * 100
    assert regressions._partly_outside_counts(cases) == counts
