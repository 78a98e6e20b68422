"""The weights of a mixture, against finite differences and a search on a grid."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, rel_entr, softmax

from raydal.adaptation.mixing import womp_weights


def problem(seed, components):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(3), (components, 40))
    prior = rng.dirichlet(np.full(components, 9))
    return probabilities, prior, probabilities.argmax(2), rng.uniform(0, 0.1, components)


def objective(weights, probabilities, prior, decisions, errors):
    votes = np.einsum("k,krc->rc", weights, probabilities) ** 10
    agreement = np.take_along_axis(votes / votes.sum(1, keepdims=True), decisions.T, 1).mean(0)
    return logsumexp(100 * (errors + 1 - agreement)) / 100 + 2 * rel_entr(weights, prior).sum()


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_gradient_is_that_of_finite_differences(seed, components):
    arguments, seen, minimize = problem(seed, components), [], scipy.optimize.minimize
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            scipy.optimize, "minimize", lambda f, *a, **k: seen.append(f) or minimize(f, *a, **k)
        )
        womp_weights(*arguments)
    logits = np.random.default_rng(seed).normal(size=components)
    value, gradient = seen[0](logits)
    assert value == pytest.approx(objective(softmax(logits), *arguments), abs=1e-6)
    differences = scipy.optimize.approx_fprime(logits, lambda x: seen[0](x)[0])
    np.testing.assert_allclose(gradient, differences, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_are_the_best_on_a_grid(seed):
    arguments = problem(seed, 2)
    best = min(np.linspace(0, 1, 501), key=lambda w: objective(np.array([w, 1 - w]), *arguments))
    assert womp_weights(*arguments) == pytest.approx([best, 1 - best], abs=0.002)


def test_the_mixture_leans_to_the_worst_member_and_stays_near_equal_weights():
    sides = np.array([[0.7, 0.3], [0.3, 0.7]])[:, None].repeat(100, 1)
    weights = womp_weights(sides, np.full(2, 0.5), sides.argmax(2), np.array([0.3, 0.0]))
    assert 0.5 < weights[0] < 0.65
    assert weights.sum() == pytest.approx(1)


def test_without_a_worst_member_the_mixture_keeps_its_prior():
    same = np.tile([0.7, 0.3], (2, 100, 1))
    weights = womp_weights(same, np.array([0.75, 0.25]), same.argmax(2), np.zeros(2))
    assert weights == pytest.approx([0.75, 0.25], abs=1e-3)
