"""LRP-γ against gradient × input, conservation and zennit; and the augmentation of images."""

import copy

import pytest
import torch
import zennit
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from raydal.invariance.batches import AugmentSettings, augment
from raydal.invariance.relevance import gammas_by_depth, relevance
from raydal.nn.backbones import BACKBONES
from raydal.nn.training import stream

CLASSES = torch.tensor([0, 2, 1])


def model(name, *, biases=True):
    """In float64, with batch norm that has seen data, and with rows of both signs."""
    torch.manual_seed(0)
    shape = (7,) if name == "mlp" else (3, 16, 16)
    network = nn.Sequential(BACKBONES[name](shape, 8), nn.ReLU(), nn.Linear(8, 3)).double()
    with torch.no_grad():
        for _ in range(3):
            network(torch.randn(8, *shape).double() + 0.5)
        for key, tensor in network.state_dict().items():
            if key.endswith(("bias", "running_mean")):
                tensor.add_(0.1 * torch.randn_like(tensor)).mul_(biases)
    return network.eval(), torch.randn(3, *shape).double()


def everywhere(network, gamma):
    return {m: gamma for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)}


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("gamma", [0, 1e-14])
def test_without_gamma_it_is_gradient_times_input(name, gamma):
    network, x = model(name)
    (slope,) = torch.autograd.grad(network(x.requires_grad_())[range(3), CLASSES].sum(), x)
    torch.testing.assert_close(
        relevance(network, x, CLASSES, everywhere(network, gamma)), x * slope
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_without_biases_the_relevance_sums_to_the_logit(name):
    network, x = model(name, biases=False)
    logits = network(x)[range(3), CLASSES]
    found = relevance(network, x, CLASSES, everywhere(network, 0.25))
    torch.testing.assert_close(found.flatten(1).sum(1), logits, rtol=1e-6, atol=0)
    assert not torch.allclose(found, relevance(network, x, CLASSES, {}), rtol=0.01, atol=0)
    assert torch.equal(network(x)[range(3), CLASSES], logits)


@pytest.mark.parametrize("name", ["mlp", "cnn", "conv-large"])
def test_it_is_zennits_gamma_rule_with_batch_norm_folded_in(name):
    network, x = model(name)
    twin = copy.deepcopy(network)
    gammas = gammas_by_depth(twin)

    def rule(_context, _name, module):
        if isinstance(module, nn.Conv2d | nn.Linear):
            return zennit.rules.Gamma(gammas.get(module, 0), stabilizer=1e-14)
        if isinstance(module, nn.AdaptiveAvgPool2d):
            return zennit.rules.Norm(stabilizer=1e-14)
        if isinstance(module, nn.ReLU | nn.LeakyReLU):
            module.inplace = False
            return zennit.rules.Pass()

    composite = zennit.core.Composite(rule, [zennit.canonizers.SequentialMergeBatchNorm()])
    with zennit.attribution.Gradient(twin, composite) as attributor:
        _, expected = attributor(x.clone(), lambda logits: logits * torch.eye(3)[CLASSES])
    found = relevance(network, x, CLASSES, gammas_by_depth(network))
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_in_conv_large_gamma_goes_to_layers_1_to_17():
    network = BACKBONES["conv-large"]((3, 32, 32), 256)
    early = [layer for layer in network[:17] if isinstance(layer, nn.Conv2d)]
    assert gammas_by_depth(network) == dict.fromkeys(early, 0.25)


class PaddedConv(nn.Conv2d):
    def forward(self, x):
        return super().forward(nn.functional.pad(x, (1, 0, 1, 0)))


class ActivatedNorm(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


def test_layers_that_do_more_than_their_kind_keep_their_values():
    torch.manual_seed(0)
    layers = [PaddedConv(1, 2, 2, bias=False), nn.Conv2d(2, 2, 1, bias=False), ActivatedNorm(2)]
    network, x = nn.Sequential(*layers, nn.Flatten()).eval(), torch.randn(8, 1, 3, 3)
    classes = torch.arange(8)
    found = relevance(network, x, classes, gammas_by_depth(network))
    torch.testing.assert_close(found.sum((1, 2, 3)), network(x)[classes, classes].detach())


def only(**settings):
    return AugmentSettings(**{"shift": 0, "jitter": 0, "tint": False} | settings)


def test_a_shift_moves_each_image_by_its_own_two_pixels_at_most():
    images = torch.zeros(500, 1, 9, 11)
    images[..., 4, 5] = 1
    places = augment(images, only(shift=2), stream(0), grey=True).nonzero()[:, 2:].tolist()
    assert len(places) == 500
    assert set(map(tuple, places)) == {(i, j) for i in range(2, 7) for j in range(3, 8)}


@given(st.integers(0, 1000), st.floats(0.05, 0.9))
def test_jitter_keeps_grey_grey_and_brightness_within_its_limit(seed, jitter):
    colour = torch.rand(20, 3, 4, 4, generator=stream(seed))
    grey = colour[:, :1].expand(-1, 3, -1, -1)
    changed, still_grey = (
        augment(x, only(jitter=jitter), stream(seed), grey=False) for x in (colour, grey)
    )
    gains = changed.mean((1, 2, 3)) / colour.mean((1, 2, 3))
    assert jitter / 4 < (gains - 1).abs().max() <= jitter + 1e-5
    assert still_grey.std(1).max() < 1e-6


def test_only_grey_images_among_coloured_ones_are_tinted():
    white = torch.ones(5, 3, 2, 2)
    assert augment(white, only(tint=True), stream(0), grey=True).std(1).min() > 0
    assert augment(white, only(tint=True), stream(0), grey=False).equal(white)
    assert augment(white[:, :1], only(tint=True), stream(0), grey=True).equal(white[:, :1])


def test_rand_augment_draws_anew_for_each_image():
    torch.manual_seed(0)
    images = torch.rand(1, 3, 16, 16).expand(30, -1, -1, -1)
    changed = augment(images, only(operations=2), stream(0), grey=False)
    assert len(changed.unique(dim=0)) > 20
    assert 0 <= changed.min() <= changed.max() <= 1
