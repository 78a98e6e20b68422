"""Each learner against the library that it stands on, or scikit-learn's like model."""

import lightgbm
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from raydal.constants import Trees
from raydal.learners import LEARNERS
from samples import clusters
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from raydal.arrays import as_text
from raydal.models.classifier import Logistic
from raydal.models.trees import Boosted, Forest


def rows(seed, count=400):
    x, labels = clusters(seed, count)
    return torch.tensor(x / 4).float(), torch.tensor(labels)


def test_logistic_regression_is_scikit_learns_with_weights():
    (x, y), weights = rows(0), torch.rand(400, generator=torch.Generator().manual_seed(0)) + 0.5
    theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(x, y, weights / weights.mean())
    ours = Logistic.fit(x, y, weights, 3, 0).logits(x).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(x), atol=0.01)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_the_stored_forest_votes_as_scikit_learns_does(seed):
    (x, y), (new, _) = rows(seed), rows(seed + 1)
    theirs = ExtraTreesClassifier(Trees.IN_A_FOREST, random_state=seed).fit(x, y, np.ones(400))
    ours = Forest.fit(x, y, torch.ones(400), 3, seed).logits(new).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(new), atol=0.01)


@given(seed=st.integers(0, 1000), classes=st.integers(2, 3), count=st.sampled_from([3, 30, 400]))
def test_boosted_trees_are_stored_as_text_and_read_as_lightgbm_reads_it(seed, classes, count):
    (x, y), (new, _) = rows(seed, count), rows(seed + 1)
    x, new = (torch.cat([0 * each[:, :1], each.round(decimals=1)], 1) for each in (x, new))
    model = Boosted.fit(x, y.clamp(max=classes - 1), torch.ones(count), classes, seed)
    booster = lightgbm.Booster(model_str=as_text(model.state["model"]))
    theirs = booster.predict(new[:, model.state["features"]].numpy())
    ours = model.logits(new).softmax(1)
    np.testing.assert_allclose(ours[:, 1] if classes == 2 else ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("classes", [2, 4], ids=["two classes", "a class without rows"])
def test_a_learner_survives_storage_and_follows_bayes_rule(name, classes):
    (x, y), (new, truth) = ((x, y.clamp(max=classes - 1)) for x, y in (rows(0), rows(1)))
    model = LEARNERS[name].fit(x, y, torch.ones(400), classes, 0)
    again = LEARNERS[name](safetensors.torch.load(safetensors.torch.save(model.state)))
    assert torch.equal(again.logits(new), model.logits(new))
    assert (model.logits(new).argmax(1) == truth).float().mean() > 0.93
    weights = torch.arange(1.0, classes + 1)
    expected = torch.nn.functional.normalize(model.logits(new).softmax(1) * weights, p=1)
    torch.testing.assert_close(model.with_class_weights(weights).logits(new).softmax(1), expected)
