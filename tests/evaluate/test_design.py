import numpy as np
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from raydal.evaluate.labels import drawing_order
from raydal.nn.training import stream


def rows(count):
    x = torch.randn(count, 3, generator=stream(0))
    return x, (x[:, :2] * 4).softmax(1)


@given(st.integers(2, 300))
def test_every_row_is_drawn_once(count):
    assert sorted(drawing_order(*rows(count), stream(1)).tolist()) == list(range(count))


def test_every_row_has_the_same_chance_in_any_stretch():
    orders = np.array([drawing_order(*rows(11), stream(seed)) for seed in range(1100)])
    for stretch in (orders[:, :1], orders[:, :3], orders[:, 3:7]):
        assert scipy.stats.chisquare(np.bincount(stretch.ravel())).pvalue > 0.001


def test_its_means_vary_less_than_a_simple_random_samples():
    x, probabilities = rows(500)
    means = [
        probabilities[drawing_order(x, probabilities, stream(s))[:50], 0].mean() for s in range(30)
    ]
    assert np.std(means) < 0.6 * probabilities[:, 0].std() / 50**0.5
