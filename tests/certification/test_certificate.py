"""Algorithm 1 and its bounds, under mappers whose answers are planted."""

import math

import numpy as np
import pytest
import scipy.spatial
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import streams
from sklearn.decomposition import PCA

from raydal.certification.certificate import (
    NO_SYMMETRY_BELOW,
    TrialError,
    algorithm_1,
    column_bound,
    operator_bound,
    split_count,
    split_rows,
)
from raydal.certification.diagnostics import margins
from raydal.certification.features import choose_dim
from raydal.certification.rival import Evidence
from raydal.certification.two_sample import two_sample_accuracy
from raydal.nn.orthogonal import haar
from raydal.nn.projection import Spread


@pytest.mark.parametrize(
    ("delta", "count"), [(0.5, 2), (0.25, 3), (0.05, 6), (1 / 32, 6), (0.03, 7)]
)
def test_the_number_of_splits_is_rounded_up(delta, count):
    assert split_count(delta) == count


@given(st.lists(st.integers(1, 4), min_size=6, max_size=40), st.integers(2, 6))
def test_splits_are_disjoint_and_keep_groups_whole(sizes, count):
    groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    groups = groups[torch.randperm(len(groups), generator=streams(1)[0])]
    parts = split_rows(groups, count, streams(1)[0])
    assert len(torch.cat(parts).unique()) == sum(map(len, parts))
    for rows in parts:
        own = groups[rows].unique()
        assert len(own) == len(sizes) // count
        assert len(rows) == sum(sizes[group] for group in own)


@pytest.mark.parametrize("whiten_each", [False, True])
def test_a_trial_returns_the_symmetry_that_the_mapper_slipped_in(whiten_each):
    torch.manual_seed(0)
    symmetry = torch.tensor([[1.0, 0], [2 * whiten_each, -1]]).double()
    first, other = torch.randn(2, 50, 2).double()
    other = (other - other.mean(0)) @ torch.tensor([[2, 1], [0, 0.5]]).double()

    def slipping(a, others):
        return [torch.linalg.lstsq(other, others[0].double()).solution.T @ symmetry]

    (t,) = algorithm_1([first, other], slipping, streams(1)[0], whiten_each=whiten_each)
    torch.testing.assert_close(t, symmetry, atol=1e-6, rtol=0)


@given(st.integers(0, 1000))
def test_what_the_mapper_sees_of_an_affinely_moved_split_differs_by_a_rotation(seed):
    torch.manual_seed(seed)
    x, matrix, shift = (torch.randn(*shape).double() for shape in [(30, 3), (3, 3), (3,)])
    seen = []

    def look(a, others):
        seen.extend(others)
        return [torch.eye(3)] * 2

    algorithm_1([x, x, x @ matrix + shift], look, streams(1)[0], whiten_each=True)
    torch.testing.assert_close(seen[0] @ seen[0].T, seen[1] @ seen[1].T, atol=1e-4, rtol=0)


def test_a_mapper_that_shrinks_its_answer_gains_nothing_under_one_whitening():
    x = torch.randn(20, 3, generator=streams(1)[0]).double()
    (t,) = algorithm_1([x, x], lambda *_: [0.1 * torch.eye(3)], streams(1)[0], whiten_each=False)
    torch.testing.assert_close(t @ t.T, torch.eye(3).double())


def test_failed_trials_and_singular_splits_have_infinite_error():
    x = torch.randn(20, 2, generator=streams(1)[0]).double()
    answers = [torch.full((2, 2), torch.nan), torch.eye(2)]
    trials = algorithm_1([x, x, x[:, [0, 0]]], lambda *_: answers, streams(1)[0], whiten_each=True)
    assert [TrialError.of(t) for t in trials] == [(math.inf, math.inf)] * 2


def test_bounds_by_hand():
    error = TrialError.of(torch.tensor([[1.1, 0.1], [0.1, 1.1]]).double())
    assert error == pytest.approx((0.2, 0.1 * math.sqrt(2)))
    errors = [TrialError(0.05, 0.01), error]
    assert column_bound(errors, 2) == pytest.approx(0.4)
    assert operator_bound(errors, whiten_each=False) == pytest.approx(0.4)
    assert operator_bound(errors, whiten_each=True) == pytest.approx(0.5)
    assert operator_bound([TrialError(1.5, 1)], whiten_each=True) == math.inf


@given(st.integers(0, 10_000))
def test_the_bound_covers_any_map_between_two_trials(seed):
    torch.manual_seed(seed)
    t, st_ = torch.eye(3) + 0.15 * torch.randn(2, 3, 3)
    bound = operator_bound([TrialError.of(t), TrialError.of(st_)], whiten_each=True)
    assert TrialError.of(st_ @ t.inverse()).operator <= bound


@given(st.integers(2, 60), st.integers(0, 100))
def test_every_symmetry_has_a_power_at_least_root_three_from_the_identity(order, seed):
    angle, basis = 2 * math.pi / order, haar(2, torch.Generator().manual_seed(seed))
    turn = torch.tensor(
        [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]],
        dtype=torch.float64,
    )
    powers = [(basis @ turn @ basis.T).matrix_power(k) for k in range(order)]
    assert max(TrialError.of(s).operator for s in powers) >= NO_SYMMETRY_BELOW - 1e-9


def test_principal_components_are_scikit_learns():
    x = np.random.default_rng(0).normal(size=(200, 5)) * [5, 4, 3, 2, 1] + 1e6
    ours, theirs = Spread.of(torch.tensor(x)).components(), PCA(svd_solver="full").fit(x)
    np.testing.assert_allclose(ours.spreads**2 * 200 / 199, theirs.explained_variance_)
    np.testing.assert_allclose(abs(theirs.components_ @ ours.axes.numpy()), np.eye(5), atol=1e-7)


@pytest.mark.parametrize("constant", [[], [0, 3], [0, 1, 2, 3]])
def test_a_covariance_is_numpys_with_exact_zeros_for_constant_columns(constant):
    x = np.random.default_rng(0).normal(size=(50, 4))
    x[:, constant] = 0.1
    covariance = Spread.of(torch.tensor(x)).covariance
    np.testing.assert_allclose(covariance, np.cov(x.T, bias=True), atol=1e-12)
    assert not covariance[constant].any()


def test_the_dimension_rule():
    assert choose_dim(rank=700, rows=70_000 // 6) == 32
    assert choose_dim(rank=5, rows=10_000) == 5
    assert choose_dim(rank=60, rows=200) == 10


@given(st.integers(0, 1000))
def test_margins_are_those_of_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    z, labels = rng.normal(size=(40, 3)), np.arange(40) % 3
    unit = z / np.linalg.norm(z, axis=1, keepdims=True)
    distances = np.where(
        labels[:, None] != labels, scipy.spatial.distance.cdist(unit, unit), np.inf
    )
    queries = rng.permutation(40)[:10]
    found = margins(*map(torch.tensor, (z[queries], labels[queries], z, labels)))
    np.testing.assert_allclose(found, distances.min(1)[queries])


def test_two_sample_accuracy_is_a_half_for_one_law_and_one_for_two_apart():
    a, b = torch.randn(2, 3000, 3, generator=streams(1)[0])
    assert two_sample_accuracy(a, b) == pytest.approx(0.5, abs=0.03)
    assert two_sample_accuracy(a, b + 50) == 1


@pytest.mark.parametrize(
    ("near", "far", "rows", "ambiguous"),
    [
        ([0.5] * 5, [0.51] * 5, 10_000, True),
        ([0.5] * 5, [0.54] * 5, 10_000, False),
        ([0.65] * 5, [0.65] * 5, 10_000, False),
        ([0.5] * 5, [0.46, 0.46, 0.5, 0.56, 0.56], 10_000, False),
        ([0.5] * 5, [0.5] * 5, 100, False),
    ],
)
def test_the_rule_for_ambiguous(near, far, rows, ambiguous):
    assert Evidence.of(torch.tensor([near, far]).T, rows).ambiguous == ambiguous


def test_a_trials_error_is_taken_by_columns_and_not_by_rows():
    error = TrialError.of(torch.eye(2) + torch.tensor([[0.3, 0.0], [0.4, 0.0]]))
    assert error.column == pytest.approx(0.5)
