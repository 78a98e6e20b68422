"""Each classifier against the library that it stands on, or scikit-learn's like model."""

import lightgbm
import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import clusters
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from raydal.arrays import as_text
from raydal.models.classifier import Logistic, Perceptron
from raydal.models.trees import Boosted, Forest


def rows(seed, count=400):
    x, labels = clusters(seed, count)
    return (x / 4).astype(np.float32), labels


def test_logistic_regression_is_scikit_learns_with_weights():
    (x, y), weights = rows(0), np.random.default_rng(0).uniform(0.5, 1.5, 400)
    theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(x, y, weights / weights.mean())
    ours = softmax(Logistic.fit(x, y, weights, 3, 0)(x), 1)
    np.testing.assert_allclose(ours, theirs.predict_proba(x), atol=0.01)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_the_stored_forest_votes_as_scikit_learns_does(seed):
    (x, y), (new, _) = rows(seed), rows(seed + 1)
    theirs = ExtraTreesClassifier(30, random_state=seed).fit(x, y, np.ones(400))
    ours = softmax(Forest.fit(x, y, np.ones(400), 3, seed)(new), 1)
    np.testing.assert_allclose(ours, theirs.predict_proba(new), atol=0.01)


@given(seed=st.integers(0, 1000), classes=st.integers(2, 3), count=st.sampled_from([3, 30, 400]))
def test_boosted_trees_are_stored_as_text_and_read_as_lightgbm_reads_it(seed, classes, count):
    (x, y), (new, _) = rows(seed, count), rows(seed + 1)
    x, new = (np.hstack([0 * each[:, :1], each.round(1)]) for each in (x, new))
    model = Boosted.fit(x, y.clip(max=classes - 1), np.ones(count), classes, seed)
    theirs = lightgbm.Booster(model_str=as_text(model.model)).predict(new[:, model.features])
    ours = softmax(model(new), 1)
    np.testing.assert_allclose(ours[:, 1] if classes == 2 else ours, theirs, atol=1e-5)


def test_a_perceptron_is_pytorchs():
    layers, (x, _) = [torch.nn.Linear(4, 9), torch.nn.ReLU(), torch.nn.Linear(9, 3)], rows(0)
    network = torch.nn.Sequential(*layers).requires_grad_(False)
    ours = Perceptron.from_state(
        {name: each.numpy() for name, each in network.state_dict().items()}
    )
    np.testing.assert_allclose(ours(x), network(torch.tensor(x)).numpy(), atol=1e-5)


@pytest.mark.parametrize("kind", [Boosted, Forest, Logistic])
@pytest.mark.parametrize("classes", [2, 4], ids=["two classes", "a class without rows"])
def test_a_classifier_survives_storage_and_follows_bayes_rule(kind, classes):
    (x, y), (new, truth) = ((x, y.clip(max=classes - 1)) for x, y in (rows(0), rows(1)))
    model, weights = kind.fit(x, y, np.ones(400), classes, 0), np.arange(1.0, classes + 1)
    assert (model(new).argmax(1) == truth).mean() > 0.93
    weighted, expected = model.with_class_weights(weights), softmax(model(new), 1) * weights
    np.testing.assert_allclose(
        softmax(weighted(new), 1), expected / expected.sum(1, keepdims=True), atol=1e-5
    )
    stored = [safetensors.numpy.save(each.state()) for each in (model, weighted)]
    again = [kind.from_state(safetensors.numpy.load(each)) for each in stored]
    np.testing.assert_array_equal(kind.together(again)(new), [model(new), weighted(new)])
