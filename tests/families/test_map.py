"""The family `map`: wide tables, and classes that only their shares tell apart."""

import numpy as np
import pytest
from samples import adapt, embeddings
from scipy.stats import ortho_group


@pytest.mark.parametrize("asymmetry", [0, 0.25])
def test_there_is_no_floor_where_other_shares_would_swap_the_classes(asymmetry):
    def domain(seed, share):
        rng = np.random.default_rng(seed)
        labels = (rng.random(3000) < share).astype(int)
        along = (2 * labels - 1) * (rng.gamma(2, size=3000) * (1 + asymmetry * labels) + 0.3)
        return np.c_[along, rng.gamma([1, 4], size=(3000, 2))], labels

    x, labels = domain(1, 0.75)
    result = adapt(domain(0, 0.25), (x @ np.random.default_rng(0).normal(size=(3, 3)), labels))
    assert result.oracle_accuracy < 0.3
    assert (result.accuracy_floor, result.trust) == (None, "doubtful")


@pytest.mark.slow
def test_maps_grow_to_the_dimensions_that_hold_the_labels():
    x, _ = embeddings(0, 8000)
    labels = (x[:, 40:50].sum(1) > 0).astype(int)
    target = x[4000:] @ ortho_group.rvs(96, random_state=0), labels[4000:]
    # A search with fewer restarts misses the map of the leading dimensions one time in three.
    settings = {"map.dim": 12, "map.restarts": 128}
    result = adapt((x[:4000], labels[:4000]), target, settings=settings, seeds=2)
    assert "whitened" not in result.families[0].protocol
    assert result.oracle_accuracy > result.models[0].source_accuracy - 0.04
    assert 0.8 < result.accuracy_floor <= result.oracle_accuracy
