"""Changes of units on exact quantiles, where every threshold can be met from both sides."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

from raydal import stats
from raydal.shift import units
from raydal.shift.units import unit_changes

LEVELS = np.random.default_rng(0).permutation(np.arange(5000) + 0.5) / 5000
NORMAL, UNIFORM = scipy.stats.norm.ppf(LEVELS), (LEVELS - 0.5) * 12**0.5
OTHER = np.roll(NORMAL, 1)
"""With 5,000 rows a domain, the standard error is 0.02."""
WIDER = 1.25 * np.exp(4 * 0.02)


@pytest.fixture
def left(monkeypatch):
    """The joint distances that the test gives in turn, and then 0."""
    given = []
    monkeypatch.setattr(
        stats, "energy_distance", lambda a, b: given.pop(0) if given else stats.Distance(0, 1)
    )
    return given


def found(source, target):
    """The numbers of the changed features, of the gross ones, and of those with other spreads."""
    masks = unit_changes(np.column_stack(source), np.column_stack(target))
    return [np.flatnonzero(mask).tolist() for mask in masks]


@pytest.mark.parametrize(
    ("x", "factor", "offset", "expected"),
    [
        (NORMAL, 1, 0, "---"),
        (NORMAL, WIDER * 0.999, 0, "---"),
        (NORMAL, WIDER * 1.001, 0, "c--"),
        (NORMAL, 0.334, 0, "---"),
        (NORMAL, 0.333, 0, "c--"),
        (UNIFORM, 1, 0.2 * 12**0.5 - 1e-4, "---"),
        (UNIFORM, 1, 0.2 * 12**0.5 + 1e-4, "c--"),
        (UNIFORM, 1, -0.2 * 12**0.5 - 1e-4, "c--"),
        (NORMAL, 3.99, 0, "c--"),
        (NORMAL, 4.01, 0, "c-s"),
        (NORMAL, 1 / 4.01, 0, "c-s"),
        (NORMAL, 7.99, 0, "c-s"),
        (NORMAL, 8.01, 0, "cgs"),
        (NORMAL, 1 / 8.01, 0, "cgs"),
        (3 * NORMAL + 5, 1, 3 * 7.99, "c--"),
        (3 * NORMAL + 5, 1, -3 * 8.01, "cg-"),
        (NORMAL, 0, 5, "---"),
        (0 * NORMAL, 1, 5, "---"),
        ((NORMAL > 0) * 1.0, 1, 0, "---"),
    ],
)
def test_a_feature_must_move_further_than_a_selection_could(x, factor, offset, expected, left):
    assert found([x], [x * factor + offset]) == [[] if mark == "-" else [0] for mark in expected]


@pytest.mark.parametrize("edge", [0, 1])
def test_values_at_the_sources_extremes_are_within_its_range(edge, left):
    binary = (LEVELS < 0.5) * 1.0
    assert found([binary], [binary / 2 + edge / 2])[0] == []


def standard(x):
    return 4 * np.arcsinh(x / 4)


def wasserstein(a, b):
    """On 200 quantiles."""
    return np.abs(np.sort(standard(a))[12::25] - np.sort(standard(b))[12::25]).mean()


def bent(distance):
    """Standardised values whose shape is so far from the uniform one."""

    def values(power):
        return scipy.stats.zscore(LEVELS**power)

    return values(scipy.optimize.brentq(lambda p: wasserstein(UNIFORM, values(p)) - distance, 1, 3))


@pytest.mark.parametrize(("distance", "changed"), [(0.06999, [0]), (0.07001, [])])
def test_a_feature_must_keep_its_shape(distance, changed, left):
    assert found([UNIFORM], [2 * bent(distance)])[0] == changed


def shifted_by(gap, x):
    return x + scipy.optimize.brentq(lambda offset: wasserstein(UNIFORM, x + offset) - gap, 0, 1)


@pytest.mark.parametrize(
    ("shape", "gap", "changed"),
    [(0.01, 0.0799, [0]), (0.01, 0.0801, [0, 1]), (0.06, 0.1199, [0]), (0.06, 0.1201, [0, 1])],
)
def test_a_smaller_change_counts_beside_a_sure_one(shape, gap, changed, left):
    moved = shifted_by(gap, bent(shape))
    assert found([OTHER, UNIFORM], [OTHER * 10, moved])[:2] == [changed, changed]
    assert found([OTHER, UNIFORM], [OTHER, moved])[:2] == [[], []]


@pytest.mark.parametrize(("ratio", "changed"), [(3.99, []), (4.01, [0])])
def test_a_sure_change_is_four_times_the_change_of_shape(ratio, changed, left, monkeypatch):
    monkeypatch.setattr(units, "_OUT_OF_RANGE", 0)
    assert found([UNIFORM], [shifted_by(ratio * 0.06, bent(0.06))])[0] == changed


@pytest.mark.parametrize(("distance", "changed"), [(4.0, []), (4.01, [0])])
def test_the_ranks_must_differ_too(distance, changed, left, monkeypatch):
    monkeypatch.setattr(
        stats,
        "ks_distance",
        lambda a, b, standardised: distance * standardised * (b[0] == 2 * a[0]),
    )
    assert found([NORMAL], [2 * NORMAL])[0] == changed


@pytest.mark.parametrize(
    ("distances", "changed"),
    [([(0.00499, 0)], [0, 1]), ([(0.005, 0), (1, 1)], [0]), ([(0.005, 0), (0.005, 0)], [])],
)
def test_the_features_must_be_aligned_jointly_or_else_the_sure_ones(distances, changed, left):
    left += [stats.Distance(*each) for each in distances]
    assert found([NORMAL, OTHER], [2 * NORMAL, OTHER + 0.5])[0] == changed


def test_the_joint_test_is_of_blurred_rows(monkeypatch):
    seen = []
    monkeypatch.setattr(stats, "energy_distance", lambda *x: seen.extend(x) or stats.Distance(0, 1))
    found([NORMAL], [2 * NORMAL])
    assert [(x[:, 0] - standard(NORMAL[:1500])).std() for x in seen] == pytest.approx(
        [0.25] * 2, abs=0.015
    )


def test_columns_that_keep_their_shapes_and_lose_their_correlation_have_no_other_units():
    assert found([NORMAL, NORMAL], [2 * NORMAL, 2 * NORMAL])[0] == [0, 1]
    assert found([NORMAL, NORMAL], [2 * NORMAL, -2 * NORMAL])[0] == []


def test_only_the_first_5000_rows_are_read(left):
    source, target = np.append(NORMAL, 9 * NORMAL), np.append(2 * NORMAL, UNIFORM)
    assert found([source], [target]) == [[0], [], []]


@pytest.mark.parametrize("seed", range(5))
def test_sampling_noise_in_sparse_and_heavy_tailed_columns_is_no_change_of_units(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, (1000, 200)) * (rng.uniform(size=(1000, 200)) < 0.05)
    x[:, 7] = np.append(rng.normal(0, 1, 500), rng.normal(50, 5, 500))
    assert found(x[:500].T, x[500:].T)[0] == [7]
