"""Dependent rows, near-symmetries, and why `certify` is undecided."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import series, skewed, skewed_classes
from samples import certify, clusters, codes

from raydal.certification.certificate import _whitening
from raydal.certification.moments import MomentObjective
from raydal.certification.two_sample import degrees_of_freedom, mismatch
from raydal.data.series import correlation_length


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("correlation", [0.5, 0.9, 0.99, -0.9])
def test_a_series_memory_is_near_its_closed_form(rng, correlation):
    x = np.c_[series(rng, 60_000, 1, correlation), rng.normal(size=(60_000, 4))]
    expected = np.log(0.05) / np.log(abs(correlation))
    assert expected / 4 < correlation_length(x, np.zeros(len(x))) < 2 * expected


@given(st.integers(0, 999), st.sampled_from(["none", "column", "class", "hidden class", "cycle"]))
def test_sorting_is_no_dependence(seed, by):
    x, labels = clusters(seed, 3000)
    x = np.c_[x, x[:, 0] > 1, np.round(x[:, 1])]
    turn = scipy.stats.rankdata(labels, "ordinal") - scipy.stats.rankdata(labels, "min")
    key = {"none": 0 * labels, "column": x[:, 1], "cycle": turn}.get(by, labels)
    order = np.argsort(key, kind="stable")
    assert correlation_length(x[order], labels[order] * (by == "class")) == 1


def test_a_symmetric_series_is_not_certified_by_its_own_sample(rng):
    runs = [series(rng, 12_000, 2, 0.995) for _ in range(6)]
    unchecked = [certify(x, {"rival": False, "check_order": False}).verdict for x in runs]
    assert unchecked.count("identifiable") >= 2
    for result in (certify(x, {"rival": False}) for x in runs):
        assert (result.cause, result.bound, result.column_bound) == ("dependent-rows", None, None)


def test_a_long_asymmetric_series_is_certified_in_blocks(rng):
    x = scipy.stats.gamma([0.5, 3]).ppf(scipy.stats.norm.cdf(series(rng, 60_000, 2, 0.8)))
    result = certify(x)
    assert (result.verdict, codes(result)) == ("identifiable", ["related-rows"])


def test_shuffled_copies_stay_in_one_split(rng):
    result = certify(rng.permutation(np.repeat(rng.normal(size=(300, 2)), 40, axis=0)))
    assert (result.verdict != "identifiable", codes(result)) == (True, ["related-rows"])


def test_constant_and_duplicate_columns_are_noted(rng):
    x = skewed(rng, 6000, 2)
    (note,) = certify(np.c_[x, np.zeros(6000), x[:, 0]]).warnings
    assert "2 of 4 dimensions are dropped as constant" in note.message


def test_the_rows_that_are_asked_for_suffice():
    few = certify(clusters(0, 240)[0], {"moments.mixtures": 2})
    assert few.cause == "few-rows"
    assert certify(clusters(1, 3 * few.rows_needed)[0]).verdict == "identifiable"


def test_a_table_of_categories_is_told_that_the_question_is_moot(rng):
    table = pd.DataFrame({name: rng.choice(list("abc"), 600, p=[0.5, 0.3, 0.2]) for name in "pqr"})
    assert certify(table.assign(age=rng.gamma(2, size=600))).cause == "discrete-columns"


def test_a_near_symmetry_is_not_ambiguous(rng):
    """Two coordinates of one skew, and of other shapes."""
    shaped = rng.lognormal(0, 0.31, 18_000)
    result = certify(np.c_[rng.gamma(4, size=18_000), shaped, rng.beta(1, 3.5, 18_000)])
    assert result.verdict != "ambiguous"


def test_two_exchangeable_columns_are_ambiguous_and_two_similar_ones_are_not(rng):
    others = rng.gamma([0.5, 1, 2, 12], size=(18_000, 4))
    exchangeable, similar = (
        certify(np.c_[rng.gamma([3, shape], size=(18_000, 2)), others]) for shape in (3, 4.5)
    )
    assert (exchangeable.verdict, sorted(exchangeable.symmetric_columns)) == (
        "ambiguous",
        ["0", "1"],
    )
    assert similar.verdict != "ambiguous"


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_nearly_independent_skewed_coordinates_are_certified(seed):
    x = skewed_classes(np.random.default_rng(seed), 18_000, 6)
    assert certify(x, restarts=128).verdict == "identifiable"


@given(st.integers(0, 999))
def test_an_ascent_never_ends_below_its_start(seed):
    x = torch.from_numpy(skewed_classes(np.random.default_rng(seed), 2000, 8))
    objective = MomentObjective(*(_whitening(half)(half).float() for half in x.chunk(2)))
    start = torch.eye(8)[None]
    assert objective.ascend(start, 30).scores >= objective.ascend(start, 0).scores


def test_the_mismatch_of_one_law_is_chi_squared(rng):
    found = [mismatch(*torch.from_numpy(rng.gamma(2, size=(2, 500, 3)))) for _ in range(200)]
    assert scipy.stats.kstest(found, scipy.stats.chi2(degrees_of_freedom(3)).cdf).pvalue > 0.01
