"""Held-out pairs measure a map only on rows like themselves."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import raydal


def spaces(rank):
    """Five topics of 150 rows, each in a subspace of its own, under two models."""
    rng = np.random.default_rng(0)
    topics = [rng.normal(size=(150, rank)) @ rng.normal(size=(rank, 30)) for _ in range(5)]
    old = np.vstack([each + 6 * rng.normal(size=30) for each in topics])
    new = old @ rng.normal(size=(30, 30)) / 30**0.5
    return [x + 0.02 * rng.normal(size=x.shape) for x in (old, new)]


def aligned(rows, rank=5):
    old, new = spaces(rank)
    result = raydal.align(old, new, pairs=np.c_[rows, rows], workers=0, settings={"restarts": 2})
    return result, (cdist(result(old), new).argmin(1) == np.arange(len(old))).mean()


@pytest.mark.parametrize("topics", [1, 3, 4])
def test_topics_without_pairs_are_not_called_aligned(topics):
    result, _ = aligned(np.linspace(0, 150 * topics - 1, 120).astype(int))
    assert (result.verdict, result.found_first_interval) == ("ambiguous", None)
    assert result.uncovered == pytest.approx(1 - topics / 5, abs=0.08)
    assert "chosen at random" in str(result)


def test_random_pairs_cover_the_rows():
    result, found_first = aligned(np.random.default_rng(1).permutation(750)[:120])
    assert (result.verdict, result.uncovered) == ("aligned", 0)
    assert found_first > 0.9


def test_one_topic_will_do_if_the_other_rows_land_on_their_counterparts():
    result, found_first = aligned(np.arange(120), rank=60)
    assert result.verdict == "aligned"
    assert found_first > 0.9
