"""What labelled target rows measure, against SciPy's distributions and tests."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from evaluate.by_hand import TRUTH, diverged, flipped, labelled, limit, member, names, pooled
from pytest import approx

from raydal.evaluate.measured import (
    accuracy_interval,
    prediction_powered,
    premise_check,
    without_rejected,
)


@pytest.mark.parametrize("rows", [10, 20, 50, 100])
def test_the_limits_cover_and_are_no_wider_than_clopper_and_pearsons(rows):
    counts, truths = np.arange(rows + 1), np.linspace(0.01, 0.99, 99)[:, None]
    low, high = np.array([accuracy_interval(k / rows, rows, math.inf) for k in counts]).T
    coverage = (
        scipy.stats.binom.pmf(counts, rows, truths) * (low <= truths) * (truths <= high)
    ).sum(1)
    assert coverage.min() > 0.9
    assert coverage.mean() > 0.95
    exact = [
        scipy.stats.beta.ppf(0.025, counts, rows - counts + 1),
        np.nan_to_num(scipy.stats.beta.ppf(0.975, counts + 1, rows - counts), nan=1),
    ]
    assert (high - low)[rows // 2 :].mean() < (exact[1] - exact[0])[rows // 2 :].mean()


def test_the_lower_limit_is_jeffreys_on_both_samples_together():
    """60 labelled rows and 120 others are worth 40."""
    expected = scipy.stats.beta.ppf([0.025, 0.975], [30.5, 31.5], [10.5, 9.5])
    assert accuracy_interval(0.75, 60, 120) == approx(expected)
    assert accuracy_interval(1, 60, 120) == approx((0.025 ** (1 / 40), 1))


def test_the_interval_reaches_an_end_that_the_labels_cannot_rule_out():
    """All other rows may well be right after one error, and wrong after no success."""
    assert (
        accuracy_interval(0, 32, math.inf)[0] == accuracy_interval(0.99 / 32, 32, math.inf)[0] == 0
    )
    assert accuracy_interval(1 / 32, 32, math.inf)[0] > 0
    assert accuracy_interval(1 - 1.49 / 32, 32, math.inf)[1] == 1
    assert accuracy_interval(1 - 1.5 / 32, 32, math.inf)[1] < 1


@pytest.mark.parametrize("others", [50, 2000])
@pytest.mark.parametrize("honest", [True, False], ids=["calibrated", "misleading"])
def test_the_interval_holds_whatever_the_confidence_is_worth_and_gains_by_it(honest, others):
    rng, held, gains = np.random.default_rng(0), [], []
    for _ in range(1500):
        chances = rng.choice([0.4, 0.98], 60 + others)
        right = (rng.uniform(size=len(chances)) < chances).astype(float)
        expected = chances if honest else 1.38 - chances
        _, (low, high) = prediction_powered(right[:60], expected[:60], expected[60:], 60)
        held.append(low <= right[60:].mean() <= high)
        plain = accuracy_interval(right[:60].mean(), 60, others)
        gains.append((high - low) / (plain[1] - plain[0]))
    assert np.mean(held) >= 0.93
    assert np.mean(gains) < (0.97 if honest else 1.001)


@pytest.mark.parametrize(
    ("right", "expected", "others", "estimate", "variance_left"),
    [
        # The covariance is 0.05 and the sample variance 0.4 / 3, so the slope is 0.375.
        ([1, 1, 0, 0], [1, 0.4, 0.8, 0.2], [], 0.5, 1),
        ([1, 1, 0, 0], [1, 0.4, 0.8, 0.2], [0.9, 0.7], 0.5 + 0.375 * 0.2, 0.90625),
        ([1, 1, 0, 0], [0.2, 0.4, 0.8, 1], [0.9, 0.7], 0.5, 1),
        ([1, 1, 0, 0], [0.55, 0.55, 0.45, 0.45], [0.9, 0.7], 0.8, 0.81),
        ([1, 1, 0, 0], [0.8, 0.8, 0.2, 0.2], [0.9, 0.7], 0.8, 0.7),
        ([1, 1, 1, 0], [0.6, 0.6, 0.6, 0.2], [1, 1], 1, 0.7),
        ([1, 0, 0, 0], [0.8, 0.4, 0.4, 0.4], [0, 0], 0, 0.7),
        ([1, 1, 1, 1], [1, 0.4, 0.8, 0.2], [0.9, 0.7], 1, 1),
        ([1, 1, 0, 0], [0.5, 0.5, 0.5, 0.5], [0.9, 0.7], 0.5, 1),
    ],
)
def test_the_prediction_powered_estimate_by_hand(right, expected, others, estimate, variance_left):
    others = np.tile(others, 50)
    found, span = prediction_powered(np.array(right, float), np.array(expected), others, 30)
    assert found == approx(estimate)
    assert span == approx(accuracy_interval(estimate, 30 / variance_left, len(others) or math.inf))


def test_a_rejected_member_leaves_the_set_and_the_floor_rises():
    before = pooled(member("a", flipped(6)), member("b"), member("c", flipped(36)))
    witnesses = [member("d", flipped(2)), member("e", flipped(40))]
    before = replace(before, members=[*before.members, *witnesses], witnesses=witnesses)
    after = without_rejected(replace(before, measurements=3), labelled())
    assert [names(each) for each in (after.kept, after.rejected, after.witnesses)] == [
        ["a", "b"],
        ["c"],
        ["d"],
    ]
    assert (after.measurements, before.floor(TRUTH)) == (6, approx(1 - limit(0.1) - 0.4))
    assert after.floor(TRUTH) == approx(1 - limit(0.1, 0.05 / 6) - 0.06)


def test_members_are_rejected_by_a_binomial_test_of_their_limits():
    truth, counts = np.arange(5000) % 2, np.arange(690, 730)
    members = [member(str(count), flipped(count, truth=truth)) for count in counts]
    sample = labelled(np.append(truth[:4000], 1 - truth[4000:]), counted=4000, effective_rows=4000)
    after = without_rejected(pooled(*members), sample)
    holds = scipy.stats.binom.sf(counts - 1, 4000, limit(0.1, 0.025)) >= 0.025
    assert 0 < holds.sum() < len(counts)
    assert names(after.kept) == [str(count) for count in counts[holds]]


def test_labels_that_reject_every_member_void_the_set_unless_they_are_no_sample():
    worst = pooled(member("a", flipped(40)), member("b", flipped(50)))
    after = without_rejected(worst, labelled())
    assert (after.no_floor.cause, after.floor(TRUTH), after.confidence(TRUTH)) == (
        "refuted",
        None,
        None,
    )
    assert without_rejected(worst, labelled(doubt="why")) is worst
    assert premise_check(worst, labelled(doubt="why")).passed is None
    empty = pooled(diverged("a"))
    assert without_rejected(empty, labelled()) is empty


def test_the_premise_is_judged_by_fishers_exact_test():
    truth, seen = np.arange(2000) % 2, set()
    for wrong in range(220, 260):
        worst = pooled(member("a", flipped(wrong, truth=truth)), member("b", 1 - truth))
        table = [[wrong, 2000 - wrong], [100, 900]]
        p = scipy.stats.fisher_exact(table, alternative="greater").pvalue
        seen.add(expected := True if p > 0.1 else None if p > 0.025 else False)
        assert premise_check(worst, labelled(truth)).passed is expected
    assert len(seen) == 3


def test_related_labelled_rows_are_weaker_evidence():
    worst = pooled(member("a", flipped(15)), member("b", flipped(30)))
    assert premise_check(worst, labelled()).passed is False
    assert premise_check(worst, labelled(effective_rows=8.2)).passed is True


def test_the_finding_names_the_most_plausible_member_or_else_the_best():
    def finding(wrong):
        members = (
            member("a", flipped(wrong), error=0.02),
            member("b", flipped(wrong + 6), error=0.2),
        )
        return premise_check(pooled(*members), labelled()).finding

    assert (
        finding(6)
        == "a model is wrong on 20% of the labelled target rows, against 20% on the source"
    )
    assert finding(21).startswith(
        "even the best model is wrong on 35% of the labelled target rows, against 2% "
    )
