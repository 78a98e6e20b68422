"""The label bound of `certify`, on planted symmetries."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import mirrored_labels
from samples import certify, embeddings

from raydal.certification.features import choose_features
from raydal.certification.label_bound import Changes, label_bound

ALONE = {"rival": False}


@given(st.lists(st.integers(0, 400), min_size=5, max_size=5))
def test_the_bound_is_twice_the_worst_trials_exact_limit(counts):
    bound, confidence = label_bound([Changes(count, 1000) for count in counts], 0.05)
    level = 1 - 2 * (0.05 - 1 / 32) / 5
    limit = scipy.stats.binomtest(max(counts), 1000).proportion_ci(level).high
    assert (bound, confidence) == pytest.approx((2 * limit, 0.95))


@pytest.mark.parametrize("whiten", ["each", "once"])
def test_a_symmetry_that_changes_labels_is_within_the_bound(whiten):
    data = mirrored_labels(np.random.default_rng(0), 6000, 0.2)
    result = certify(data, ALONE, whiten=whiten, delta=0.002)
    assert 0.2 < result.label_bound < 0.55
    assert result.label_trials.accuracy > 0.98


def test_a_symmetry_that_changes_none_is_harmless():
    result = certify(mirrored_labels(np.random.default_rng(0), 6000, 0), delta=0.002)
    assert (result.verdict, result.symmetric_columns) == ("ambiguous", ["0"])
    assert result.label_bound < 0.03


def test_it_reaches_labels_in_dimensions_that_the_verdict_drops():
    """The rows are independent, though those of one topic are so alike as to pass for copies."""
    (x, topics) = embeddings(0, 9000, 72)
    rough = ALONE | {"moments.mixtures": 0, "check_order": False}
    plain = certify((x, topics % 3), rough, restarts=8)
    assert plain.dim == 27 < 50 < plain.label_trials.dim
    assert plain.label_bound < 0.1 < 0.9 < plain.label_trials.accuracy
    sign = np.random.default_rng(0).choice([-1, 1], len(x))
    assert certify((np.c_[x, 0.28 * sign], sign), rough, restarts=8).label_bound > 0.9


def test_hundreds_of_dimensions_serve_the_label_bound_and_a_dead_one_is_noted():
    x = torch.from_numpy(embeddings(0, 1000, 200)[0])
    x[:, 7] *= 1e-5
    features = choose_features([x], 150, None, str)
    assert (features.dim, features.label_dim) == (22, 150)
    assert features.notes[0].endswith("standardise=true: 7")


def test_a_classifier_that_learnt_nothing_vouches_for_nothing():
    rng = np.random.default_rng(0)
    result = certify((rng.normal(size=(6000, 2)), rng.random(6000) < 0.05), ALONE)
    assert result.label_bound < 0.05
    assert "at most" not in str(result).splitlines()[1]
