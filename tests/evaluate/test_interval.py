import math

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from raydal.ensemble.interval import binomial_interval
from sklearn import metrics

from raydal.evaluate.measured import prediction_powered
from raydal.evaluate.scores import Scored


@pytest.mark.parametrize("rows", [10, 20, 50, 100])
def test_the_limits_cover_and_are_no_wider_than_clopper_and_pearsons(rows):
    counts, truths = np.arange(rows + 1), np.linspace(0.01, 0.99, 99)[:, None]
    low, high = np.array([binomial_interval(k / rows, rows, math.inf) for k in counts]).T
    coverage = (
        scipy.stats.binom.pmf(counts, rows, truths) * (low <= truths) * (truths <= high)
    ).sum(1)
    assert coverage.min() > 0.9
    assert coverage.mean() > 0.95
    exact = np.array([scipy.stats.binomtest(k, rows).proportion_ci() for k in counts]).T
    assert (high - low)[rows // 2 :].mean() < (exact[1] - exact[0])[rows // 2 :].mean()


@pytest.mark.parametrize("others", [50, 2000])
@pytest.mark.parametrize("honest", [True, False], ids=["calibrated", "misleading"])
def test_the_interval_holds_whatever_the_confidence_is_worth_and_gains_by_it(honest, others):
    rng, held, gains = np.random.default_rng(0), [], []
    for _ in range(400):
        chances = rng.choice([0.4, 0.98], 60 + others)
        right = torch.tensor(rng.uniform(size=len(chances)) < chances)
        expected = torch.tensor(chances if honest else 1.38 - chances)
        _, (low, high) = prediction_powered(right[:60], expected[:60], expected[60:], 60)
        held.append(low <= right[60:].double().mean() <= high)
        plain = binomial_interval(float(right[:60].double().mean()), 60, others)
        gains.append((high - low) / (plain[1] - plain[0]))
    assert np.mean(held) >= 0.93
    assert np.mean(gains) < (0.97 if honest else 1.001)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_figures_by_class_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet([1] * classes, 200).round(1), np.arange(200) % classes
    found = Scored.by_labels(torch.tensor(probabilities), torch.tensor(labels)).figures()
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, probabilities.argmax(1))
    aucs = [metrics.roc_auc_score(labels == k, probabilities[:, k]) for k in range(classes)]
    np.testing.assert_allclose(
        [found[k] for k in ("precision", "recall", "auc")], [precision, recall, aucs]
    )
