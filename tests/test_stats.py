"""The shared statistics, against SciPy, scikit-learn and closed forms."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import roc_auc_score

from raydal import stats


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def test_each_group_is_one_draw():
    assert stats.effective_rows(np.array([0, 0, 5, 5, 9, 9])) == 3
    assert stats.effective_rows(np.array([0, 0, 0, 3])) == approx(4**2 / (9 + 1))
    assert stats.effective_rows(np.array([0, 0, 3]), np.array([1, 1, 6])) == approx(8**2 / (4 + 36))


@pytest.mark.parametrize(("count", "rows"), [(0, 20), (7, 100), (19, 20), (20, 20)])
def test_the_limits_are_clopper_and_pearsons(count, rows):
    one_sided = scipy.stats.binomtest(count, rows, alternative="less")
    assert stats.upper_limit(count / rows, rows) == approx(one_sided.proportion_ci().high)
    assert stats.upper_limit(count / rows, rows, 0.001) == approx(
        one_sided.proportion_ci(0.999).high
    )
    assert stats.interval(count / rows, rows) == approx(
        scipy.stats.binomtest(count, rows).proportion_ci()
    )


@given(st.floats(0, 0.99), st.floats(2.5, 900), st.integers(1, 500))
def test_the_limit_for_new_rows_is_a_quantile_of_the_beta_binomial(proportion, rows, new_rows):
    count = scipy.stats.betabinom.ppf(
        0.97, new_rows, proportion * rows + 1, (1 - proportion) * rows
    )
    assert stats.upper_limit(proportion, rows, 0.03, new_rows) == count / new_rows


@pytest.mark.parametrize(
    ("rate", "rows", "new_rows"), [(0.02, 50, 37), (0.1, 300, 5000), (0.5, 20, 20)]
)
def test_the_limit_covers_new_rows_95_times_in_100(rate, rows, new_rows):
    counts = np.arange(rows + 1)
    limits = [
        round(stats.upper_limit(k / rows, rows, new_rows=new_rows) * new_rows) for k in counts
    ]
    assert (
        scipy.stats.binom.pmf(counts, rows, rate) @ scipy.stats.binom.cdf(limits, new_rows, rate)
        >= 0.95
    )


def test_for_many_new_rows_the_limit_is_the_populations():
    assert stats.upper_limit(0.07, 100, new_rows=200_000) == approx(
        stats.upper_limit(0.07, 100), abs=1e-3
    )


def test_an_unknown_proportion_has_no_limit():
    assert stats.upper_limit(np.nan, 50) == stats.upper_limit(np.nan, 50, new_rows=9) == 1


@given(st.integers(0, 30), st.integers(0, 80))
def test_the_p_value_of_an_excess_is_fishers(count, earlier):
    test = scipy.stats.fisher_exact([[count, 30 - count], [earlier, 80 - earlier]], "greater")
    assert stats.excess_p_value(count, 30, earlier / 80, 80) == approx(test.pvalue)


def test_a_distance_is_significant_past_four_standard_errors():
    assert [stats.Distance(value, 0.25).significant for value in (1, 1.001, -9)] == [
        False,
        True,
        False,
    ]


def test_pairwise_distances_are_scipys():
    a, b = normal(0, 30, 4), normal(1, 20, 4)
    np.testing.assert_allclose(
        stats.pairwise_distances(a, np.r_[a, b]), cdist(a, np.r_[a, b]), atol=1e-6
    )


def test_the_energy_distance_is_the_u_statistic_and_near_scipys():
    a, b = normal(0, 1600, 1), normal(1, 1500, 1) + 1
    found, between = stats.energy_distance(a, b).value, cdist(a[:1500], b).mean()
    assert found == approx(2 - (pdist(a[:1500]).mean() + pdist(b).mean()) / between)
    weights = np.exp(a[:1500, 0] / 2)
    expected = (
        scipy.stats.energy_distance(a[:1500, 0], b[:, 0], weights) ** 2
        / (weights @ cdist(a[:1500], b) / weights.sum()).mean()
    )
    assert stats.energy_distance(a, b, weights).value == approx(expected, abs=2e-3)


@pytest.mark.parametrize("columns", [1, 20])
def test_the_energy_distances_noise_is_its_spread_between_samples_of_one_distribution(columns):
    weights, samples = 1 + np.arange(100) % 3, normal(0, 2000, 160, columns)
    found = [stats.energy_distance(x[:100], x[100:], weights) for x in samples]
    values, noises = np.array([(each.value, each.noise) for each in found]).T
    assert noises.mean() == approx(values.std(), rel=0.15)
    assert abs(values.mean()) < 0.1 * values.std()
    assert np.mean([each.significant for each in found]) <= 0.02


def test_equal_constants_are_at_no_distance():
    assert stats.energy_distance(np.zeros((9, 2)), np.zeros((5, 2))) == stats.Distance(0, 0)


@pytest.mark.parametrize("weights", [[0, 0, 0], [0, 1, 0], [1e-9, 1, 0]])
def test_weights_that_leave_one_row_or_none_cannot_make_samples_alike(weights):
    a = normal(0, 3, 2).astype(np.float32)
    assert stats.energy_distance(a, a, np.array(weights)) == stats.Distance(2, 0)


@given(st.integers(0, 1000))
def test_the_ks_distance_is_scipys_with_ties(seed):
    a, b = normal(seed, 40).round(1), normal(seed + 1, 25).round(1) + 0.5
    assert stats.ks_distance(a, b) == approx(scipy.stats.ks_2samp(a, b).statistic)


def test_the_standardised_ks_distance_of_two_values_is_the_root_of_chi_squared():
    a, b = np.repeat([0, 1], [30, 10]), np.repeat([0, 1], [10, 15])
    test = scipy.stats.chi2_contingency([[30, 10], [10, 15]], correction=False)
    assert stats.ks_distance(a, b, standardised=True) == approx(test.statistic**0.5)
    assert stats.ks_distance(0 * a, 0 * b, standardised=True) == 0


def test_the_ks_limit_is_a_quantile_of_kolmogorovs_distribution():
    assert stats.ks_limit(300, 600, 0.001) == approx(scipy.stats.kstwobign.isf(0.001) / 200**0.5)


@given(st.integers(0, 1000))
def test_the_auc_is_scikit_learns_with_ties_and_weights(seed):
    scores, (positive, negative) = normal(seed, 50).round(1), normal(seed + 1, 2, 50) ** 2
    expected = roc_auc_score(
        [1] * 50 + [0] * 50, [*scores] * 2, sample_weight=[*positive, *negative]
    )
    assert stats.auc(scores, positive, negative) == approx(expected)
    assert np.isnan(stats.auc(scores, positive, 0 * negative))
