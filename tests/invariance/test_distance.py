"""The joint distance, the two theorems and the probe."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn import functional as F

from raydal import JobError
from raydal.invariance import measures
from raydal.invariance.measures import (
    HeldOutFeatures,
    Sample,
    compare,
    joint_distance,
    lipschitz_bound,
    mixture,
    probe_accuracy,
)

SEEDS = st.integers(0, 10_000)


def sample(rows, offset=0.0):
    return Sample.of(torch.randn(rows, 3) + offset, F.one_hot(torch.randint(3, (rows,)), 3))


def assigned(a, b):
    costs = cdist(a, b)
    return costs[linear_sum_assignment(costs)].mean()


@given(SEEDS, st.integers(1, 12), st.integers(1, 3))
def test_the_distance_is_that_of_the_best_assignment(seed, rows, times):
    torch.manual_seed(seed)
    p, small, large = sample(2 * rows * times), sample(rows, 1), sample(rows * times, -1)
    points = [torch.cat([each.z, each.y], 1) for each in (p, small, large)]
    rest = torch.cat([points[1].repeat(times, 1), points[2]])
    assert joint_distance(p, mixture([small, large])) == pytest.approx(assigned(points[0], rest))


def test_a_solver_that_stops_early_gives_no_number(monkeypatch):
    monkeypatch.setattr(measures, "_MOST_PIVOTS", 5)
    with pytest.raises(JobError, match="did not converge"):
        joint_distance(sample(50), sample(50))


def held_out(z, labels, labelled=0.1):
    return HeldOutFeatures("site", z, 3 * z[:, :3], labels, labelled)


def clusters(rows, offset=0.0):
    labels = torch.arange(rows) // 2 % 3
    return torch.randn(rows, 6) + 4 * torch.eye(6)[labels] + offset, labels


def test_shrinking_the_features_lowers_the_raw_distance_alone():
    torch.manual_seed(0)
    (p, labels), (q, _) = clusters(120), clusters(120, 3)
    whole, shrunk = (
        compare([held_out(p * scale, labels), held_out(q * scale, labels)], 1, 1000)[0]
        for scale in (1, 0.01)
    )
    assert shrunk.wasserstein == pytest.approx(whole.wasserstein / 100, rel=0.05)
    assert shrunk.wasserstein_normalised == pytest.approx(whole.wasserstein_normalised, rel=1e-4)
    assert shrunk.wasserstein_floor == pytest.approx(whole.wasserstein_floor, rel=1e-4)
    assert whole.wasserstein_normalised > 2 * whole.wasserstein_floor


@pytest.mark.parametrize("sizes", [(600, 600), (600, 600, 600), (60, 1000), (900, 120, 900)])
def test_samples_of_one_distribution_lie_at_the_floor(sizes):
    torch.manual_seed(0)
    for found in compare([held_out(*clusters(rows)) for rows in sizes], 1, 1000):
        assert found.wasserstein_floor > 0
        assert found.wasserstein_normalised == pytest.approx(found.wasserstein_floor, rel=0.05)


@given(SEEDS, st.integers(2, 4), st.floats(0.01, 10), st.floats(0, 1))
def test_both_theorems_hold_on_empirical_distributions(seed, count, scale, labelled):
    torch.manual_seed(seed)
    head = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3)).requires_grad_(False)
    head[0].weight *= 10 * torch.rand(())
    domains, risks = [], []
    for rows in torch.randint(4, 30, (count,)).tolist():
        z = scale * (torch.randn(rows, 3) + torch.randn(3))
        labels = torch.multinomial(torch.rand(3) ** 3, rows, True)
        domains.append(
            HeldOutFeatures("site", z, head(z), labels, labelled * float(torch.rand(())))
        )
        risks.append(float((head(z).softmax(1) - F.one_hot(labels, 3)).norm(dim=1).mean()))
    for own, found in enumerate(compare(domains, lipschitz_bound(head), 1000)):
        rest = (sum(risks) - risks[own]) / (count - 1)
        assert found.theorem_2.risk_gap == pytest.approx(abs(risks[own] - rest), abs=1e-5)
        assert found.theorem_2.risk_gap <= found.theorem_2.bound
        assert found.wasserstein <= found.theorem_1.bound + 1e-6


def test_with_all_labels_and_equal_shares_theorem_1_is_the_mean_distance_by_class():
    torch.manual_seed(0)
    (p, labels), (q, _) = clusters(60), clusters(60, 1)
    (found,) = compare([held_out(p, labels, 1), held_out(q, labels, 1)], 2, 1000)
    by_class = np.mean([assigned(p[labels == k], q[labels == k]) for k in range(3)])
    assert found.theorem_1.model_dump() == pytest.approx(
        {"own_labels": 0, "classes": by_class, "shares": 0, "rest_labels": 0, "bound": by_class},
        abs=1e-6,
    )
    assert found.theorem_2.bound == pytest.approx(math.sqrt(5) * found.wasserstein)


def test_the_label_term_of_a_classifier_that_guesses():
    z, labels = torch.tensor([[0.0], [0], [3], [3]]), torch.tensor([0, 1, 0, 1])
    (found,) = compare(
        [HeldOutFeatures("site", z, torch.zeros(4, 2), labels, a) for a in (0.25, 0.5)], 1, 10
    )
    whole = math.sqrt(3**2 + 2) * math.sqrt(math.log(2) / 2)
    terms = found.theorem_1
    assert (terms.own_labels, terms.rest_labels) == pytest.approx((0.75 * whole, 0.5 * whole))


def test_the_lipschitz_bound_is_the_product_of_the_largest_singular_values():
    head = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3))
    first, second = (np.linalg.svd(head[i].weight.detach().numpy())[1][0] for i in (0, 2))
    assert lipschitz_bound(head) == pytest.approx(first * second, rel=1e-5)


def test_the_probe_finds_a_tiny_tell_and_guesses_without_one():
    torch.manual_seed(0)
    a, b = torch.randn(1000, 5), torch.randn(200, 5)
    assert probe_accuracy([a, b], 0) == pytest.approx(0.5, abs=0.05)
    b[:, 0] += 8
    a[:, 0], b[:, 0] = a[:, 0] * 1e-6, b[:, 0] * 1e-6
    assert probe_accuracy([a, b], 0) > 0.98
