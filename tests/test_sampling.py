"""Random streams and folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydal.sampling import assign_folds, derive, generator


def test_each_path_has_a_stream_of_its_own():
    paths = [(0,), (1,), (0, 1), (0, "1"), (0, "a", "b"), (0, "ab"), (0, "b", "a")]
    seeds = {derive(*path) for path in paths}
    assert len(seeds) == len(paths)
    assert all(0 <= seed < 2**63 for seed in seeds)
    assert generator(0, "a").random() == np.random.default_rng(derive(0, "a")).random()


@pytest.mark.parametrize(
    ("groups", "options", "expected"),
    [
        (range(7), {}, [0, 1, 2, 3, 4, 0, 1]),
        ([9, 2, 9, 5, 2, 0], {"count": 3}, [0, 1, 0, 2, 1, 0]),
        (range(6), {"count": 2, "strata": np.array([1, 0, 1, 0, 1, 0])}, [1, 0, 0, 1, 1, 0]),
        ([0, 0, 1, 2], {"count": 3, "strata": np.array([1, 0, 0, 0])}, [2, 2, 0, 1]),
        ([9, 8, 7, 9, 6, 5, 4], {"count": 3, "consecutive": True}, [0, 0, 1, 0, 1, 2, 2]),
        ([4, 4, 1], {"consecutive": True}, [0, 0, 1]),
    ],
)
def test_folds_by_hand(groups, options, expected):
    assert assign_folds(np.array(groups), **options).tolist() == expected


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(2, 6), st.booleans())
def test_no_group_is_split_and_the_folds_have_equally_many(groups, count, consecutive):
    folds = assign_folds(np.array(groups), count, consecutive=consecutive)
    pairs = set(zip(groups, folds, strict=True))
    assert len(pairs) == len(set(groups))
    sizes = np.bincount([fold for _, fold in pairs], minlength=count)
    assert (len(sizes), np.ptp(sizes) <= 1) == (count, True)


@given(st.lists(st.integers(0, 3), min_size=1))
def test_each_stratum_is_spread_evenly(strata):
    strata = np.array(strata)
    folds = assign_folds(np.arange(len(strata)), strata=strata)
    assert all(np.ptp(np.bincount(folds[strata == each], minlength=5)) <= 1 for each in strata)
