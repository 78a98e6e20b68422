"""Planted class priors, over many seeds, under a classifier that knows the source's law."""

import numpy as np
import pytest
import torch
from raydal.adaptation.class_priors import in_other_units, in_the_same_units
from samples import matched
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from raydal.certification.rival import Evidence
from raydal.features.scaling import Scaling

CENTRES = np.array([[0, 0, 0, 0], [5, 0, 0, 0], [1, 6, 0, 0]])


def rows(rng, priors, count=300):
    labels = rng.choice(len(priors), count, p=priors)
    return rng.normal(size=(count, 4)) + CENTRES[labels], labels


def estimated(seed, source_priors, priors, other_units):
    rng = np.random.default_rng(seed)
    (x, y), (target, truth) = rows(rng, source_priors), rows(rng, priors)
    target = target * [1.5, 1, 2, 1] + [2, 0, 1, 0] if other_units else target
    x, y, target = torch.tensor(x).float(), torch.tensor(y), torch.tensor(target).float()
    scaling = Scaling.of(x)
    model = LinearDiscriminantAnalysis().fit(scaling(x), y)
    matrix, offset = torch.tensor(model.coef_).float(), torch.tensor(model.intercept_).float()

    def predict(z):
        scores = z @ matrix.T + offset
        return (torch.cat([0 * scores, scores], 1) if len(priors) == 2 else scores).softmax(1)

    evidence = Evidence(x, y, predict(scaling(x)), target, scaling, predict)
    found = in_the_same_units(evidence)
    found = evidence.priors * evidence.class_weights(
        in_other_units(evidence) if found is None else found
    )
    return found.numpy(), np.bincount(truth, minlength=len(priors)) / len(truth)


@pytest.mark.parametrize("other_units", [False, True])
@pytest.mark.parametrize("priors", [[0.65, 0.35], [0.5, 0.5], [0.9, 0.1], [0.5, 0.3, 0.2]])
def test_no_shift_is_invented(priors, other_units):
    for seed in range(30):
        found, truth = estimated(seed, priors, priors, other_units)
        assert abs(found - truth).max() < 0.12, seed


@pytest.mark.parametrize("other_units", [False, True])
@pytest.mark.parametrize("priors", [[0.1, 0.9], [0.1, 0.2, 0.7], [0, 0.5, 0.5]])
def test_a_large_shift_is_found(priors, other_units):
    source = [0.65, 0.35] if len(priors) == 2 else [0.5, 0.3, 0.2]
    errors = [abs(np.subtract(*estimated(s, source, priors, other_units))).max() for s in range(10)]
    assert np.sum(np.array(errors) < 0.05) >= 9


@pytest.mark.parametrize("count", [1000, 1100], ids=["at the cap", "past it"])
def test_a_job_adapts_to_other_priors_on_both_sides_of_the_caps_on_rows(count, monkeypatch):
    monkeypatch.setattr("raydal.adaptation.diagnosis._MOST_ROWS", 1000)
    monkeypatch.setattr("raydal.adaptation.problem._MOST_HELD_OUT", 200)
    monkeypatch.setattr("raydal.families.training._MOST_NEIGHBOURS", 200)
    rng = np.random.default_rng(0)
    source, target = rows(rng, [0.5, 0.5], count), rows(rng, [0.1, 0.9], count)
    assert matched(source, target, "standardised", seeds=1).oracle_accuracy > 0.98
