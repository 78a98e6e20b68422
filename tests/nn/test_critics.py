"""The critics and the regularisers of equation 9, against exact distances and closed forms."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn import functional as F

from raydal.invariance import training
from raydal.invariance.batches import TrainingRows, batches
from raydal.invariance.training import (
    Objective,
    adaptive_radii,
    entropy,
    losses,
    train,
    virtual_adversarial,
    virtual_mixup,
)
from raydal.nn.backbones import table_mlp
from raydal.nn.critics import Critic, Critics, CriticSettings
from raydal.nn.networks import Network
from raydal.nn.training import stream

KINDS = ["class", "joint", "marginal"]
LABELS = torch.arange(90) % 3
Y = F.one_hot(LABELS).float()
OWN = torch.arange(180) < 90


@pytest.fixture(autouse=True)
def seeded_layers():
    torch.manual_seed(0)


def exact(a, b):
    costs = cdist(a, b)
    return costs[linear_sum_assignment(costs)].mean()


def trained(kind, p, q, y=Y, other_y=Y, steps=400, **settings):
    critic = Critic(p.shape[1], 3, CriticSettings(kind=kind, width=32, **settings))
    optimiser = torch.optim.Adam(critic.parameters(), 1e-2, maximize=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    arguments = torch.cat([p, q]), torch.cat([y, other_y]), OWN
    for _ in range(steps):
        optimiser.zero_grad()
        critic(*arguments).backward()
        optimiser.step()
        schedule.step()
    return critic.eval(), float(critic(*arguments).detach())


def norms(critic):
    layers = [layer for layer in critic.layers if isinstance(layer, nn.Linear)]
    return [np.linalg.svd(layer.weight.detach().numpy())[1][0] for layer in layers]


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_critic_is_lipschitz_and_stays_under_its_exact_distance(kind):
    p, q = (torch.randn(90, 4) + 3 * torch.randn(3, 4)[LABELS] for _ in range(2))
    critic, value = trained(kind, p, q)
    assert norms(critic) == pytest.approx([1, 1, 1], abs=0.02)
    joint = exact(torch.cat([p, Y], 1), torch.cat([q, Y], 1))
    by_class = np.mean([exact(p[label::3], q[label::3]) for label in range(3)])
    distance = {"class": by_class, "joint": joint, "marginal": exact(p, q)}[kind]
    assert 0.4 * distance < value / math.prod(norms(critic)) <= distance
    assert joint <= by_class + 1e-6


@pytest.mark.parametrize("kind", ["joint", "marginal"])
def test_on_a_translation_the_value_comes_near_its_length(kind):
    p = torch.randn(90, 4)
    critic, value = trained(kind, p, p + torch.tensor([3.0, 0, 4, 0]))
    assert 4.75 < value / math.prod(norms(critic)) <= 5 + 1e-4


def test_only_the_critics_that_see_labels_notice_swapped_classes():
    p = torch.randn(90, 4) + 6 * torch.eye(3, 4)[LABELS]
    values = {kind: trained(kind, p, p, Y, Y.roll(1, 1))[1] for kind in KINDS}
    assert values["marginal"] == pytest.approx(0, abs=1e-4)
    assert values["class"] > 3 > values["joint"] > 0.1


def test_under_label_shift_a_constant_wins_unless_the_classes_are_balanced():
    skewed = F.one_hot(torch.tensor([0] * 80 + [1] * 10), 3).float()
    z = torch.zeros(90, 4)
    short, long = (trained("class", z, z, Y, skewed, steps)[1] for steps in (100, 400))
    assert long > 2 * short > 1
    assert trained("class", z, z, Y, skewed, balance=True)[1] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("domains", "count"), [(2, 1), (3, 3), (4, 4)])
def test_each_domain_has_its_own_critic_against_the_rest(domains, count):
    critics = Critics(domains, 4, 3, CriticSettings(kind="marginal")).eval()
    z, numbers = torch.randn(domains, 5, 4), torch.arange(domains).repeat_interleave(5)
    means = [critic.layers(z).mean((1, 2)) for critic in critics.critics]
    expected = sum(m[d] - (m.sum() - m[d]) / (domains - 1) for d, m in enumerate(means))
    assert len(critics.critics) == count
    torch.testing.assert_close(
        critics(z.flatten(0, 1), torch.zeros(5 * domains, 3), numbers), expected
    )


def test_the_class_dependent_value_is_that_of_the_paper():
    critic = Critic(4, 3, CriticSettings()).eval()
    z, y = torch.randn(180, 4), torch.randn(180, 3).softmax(1)
    scores = critic.layers(torch.cat([z, y], 1))
    terms = ((y * scores)[:90, k].mean() - (y * scores)[90:, k].mean() for k in range(3))
    torch.testing.assert_close(critic(z, y, OWN), sum(terms))


def domain(shares, labelled=0.2, rows=300, offset=0.0):
    labels = torch.multinomial(torch.tensor(shares), rows, True)
    x = torch.randn(rows, 4) + 4 * torch.eye(4)[labels] + offset
    shown = labels.where(torch.rand(rows) < labelled, -1)
    return TrainingRows(x, shown, torch.ones(rows), lambda x: x), labels


def network():
    return Network(partial(table_mlp, width=8), (4,), 3, hidden=8)


@pytest.mark.parametrize("kind", KINDS)
def test_the_classifier_gets_no_gradient_through_soft_labels(kind):
    model, objective = network(), Objective(critic=CriticSettings(kind=kind))
    batch = next(batches([domain([1.0, 1, 1])[0] for _ in range(2)], 16, 4, stream(0)))
    critics = Critics(2, 8, 3, objective.critic)
    losses(model, critics, batch, torch.ones(2), objective, stream(0)).critics.backward()
    assert all(parameter.grad is None for parameter in model.head.parameters())
    assert next(model.encoder.parameters()).grad.any()


@pytest.mark.parametrize("balance", [False, True])
def test_training_stays_finite_when_class_shares_differ_tenfold(balance):
    domains = [domain([10.0, 1, 5]), domain([1.0, 10, 5], offset=2)]
    critic = CriticSettings(weight=1, lr=1e-2, width=32, balance=balance)
    model, drawn = network(), batches([rows for rows, _ in domains], 32, 16, stream(0))
    history = train(model, drawn, [1, 1], 600, Objective(critic=critic, lr=3e-3), stream(0))
    assert history.isfinite().all()
    for rows, labels in domains:
        assert (model.logits(rows.x).argmax(1) == labels).float().mean() > 0.85


def test_a_batch_has_equally_many_rows_of_each_domain_and_weighs_them_so():
    rows = [domain([1.0, 1, 1], *sizes)[0] for sizes in [(0.5, 20), (0, 5000), (0.1, 300)]]
    batch = next(batches(rows, 8, 3, stream(0)))
    assert batch.domains.tolist() == [0] * 3 + [2] * 3 + [0] * 8 + [1] * 8 + [2] * 8
    assert (batch.labels[batch.labelled] >= 0).all()
    assert torch.equal(
        batch.domains[batch.unsupervised][batch.partners], batch.domains[batch.unsupervised]
    )
    for x, label, number in zip(batch.x, batch.labels, batch.domains, strict=True):
        assert rows[number].labels[(rows[number].x == x).all(1)] == label

    model, weights = network(), torch.tensor([0.25, 1, 0.75])
    objective = Objective(critic=CriticSettings(kind="none"), entropy=1)
    found = losses(model, Critics(3, 8, 3, objective.critic), batch, weights, objective, stream(0))
    logits = model(batch.x)
    errors = [F.cross_entropy(logits[i : i + 3], batch.labels[i : i + 3]) for i in (0, 3)]
    doubt = torch.distributions.Categorical(logits=logits[6:]).entropy().view(3, 8).mean(1)
    torch.testing.assert_close(found.classification, 0.25 * errors[0] + 0.75 * errors[1])
    torch.testing.assert_close(found.entropy, weights @ doubt)


def test_entropy_of_a_uniform_and_of_a_certain_row():
    assert entropy(torch.tensor([[0.0, 0], [500, -500]])).tolist() == pytest.approx(
        [math.log(2), 0]
    )


def test_for_a_linear_classifier_the_adversarial_change_is_along_its_normal():
    model, x, radii = nn.Linear(5, 2), torch.randn(40, 5), torch.rand(40) + 0.5
    logits, normal = model(x), F.normalize(model.weight[0] - model.weight[1], dim=0)
    found = virtual_adversarial(model, x, logits, radii, 0.1, stream(0))
    ends = (model(x + sign * radii[:, None] * normal).log_softmax(1) for sign in (1, -1))
    either = torch.stack([(logits.softmax(1) * (logits.log_softmax(1) - e)).sum(1) for e in ends])
    assert (either - found).abs().amin(0).max() < 1e-5 < found.min()


def test_made_up_rows_leave_batch_norm_alone():
    model, x = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), torch.randn(40, 5)
    logits, before = model(x), [buffer.clone() for buffer in model.buffers()]
    virtual_adversarial(model, x, logits, torch.ones(40), None, stream(0))
    virtual_mixup(model, x, logits, torch.arange(40).roll(1), stream(0))
    assert all(map(torch.equal, before, model.buffers()))
    assert model[1].track_running_stats


def test_mixup_costs_a_linear_network_nothing():
    x, partners = torch.randn(40, 5), torch.arange(40).roll(1)
    straight, bent = nn.Linear(5, 3), nn.Sequential(nn.Linear(5, 3), nn.ReLU())
    assert virtual_mixup(straight, x, straight(x), partners, stream(0)).abs().max() < 1e-6
    assert virtual_mixup(bent, x, bent(x), partners, stream(0)).max() > 1e-3


def test_the_adaptive_radius_is_a_quarter_of_the_way_to_the_tenth_neighbour(monkeypatch):
    monkeypatch.setattr(training, "_MOST_NEIGHBOURS", 60)
    x = torch.randn(100, 2, 3, 3)
    distances = cdist(2 * x.flatten(1), 2 * x[:60].flatten(1))
    np.fill_diagonal(distances, np.inf)
    expected = np.sort(distances, 1)[:, 9] / 4
    np.testing.assert_allclose(adaptive_radii(x, lambda rows: 2 * rows), expected, rtol=1e-5)
