"""Telling domains apart, against LightGBM, scikit-learn and SciPy used directly."""

import lightgbm
import numpy as np
import pytest
import scipy.spatial
import scipy.special
import scipy.stats
from pytest import approx
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, roc_auc_score

from raydal.features.scaling import Scaling
from raydal.shift import domains
from raydal.shift.domains import (
    DomainClassifier,
    Remoteness,
    correlation_similarity,
    tree_divergence,
)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def trees(source, target, rounds, **parameters):
    """Trees for which the two domains weigh the same."""
    truth = np.repeat([0, 1], [len(source), len(target)])
    weights = len(truth) / 2 / np.bincount(truth)[truth]
    data = lightgbm.Dataset(np.vstack([source, target]), truth, weight=weights)
    fixed = {"objective": "binary", "lambda_l2": 1, "verbosity": -1, "num_threads": 1}
    return lightgbm.train(fixed | parameters, data, rounds)


def test_the_tree_divergence_is_log_2_less_the_test_loss():
    source, target = normal(0, 2500, 2), normal(1, 600, 2) + 1
    probe = trees(source[:2000:2], target[::2], 15, learning_rate=0.3, num_leaves=4)
    losses = [
        log_loss([n] * len(x), probe.predict(x), labels=[0, 1])
        for n, x in enumerate([source[1:2000:2], target[1::2]])
    ]
    assert tree_divergence(source, target) == approx(np.log(2) - np.mean(losses))
    assert tree_divergence(source, normal(1, 2000, 2)) == approx(0, abs=0.03)
    assert tree_divergence(source, target + 50) == approx(np.log(2), abs=0.02)


@pytest.mark.parametrize(("rows", "target_rows", "leaf_rows"), [(5100, 400, 20), (200, 71, 11)])
def test_each_row_gets_its_ratio_from_trees_of_the_other_rows(rows, target_rows, leaf_rows):
    """The first feature is constant, and the last is not to be used."""
    source = normal(0, rows, 4) * [0, 1, 1, 1]
    target = (normal(1, target_rows, 4) + 1) * [0, 1, 2, 1]
    found, gains = DomainClassifier.fit(source, target, np.arange(4) < 3, 2**40), 0
    parameters = {
        "learning_rate": 0.25,
        "num_leaves": 8,
        "max_bin": 31,
        "min_data_in_leaf": leaf_rows,
    }
    for half in (0, 1):
        fitted = trees(source[half:5000:2, 1:3], target[half::2, 1:3], 25, **parameters)
        gains += fitted.feature_importance("gain")
        for ratios, x in [(found.source, source), (found.target, target)]:
            expected = fitted.predict(x[1 - half :: 2, 1:3], raw_score=True)
            np.testing.assert_allclose(ratios[1 - half :: 2], expected, atol=1e-6)
    assert found.gains == approx([0, *gains, 0])


def test_without_features_the_domains_are_alike():
    found = DomainClassifier.fit(normal(0, 50, 2), normal(1, 30, 2) + 9, np.zeros(2, bool), 0)
    assert (found.outside, found.separation().value, {*found.importance_weights}) == (0, 0, {1})


def test_the_shares_outside_and_the_importance_weights_by_hand():
    found = DomainClassifier(np.log([0.5, 1.5, 100]), np.log([0.1, 10**0.5, 10, 10.1, 1000]), None)
    assert (found.outside, found.partly_outside) == approx((2 / 5, 3.5 / 5))
    assert found.importance_weights == approx(np.array([0.5, 1.5, 10]) / 4)


@pytest.mark.parametrize("weights", [None, np.arange(60) % 3 + 1.0])
def test_the_separation_is_the_area_under_the_roc_curve(weights):
    source, target = normal(0, 60).round(1), normal(1, 40).round(1) + 1
    found, own = DomainClassifier(source, target, None).separation(weights), np.ones(60)
    own, rows = (own, 60) if weights is None else (weights, 120**2 / 280)
    area = roc_auc_score(np.arange(100) >= 60, [*source, *target], sample_weight=[*own, *[1] * 40])
    assert (found.value, found.noise) == approx((area - 0.5, ((1 / rows + 1 / 40) / 12) ** 0.5))


def test_the_remoteness_is_that_of_a_k_d_tree():
    source, target = normal(0, 2600, 3), normal(1, 1300, 3) ** 3 + 1
    scaling = Scaling.fit(source[:2500])
    held_out, known = scaling(source[:625]), scaling(source[625:2500])
    tree = scipy.spatial.KDTree(known)
    least = scipy.spatial.distance.cdist(known, known).mean() / 100
    spacing = tree.query(known, 6)[0][:, 1:].mean(1)

    def median(x):
        distances, neighbours = tree.query(x, 5)
        return np.median(
            np.log((distances.mean(1) + least) / (spacing[neighbours].mean(1) + least))
        )

    views = scaling(target[:1250]), Scaling.fit(target[:1250])(target[:1250])
    expected = [abs(median(x) - median(held_out)) for x in views]
    assert Remoteness.of(source, target) == approx(expected, abs=1e-5)
    in_part = abs(median(np.c_[views[1][:, :1], views[0][:, 1:]]) - median(held_out))
    found = Remoteness.of(source, target, np.array([True, False, False]))
    assert found == approx([expected[0], in_part], abs=1e-5)
    assert found.lowered_by == approx(expected[0] - in_part, abs=1e-5)


def test_constant_rows_are_not_remote():
    assert Remoteness.of(np.ones((40, 2)), np.ones((40, 2))) == (0, 0)


@pytest.mark.parametrize(("standardised", "limit"), [(0, 0.05), (0.5, 0.35), (5, 0.4)])
def test_a_target_lies_among_the_source_below_a_limit(standardised, limit):
    assert Remoteness(limit - 1e-4, standardised).among_source
    assert not Remoteness(limit, standardised).among_source


def similarity(source, target):
    return correlation_similarity(source, target, np.random.default_rng(0))


def test_columns_are_told_from_shuffled_ones_and_units_from_other_units():
    rng = np.random.default_rng(0)
    a, b = np.array_split(rng.permutation(load_digits().data), 2)
    assert similarity(a, 3 * b + 1) == approx(1, abs=0.05)
    assert similarity(a.reshape(-1, 1, 8, 8), b.reshape(-1, 1, 8, 8)) == similarity(a, b)
    assert abs(similarity(a, b[:, rng.permutation(64)])) < 0.1
    assert similarity(normal(0, 500, 20), normal(1, 500, 20)) is None
    assert Remoteness.of(a, b[b[:, 20] > 8]).among_source
    assert not Remoteness.of(a, b + 3).among_source


def correlated(seed, rows, columns=12, mixing=0):
    return normal(seed, rows, columns) @ normal(100 + mixing, columns, columns)


def halves(x):
    above = np.triu_indices(x.shape[1], 1)
    found = [scipy.stats.spearmanr(x[start::2]).statistic[above] for start in (0, 1)]
    return [each - each.mean() for each in found]


def test_the_similarity_is_the_cosine_of_spearmans_correlations():
    source, target = correlated(0, 400), correlated(1, 400) + correlated(2, 400, mixing=1)
    (a, b), (c, d) = halves(source), halves(target)
    expected = (a + b) @ (c + d) / 4 / np.sqrt((a @ b) * (c @ d))
    assert similarity(source, target) == approx(expected, abs=0.003)


def test_a_domain_without_correlations_is_unrelated_only_if_it_has_enough_rows():
    source, target = correlated(0, 500), normal(1, 400, 12)
    (a, b), (c, d) = halves(source), halves(target)
    assert similarity(source, target) == approx((a + b) @ (c + d) / 4 / (a @ b), abs=0.001)
    assert similarity(source, target[:399]) is None


@pytest.mark.parametrize(("cosine", "clear"), [(0.41, True), (0.39, False)])
def test_correlations_are_clear_if_their_halves_agree_by_four_standard_errors(
    cosine, clear, monkeypatch
):
    first, second = np.zeros((2, 100))
    first[0], second[:2] = 2, (3 * cosine, 3 * (1 - cosine**2) ** 0.5)
    found = iter([first, second] * 2)
    monkeypatch.setattr(domains, "_correlations", lambda x: next(found))
    assert (similarity(normal(0, 9, 6), normal(1, 9, 6)) is not None) == clear


@pytest.mark.parametrize(("columns", "compared"), [(5, []), (6, [6] * 4), (410, [400] * 4)])
def test_from_6_to_400_columns_that_vary_in_either_domain_are_compared(
    columns, compared, monkeypatch
):
    shapes = []
    monkeypatch.setattr(domains, "_correlations", lambda x: shapes.append(x.shape) or np.ones(1))
    source = np.c_[normal(0, 5010, columns), np.ones(5010)]
    similarity(source, source * (np.arange(columns + 1) > 0))
    assert shapes == [(2500, count) for count in compared]


def test_domains_with_no_varying_column_in_common_are_unrelated():
    assert similarity(normal(0, 50, 2) * [1, 0], normal(1, 50, 2) * [0, 1]) == 0
