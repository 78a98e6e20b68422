"""The weights of a mixture, against finite differences and a search on a grid."""

import numpy as np
import pytest
import scipy.optimize
from evaluate.by_hand import RECORD, diagnosis, diverged, member, pooled
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, rel_entr, softmax

from raydal.adaptation.mixing import Blend, Component, mix, womp_weights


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


def in_doubt(rows_closer=1.0, partly_outside=0.5, record=RECORD, without=""):
    """Of the members that rescale, "b" has half the skill of "a", and "c" diverged."""
    rescales = {"rescales": True}
    members = [
        member("a", skill=0.4, traits=rescales),
        member("b", skill=0.2, traits=rescales),
        diverged("c", lambda name, **changes: member(name, traits=rescales, **changes)),
        member("d", skill=0.1, traits={"adapts": False}, score_divergence=0.6),
    ]
    shift = diagnosis(
        "batch", rescaled=(0,), rows_closer=rows_closer, partly_outside=partly_outside
    )
    members = [each for each in members if each.name not in without]
    return pooled(*members, diagnosis=shift, track_record=record)


def by_name(weights):
    return {each.name: weight for each, weight in weights.items()}


@pytest.mark.parametrize(("partly_outside", "better"), [(0, 16 / 17), (0.5, 0.8), (1, 0.5)])
def test_within_each_side_of_a_blend_skill_counts_as_far_as_the_domains_overlap(
    partly_outside, better
):
    found = by_name(Blend.of(in_doubt(partly_outside=partly_outside)).weights(0.25))
    assert found == pytest.approx({"a": better / 4, "b": (1 - better) / 4, "d": 0.75})


@pytest.mark.parametrize("share", [0, 1])
def test_no_member_of_a_blend_has_no_weight(share):
    found = by_name(Blend.of(in_doubt()).weights(share))
    assert min(found.values()) > 0
    assert found["d"] == pytest.approx(1 - share, abs=2e-6)


def test_a_blend_needs_a_doubt_and_finite_members_of_both_kinds():
    assert Blend.of(in_doubt(0.0)).rows_closer == 0
    lacking = in_doubt(None), in_doubt(without="d"), in_doubt(without="ab"), pooled(member("a"))
    assert [*map(Blend.of, lacking)] == [None] * 4


@pytest.mark.parametrize(
    ("record", "expected"), [(RECORD, {"a": 0.4, "b": 0.1, "d": 0.5}), (None, {"a": 0.8, "b": 0.2})]
)
def test_only_a_track_record_mixes_in_members_that_do_not_align(record, expected):
    worst = in_doubt(0.5, record=record)
    ensemble, _ = mix(worst, {each.name: Component([], each.outputs) for each in worst.members})
    assert by_name(ensemble.worst_case.estimators) == pytest.approx(expected)
