import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import ExtraTreeRegressor

from raydal.models.traversal import Traversal
from raydal.models.trees import _joined


@given(
    st.integers(0, 100),
    st.sampled_from([1, 255, 256, 321, 2500]),
    st.lists(st.sampled_from([1, 2, 3, 31, 64, 128, 129]), min_size=1, max_size=4),
)
def test_rows_reach_the_leaves_that_scikit_learn_finds(seed, rows, sizes):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(9, size=(400, 5)).astype(np.float32), rng.normal(size=400)
    trees = [
        ExtraTreeRegressor(max_leaf_nodes=max(2, size), random_state=seed).fit(x, y * (size > 1))
        for size in sizes
    ]
    table = _joined([each.tree_ for each in trees], np.arange(5))
    new = rng.integers(-1, 10, size=(rows, 5)).astype(np.float32)
    truth = np.array([each.apply(new) for each in trees]) + table.roots[:, None]
    for found in zip(*Traversal([table, table]).leaves(new), strict=True):
        assert np.hstack(found).tolist() == truth.tolist()
