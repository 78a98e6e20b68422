"""The choice among candidates, and the range, from held-out domains with planted misses."""

import numpy as np
import pytest
import scipy.stats
from pytest import approx

from raydal import track_record
from raydal.evaluate.own_domains import (
    Case,
    Estimate,
    Figures,
    OwnDomains,
    Public,
    domain_record,
    estimate,
    evidence_for,
    with_labels,
)
from raydal.evaluate.selection import blend, mean_and_error
from raydal.evaluate.summary import DomainRecord, MetricFigures, with_coherent_constant
from raydal.metrics import ACCURACY, Goal

RECORD = track_record.read()


def case(miss=None, expected=0.7, **more):
    figures = Figures(expected, 0.01, None if miss is None else expected + miss)
    return Case("a", 1000, {"accuracy": figures, "cost": figures}, Public(0.02), **more)


@pytest.mark.parametrize(
    ("domains", "bias", "deviation"),
    [(3, 0, 0.025), (6, -0.1, 0.03), (11, 0.05, 0.08), (40, -0.02, 0.01)],
)
def test_the_range_holds_about_nine_times_in_ten(domains, bias, deviation):
    """The third case is adverse: its misses are three times as large as the record expects."""
    misses = np.random.default_rng(0).normal(bias, deviation, (400, domains + 1))
    found = np.array(
        [estimate(case(), [*map(case, each[1:])], ACCURACY, RECORD) for each in misses]
    )
    true = 0.7 + misses[:, 0]
    assert 0.84 < ((found[:, 1] <= true) & (true <= found[:, 2])).mean() <= 1
    assert found[:, 0].mean() == approx(0.7 + bias, abs=0.02)


def test_with_many_domains_it_is_students_prediction_interval():
    misses = np.random.default_rng(0).normal(-0.1, 0.05, 400)
    margin = scipy.stats.t(399).ppf(0.95) * misses.std(ddof=1) * np.sqrt(1 + 1 / 400)
    centre = 0.7 + misses.mean()
    expected = centre, centre - margin, centre + margin
    assert estimate(case(), [*map(case, misses)], ACCURACY, RECORD) == approx(expected, abs=1e-3)


def test_with_no_domains_it_is_the_public_records_and_a_loss_reaches_up():
    spread = 0.02 + 0.01 * np.sqrt(2 / np.pi)
    worse, better = RECORD.below * spread, RECORD.above * spread
    assert estimate(case(), [], ACCURACY, RECORD) == approx((0.7, 0.7 - worse, 0.7 + better))
    assert estimate(case(), [], Goal("cost", 1), RECORD) == approx((0.7, 0.7 - better, 0.7 + worse))


@pytest.mark.parametrize("beyond", [{"distance": 0.55}, {"horizon": 4}])
def test_four_times_as_far_out_as_any_held_out_domain_doubles_the_range(beyond):
    usual = {"distance": 0.1, "horizon": 1}
    evidence = [case(miss, **usual) for miss in (-0.05, 0.05) * 3]
    near, far = (
        domain_record(case(**usual | more), evidence, ACCURACY, RECORD) for more in ({}, beyond)
    )
    assert (near.further_out, far.further_out) == (False, True)
    assert far.high - far.low == approx(2 * (near.high - near.low))


def test_in_time_order_only_the_recent_past_is_evidence():
    assert evidence_for(15, list(range(20))) == list(range(7, 15))
    assert evidence_for(None, [None] * 3) == [0, 1, 2]


@pytest.mark.parametrize(
    ("target", "goal", "alert"),
    [
        (case(expected=0.69), ACCURACY, False),
        (case(expected=0.65), ACCURACY, True),
        (case(-0.05), ACCURACY, True),
        (case(0.1), ACCURACY, False),
        (case(0.1), Goal("cost", 1), True),
        (case(-0.1), Goal("cost", 1), False),
    ],
)
def test_an_alert_needs_a_change_for_the_worse_that_matters(target, goal, alert):
    assert (
        domain_record(target, [case(miss) for miss in (-0.01, 0.01) * 3], goal, RECORD).alert
        is alert
    )


def test_labels_count_by_their_precision_unless_they_contradict_the_other_domains():
    prior = Estimate(0.7, 0.7 - 1.645 * 0.04, 0.7 + 1.645 * 0.04)
    found = with_labels(prior, Estimate(0.76, 0.76 - 1.96 * 0.06, 0.76 + 1.96 * 0.06), ACCURACY)
    # Rejection sampling from the prior, by the labels' likelihood.
    rng = np.random.default_rng(0)
    drawn = 0.7 + 1.645 * 0.04 / scipy.stats.t(3).ppf(0.95) * rng.standard_t(3, 200_000)
    kept = drawn[rng.random(len(drawn)) < np.exp(-(((drawn - 0.76) / 0.06) ** 2) / 2)]
    assert found == approx(np.quantile(kept, [0.5, 0.05, 0.95]), abs=2e-3)
    assert with_labels(prior, Estimate(0.4, 0.3, 0.5), ACCURACY) == (0.4, 0.3, 0.5)
    assert with_labels(prior, Estimate(0.71, 0.7, 0.72), ACCURACY) == (0.71, 0.7, 0.72)


def weights(*gains):
    metric = 0.7 + np.column_stack([np.zeros(len(gains[0])), *gains])
    return blend(metric, 1 - metric, np.full(len(metric), 1000))


def test_pooling_is_left_only_for_a_gain_beyond_the_noise_between_domains():
    assert list(weights([0.2, -0.15, 0.1, -0.1, 0.05])) == [1, 0]
    assert list(weights([0.02, 0.025, 0.015, 0.02, 0.02])) == [0, 1]
    assert list(weights([0.01])) == [1, 0]


def test_near_ties_are_blended_and_losers_are_not():
    found = weights([0.1, 0.12, 0.08, 0.1], [0.11, 0.1, 0.09, 0.1], [0.03, 0.03, 0.03, 0.03])
    assert found == approx([0, 0.5, 0.5, 0], abs=0.02)


def test_the_standard_error_between_equal_domains_is_the_usual_one():
    gains = np.random.default_rng(0).normal(0, 0.1, (50, 2))
    mean, error = mean_and_error(gains, np.full(50, 500))
    assert (mean, error) == (approx(gains.mean(0)), approx(scipy.stats.sem(gains), rel=0.01))


@pytest.mark.parametrize(
    ("held", "missed", "passed"), [(5, 0, True), (4, 1, True), (3, 2, None), (2, 3, False)]
)
def test_ranges_that_often_missed_do_not_support_the_next_one(held, missed, passed):
    records = [
        DomainRecord(name="", rows=100, measured=value, low=0.7, high=0.9)
        for value in [0.8] * held + [0.5] * missed
    ]
    own = OwnDomains.of({case(0.0): [case(0.0)] * 5}, records, Goal(), RECORD)
    assert own.checks[-1].passed is passed


def test_a_constants_error_agrees_with_the_estimated_r2():
    def figures(estimate, baseline):
        return MetricFigures(estimate=estimate, range=None, baseline=baseline)

    found = with_coherent_constant({"rmse": figures(3.0, 2.5), "r2": figures(0.75, 0.0)})
    assert (found["rmse"].estimate, found["rmse"].baseline) == approx((3.0, 6.0))


def test_one_large_miss_widens_the_range_and_is_not_taken_for_a_bias():
    found = estimate(case(), [case(-0.2)], ACCURACY, RECORD)
    assert found.low < 0.7 - 0.2 < 0.6 < found.value < 0.7 < found.high
