"""Propositions 3.2 and 3.3, and Remark 3.4."""

import numpy as np
import pytest
from planted import skewed
from samples import certify

import raydal

ROWS = 40_000
MIXING = np.random.default_rng(1).normal(size=(3, 3))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_distinct_eigenvalues_and_skewed_axes_hold(rng):
    found = raydal.second_moment_conditions(
        skewed(rng, ROWS, 3) * [3, 2, 1] @ np.linalg.qr(MIXING).Q
    )
    assert found.holds
    np.testing.assert_allclose(found.eigenvalues, [9, 4, 1], rtol=0.06)
    assert list(found.orders) == [3, 3, 3]
    np.testing.assert_allclose(abs(found.odd_moments), 2 / np.sqrt([0.5, 1.1, 2.42]), rtol=0.1)


def test_tied_eigenvalues_and_a_symmetric_axis_are_named(rng):
    x = np.c_[skewed(rng, ROWS, 3) * [3, 2, 2], rng.normal(size=ROWS)]
    found = raydal.second_moment_conditions(x)
    assert list(found.distinct) == [True, False, True]
    assert (found.skewed[0], found.skewed[3], found.holds) == (True, False, False)


def test_a_higher_moment_shows_skew_where_the_third_is_zero(rng):
    values = np.array([-3.0, -1, 0, 2])
    # Mean and third moment are 0, and the fifth is not.
    shares = np.array([0.05, 0.25, 0.5, 0.2])
    assert np.allclose([shares @ values, shares @ values**3], 0)
    found = raydal.second_moment_conditions(rng.choice(values, (ROWS, 1), p=shares))
    assert found.holds
    assert found.orders[0] > 3


def test_the_standard_error_of_a_gaussians_skew_is_the_textbook_one(rng):
    found = raydal.second_moment_conditions(rng.normal(size=(ROWS, 1)), resamples=400)
    variance = {3: 6, 5: 720, 7: 124_110}[found.orders[0]]
    assert found.standard_errors[0] == pytest.approx(np.sqrt(variance / ROWS), rel=0.3)


def test_one_view_recovers_independent_sources(rng):
    found = raydal.third_moment_conditions(skewed(rng, ROWS, 3) @ MIXING + 7)
    assert (found.rank, found.unique, found.holds) == (3, True, True)
    np.testing.assert_allclose(found.weights, 2 / np.sqrt([0.5, 1.1, 2.42]), rtol=0.1)
    np.testing.assert_allclose(found.factors, MIXING, atol=0.1)


def test_a_gaussian_plane_is_not_pinned_down(rng):
    found = raydal.third_moment_conditions(np.c_[skewed(rng, ROWS, 2), rng.normal(size=(ROWS, 2))])
    assert (found.rank, found.distinct_weights, found.holds) == (2, True, False)
    np.testing.assert_allclose(found.pinned @ found.pinned.T, np.diag([1, 1, 0, 0]), atol=0.05)
    assert raydal.third_moment_conditions(rng.normal(size=(5000, 3))).rank == 0


def test_a_three_fold_rotation_has_no_unique_decomposition(rng):
    angles = 2 * np.pi / 3 * rng.integers(3, size=ROWS)
    x = np.c_[np.cos(angles), np.sin(angles)] + 0.2 * rng.normal(size=(ROWS, 2))
    found = raydal.third_moment_conditions(x)
    assert (found.rank, found.unique, found.pinned.shape[1]) == (2, False, 0)


def topics(rng):
    return rng.dirichlet(np.full(12, 0.3), size=3)


def test_the_topic_model_is_recovered_through_any_invertible_map(rng):
    truth, mixing = topics(rng), rng.normal(size=(12, 12))
    words = raydal.sample_topic_model([0.15, 0.3, 0.55], truth, ROWS)
    found = raydal.third_moment_conditions(*(words @ mixing))
    assert (found.dim, found.holds) == (3, True)
    np.testing.assert_allclose(found.weights**-2, [0.15, 0.3, 0.55], atol=0.02)
    recovered = found.weights[:, None] * found.factors @ np.linalg.inv(mixing)
    np.testing.assert_allclose(recovered, truth, atol=0.02)


def test_two_equal_weights_fail_condition_three(rng):
    found = raydal.third_moment_conditions(
        *raydal.sample_topic_model([0.2, 0.4, 0.4], topics(rng), ROWS)
    )
    assert (found.rank, found.unique, found.distinct_weights) == (3, True, False)
    assert list(found.distinct) == [True, False, False]
    assert found.pinned.shape == (12, 1)


def test_the_conditions_stand_in_a_certificates_output(rng):
    x = skewed(rng, 20_000, 3) * [3, 2, 1]
    result = certify(x, {"diagnostics": True})
    assert result.diagnostics.second_moments.holds
    assert result.diagnostics.third_moments.pinned_dim == 3
    np.testing.assert_allclose(result.axes["eigenvalue"], [9, 4, 1], rtol=0.1)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([np.eye(20)] * 2, "one view or three"),
        ([np.eye(20), np.eye(20), np.eye(21)], "the same shape"),
        ([np.eye(3)], "at least 10 rows"),
        ([np.ones((20, 2))], "all rows are the same"),
    ],
)
def test_refusals(views, message):
    with pytest.raises(raydal.InputError, match=message):
        raydal.third_moment_conditions(*views)
