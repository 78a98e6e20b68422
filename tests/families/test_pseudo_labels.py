"""Neighbours against SciPy, and the labels that they mend."""

import numpy as np
import scipy.spatial
import torch

from raydal.families.pseudo_labels import neighbour_graph, pseudo_labels
from raydal.nn.neighbours import several_nearest

SIDE = np.arange(200) % 2
X = np.random.default_rng(0).normal(size=(200, 3)) + np.outer(SIDE, [20, 0, 0])


def test_the_nearest_rows_are_scipys():
    found = several_nearest(torch.tensor(X[:9]), torch.tensor(X), 4)
    assert found.tolist() == scipy.spatial.KDTree(X).query(X[:9], 4)[1].tolist()


def test_the_graph_averages_over_neighbours_under_local_scaling():
    squares = scipy.spatial.distance.cdist(X, X, "sqeuclidean") + np.diag([np.inf] * 200)
    handicapped = squares - np.sort(squares)[:, :8].mean(1) / 2
    edges = (handicapped.argsort().argsort() < 8).astype(float)
    expected = (edges + edges.T) / (edges + edges.T).sum(1, keepdims=True)
    np.testing.assert_allclose(neighbour_graph(X).toarray(), expected, atol=1e-6)


def test_neighbours_mend_stray_guesses():
    stray = (np.eye(2) * 0.6 + 0.2)[SIDE]
    stray[:6] = stray[:6, ::-1]
    assert (pseudo_labels(stray, neighbour_graph(X), np.full(2, 0.5)).argmax(1) == SIDE).all()
