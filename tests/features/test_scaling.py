"""Standard units, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from raydal.features.coding import Coding, Input
from raydal.features.scaling import (
    FeatureOrigins,
    Projection,
    Scaling,
    each_by_itself,
    moments,
    varying_features,
    winsorised,
)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def compressed(z):
    return 4 * np.arcsinh(np.asarray(z) / 4)


@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_scaling_removes_units_and_ranks_remove_any_rising_function(seed, scale, offset):
    x = normal(seed, 50, 3)
    moved, bent = (x + offset) * scale, np.exp(x.round(1)) * scale
    np.testing.assert_allclose(
        Scaling.fit(moved)(moved), compressed(scipy.stats.zscore(x)), atol=1e-5
    )
    expected = compressed(scipy.stats.zscore(scipy.stats.rankdata(bent, axis=0)))
    np.testing.assert_allclose(Scaling.fit(bent, ranks=True)(bent), expected, atol=1e-5)


@given(st.integers(0, 1000), st.integers(30, 12_000), st.sampled_from([9999, -1e12]))
def test_an_outlier_barely_moves_a_scale(seed, rows, outlier):
    x = normal(seed, rows, 2)
    spoilt = x.copy()
    spoilt[3, 0] = outlier
    plain, found = Scaling.fit(x), Scaling.fit(spoilt)
    assert found.deviation[0] < plain.deviation[0] * (1 + 50 / rows)
    assert found.deviation[1] == approx(x[:, 1].std(), rel=0.02)


def test_outliers_are_drawn_in_to_one_range_past_the_tails():
    x = np.array([-1e9, *range(98), 1e9])[:, None]
    assert winsorised(x)[:, 0].tolist() == [1 - 95, *range(98), 96 + 95]


def test_huge_values_stay_finite_and_in_order():
    x = np.array([[-1e99], [-1e9], [0], [1e9], [1e99]])
    found = Scaling(np.zeros(1), np.ones(1))(x)
    assert (found.dtype, np.isfinite(found).all(), (np.diff(found[:, 0]) > 0).all()) == (
        np.float32,
        True,
        True,
    )
    assert found[1:4] == approx(compressed(x[1:4]))


def test_a_rare_flag_keeps_its_scale():
    x = (np.arange(1000) < 2)[:, None].astype(np.uint8)
    assert Scaling.fit(x).deviation == approx([(0.002 * 0.998) ** 0.5])


def test_weights_count_like_copies():
    x, counts = normal(0, 20, 2), np.arange(20) % 3
    copies = x.repeat(counts, 0)
    np.testing.assert_allclose(moments(x, counts), (copies.mean(0), copies.std(0)))
    x, counts = normal(0, 600, 1), 1 + 4 * (normal(0, 600) > 0)
    weighted = Scaling.fit(x, counts, ranks=True)
    copied = Scaling.fit(x.repeat(counts, 0), ranks=True)
    np.testing.assert_allclose(weighted(x), copied(x), atol=1e-5)


@pytest.mark.parametrize("ranks", [False, True])
def test_a_feature_that_is_constant_in_either_domain_is_ignored_in_both(ranks):
    source, target = normal(0, 50, 3) * [1, 0, 1] + 0.1, normal(1, 50, 3) * [1, 1, 0] + 0.7
    for scaling in each_by_itself(source, np.ones(50), target, ranks=ranks):
        assert scaling(normal(2, 9, 3)).any(0).tolist() == [True, False, False]


def test_a_projection_flattens_its_rows():
    x, mean, matrix = normal(0, 5, 2, 3), normal(1, 6), normal(2, 6, 2)
    np.testing.assert_allclose(Projection(mean, matrix)(x), (x.reshape(5, 6) - mean) @ matrix, 1e-6)


@pytest.mark.parametrize(("rows", "enough"), [(100, 1), (1000, 5), (10_000, 20)])
def test_a_feature_varies_if_enough_rows_differ_from_its_median(rows, enough):
    x = np.arange(rows)[:, None] < [0, enough - 1, enough]
    assert varying_features(x * 1.0).tolist() == [2]
    assert varying_features(x[:, :2] * 1.0).tolist() == [0]


INPUTS = (
    Input(name="ward", place=0, levels=("a", "b")),
    Input(name="dose", place=1, flags_gaps=True),
)
ORIGINS = FeatureOrigins.of(Coding(inputs=INPUTS, width=2, named=True))
CODED = np.array([[1, 0, 1, 0], [0, 0, 3, 0], [0, 0, 2, 1], [0, 0, 2, 1]], float)


def test_an_indicator_counts_as_two_deviations_and_a_missing_number_as_the_mean():
    found = ORIGINS.scaling(CODED)(np.array([[1, 1, 3, 0], [0, 0, 99, 1]]))
    assert found == approx(compressed([[1.5, 0, 2**0.5, -1], [-0.5, 0, 0, 1]]))


def test_imputed_values_play_no_part_in_a_domains_own_units():
    target = CODED * [1, 1, 10, 1] + np.outer(CODED[:, 3], [0, 0, 5, 0])
    ours, theirs = ORIGINS.each_by_itself(CODED, np.ones(4), target)
    assert (ours.mean[2], ours.deviation[2], theirs.mean[2], theirs.deviation[2]) == (2, 1, 20, 10)


def test_without_a_rare_category_the_flags_are_numbered_anew():
    kept, rest = ORIGINS.without_rare(CODED * [1, 1, 1, 0])
    assert (kept.tolist(), rest.column.tolist()) == ([True, False, True, True], [0, 1, 1])
    assert (rest.missing_flag.tolist(), rest.features([1]).tolist()) == ([-1, 2, -1], [0, 1, 1])
