"""Stacked networks against the same members written one by one with plain torch.nn."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import streams
from torch import nn
from torch.nn import functional as F

from raydal.families.adda import Adda, train_adda
from raydal.families.settings import AdaptSettings
from raydal.nn.adam import Adam
from raydal.nn.divergence import divergence
from raydal.nn.encoders import CNNEncoder, OrthogonalEncoder
from raydal.nn.orthogonal import haar
from raydal.nn.settings import DivergenceSettings
from raydal.nn.stacked import StackedConv2d, StackedLinear

SHAPES = {"orthogonal": (6,), "mlp": (6,), "cnn": (2, 9, 7)}


def channels_first(kernels):
    return kernels.movedim(3, 1)


def plain(stacked, member, pairs):
    """One member as torch.nn layers. `pairs` gets each weight, with its stacked gradient."""
    if isinstance(stacked, OrthogonalEncoder):
        layer = nn.Linear(*stacked.weight.shape[1:], bias=False).double()
        layer.weight.data = stacked.weight.data[member].T.clone()
        pairs.append((layer.weight, lambda: stacked.weight.grad[member].T))
        return layer
    layers = []
    for part in stacked.modules():
        if isinstance(part, StackedLinear):
            layer, shaped = nn.Linear(*part.weight.shape[1:]), torch.t
        elif isinstance(part, StackedConv2d):
            layer = nn.Conv2d(part.weight.shape[4], part.weight.shape[1], 5, stride=2, padding=2)
            shaped = channels_first
        else:
            continue
        layer.weight.data = shaped(part.weight.data[member]).clone()
        layer.bias.data = part.bias.data[member].flatten().clone()
        pairs.append((layer.weight, lambda p=part, shaped=shaped: shaped(p.weight.grad[member])))
        pairs.append((layer.bias, lambda p=part: p.bias.grad[member].flatten()))
        layers += [layer, nn.ReLU()]
    is_cnn = isinstance(stacked, CNNEncoder)
    return nn.Sequential(*layers, nn.Flatten()) if is_cnn else nn.Sequential(*layers[:-1])


@pytest.mark.parametrize("family", SHAPES)
@given(members=st.integers(1, 3), rows=st.integers(1, 5), seed=st.integers(0, 1000))
def test_outputs_and_gradients_equal_those_of_plain_members(family, members, rows, seed):
    torch.manual_seed(seed)
    settings = getattr(AdaptSettings(), family).changed({"gradient_penalty": seed % 3})
    model = Adda(SHAPES[family], 3, settings, streams(members)).double()
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    source, target = torch.randn(2, members, rows, *SHAPES[family], dtype=torch.float64)
    labels = torch.randint(3, (members, rows))
    with torch.no_grad():
        model.manual_backward(source, labels, target)

    for member in range(members):
        players, critic = [], []
        encoders = [plain(e, member, players) for e in (model.source_encoder, model.target_encoder)]
        classifier = plain(model.classifier, member, players)
        discriminator = plain(model.discriminator, member, critic)
        z_source, z_target = encoders[0](source[member]), encoders[1](target[member])
        torch.testing.assert_close(z_target, model.target_encoder(target)[member])

        logits = discriminator(torch.cat([z_source, z_target]))[:, 0]
        game = F.binary_cross_entropy_with_logits(logits, (torch.arange(2 * rows) < rows).double())
        probe = z_source.detach().requires_grad_()
        (slope,) = torch.autograd.grad(discriminator(probe).sum(), probe, create_graph=True)
        penalty = settings.gradient_penalty * slope.square().sum(1).mean()
        own = F.cross_entropy(classifier(z_source), labels[member])
        if family == "orthogonal":
            own += sum(
                0.1 * (e.weight @ e.weight.T - torch.eye(6)).square().sum() for e in encoders
            )
        latents = z_source.expand(members, -1, -1), z_target.expand(members, -1, -1)
        with_penalty = model.discriminator(*latents, settings.gradient_penalty)
        torch.testing.assert_close(with_penalty[member], game + penalty)
        torch.testing.assert_close(model.discriminator.loss(*latents)[member], game)

        for loss, pairs in [(own - game, players), (game + penalty, critic)]:
            gradients = torch.autograd.grad(loss, [w for w, _ in pairs], retain_graph=True)
            for gradient, (_, stacked_gradient) in zip(gradients, pairs, strict=True):
                torch.testing.assert_close(stacked_gradient(), gradient)


def test_a_member_trains_the_same_in_any_group():
    torch.manual_seed(0)
    source, target, labels = torch.randn(50, 6), torch.randn(50, 6), torch.randint(3, (50,))
    settings = AdaptSettings().mlp.changed({"steps": 5})
    together = train_adda(source, labels, target, 3, settings, streams(3))
    alone = train_adda(source, labels, target, 3, settings, streams(3)[2:])
    for many, one in zip(together.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(many[2], one[0], atol=1e-4, rtol=0)


def test_haar_draws_are_uniform_over_both_components():
    (generator,) = streams(1)
    draws = torch.stack([haar(3, generator) for _ in range(3000)])
    torch.testing.assert_close(draws @ draws.mT, torch.eye(3).double().expand_as(draws))
    assert abs(draws.det().mean()) < 0.06
    assert draws.mean(0).abs().max() < 0.04
    assert (draws.square().mean(0) - 1 / 3).abs().max() < 0.02


def test_divergence_approaches_the_jensen_shannon_divergence():
    torch.manual_seed(0)
    gaps = torch.tensor([0.0, 2.0, 20.0])[:, None, None]
    a, b = torch.randn(3, 4000, 1), torch.randn(3, 4000, 1) + gaps
    found = divergence(a, b, DivergenceSettings(steps=300, width=16, lr=1e-2), streams(3))
    # Between N(0, 1) and N(2, 1) the best logit is 2 − 2x.
    between = math.log(2) - F.softplus(2 * torch.randn(10**6) - 2).mean()
    torch.testing.assert_close(found, torch.tensor([0, between, math.log(2)]), atol=0.03, rtol=0)


def test_a_probe_that_stops_early_finds_the_same_in_any_group(monkeypatch):
    torch.manual_seed(0)
    a, b = torch.randn(2, 200, 20), torch.randn(2, 200, 20) + torch.tensor([0.3, 3])[:, None, None]
    settings, steps = DivergenceSettings(steps=300, width=16, lr=3e-3), []
    patient = divergence(a, b, settings, streams(2))
    settings = settings.changed({"patience": 50})
    together = divergence(a, b, settings, with_others := streams(2))
    monkeypatch.setattr(Adam, "step", lambda adam, step=Adam.step: steps.append(step(adam)))
    alone = divergence(a[:1], b[:1], settings, by_itself := streams(1))
    assert len(steps) < 150
    torch.testing.assert_close(together, patient)
    torch.testing.assert_close(alone, together[:1], atol=1e-4, rtol=0)
    assert with_others[0].get_state().equal(by_itself[0].get_state())
