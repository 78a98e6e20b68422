"""The figures that take a network, or latent features, to measure."""

import numpy as np
import pytest
import torch
from pytest import approx

from raydal.evaluate import probes
from raydal.evaluate.probes import extra_error, network_divergences
from raydal.nn.settings import DivergenceSettings

KNOWN, HELD_OUT = np.ones((1, 1)), np.arange(2.0, 11)[:, None]


def test_the_extra_error_by_hand():
    """Only the furthest third is wrong, and three quarters of the target lie as far."""
    target, losses = np.array([[2.0], [7.4], [10], [30]]), (HELD_OUT[:, 0] > 7).astype(float)
    assert extra_error(KNOWN, HELD_OUT, losses, np.ones(9), target) == approx(3 / 4 - 1 / 3)
    assert extra_error(KNOWN, HELD_OUT, losses, np.ones(9), np.array([[7.3]])) == approx(-1 / 3)


@pytest.mark.parametrize(("place", "of_its_third"), [(4.6, 1 / 3), (4.7, 0), (10.0, 3 / 5)])
def test_the_extra_error_weights_the_rows_within_each_third(place, of_its_third):
    losses, weights = np.array([1.0, 0, 0, 0, 0, 0, 0, 0, 1]), np.array([1] * 8 + [3])
    found = extra_error(KNOWN, HELD_OUT, losses, weights, np.array([[place]]))
    assert found == approx(of_its_third - 4 / 11)


def test_only_a_model_whose_domains_differ_has_a_divergence():
    rng, settings = np.random.default_rng(0), DivergenceSettings(steps=60, width=16, lr=0.02)
    source, target = rng.normal(size=(2, 2, 800, 2)).astype(np.float32)
    apart = np.array([[[0, 0]], [[8, -8]]], np.float32)
    latents, scores = [source, target + apart], [source, target + apart[::-1]]
    of_latents, of_scores = network_divergences(latents, scores, settings, [0, 1])
    assert [*of_latents, *of_scores] == approx([0, np.log(2), np.log(2), 0], abs=0.1)


def test_scores_are_probed_without_their_offset_and_at_the_sources_scale(monkeypatch):
    seen = []
    monkeypatch.setattr(probes, "divergence", lambda *given: seen.append(given) or torch.zeros(2))
    source = np.array([[[5.0, 3], [0, 14]], [[1e-3, 0], [0, 1e-3]]])
    target = np.array([[[20.0, 0]], [[2e-3, 0]]])
    network_divergences([source, target], [source, target], DivergenceSettings(), [0, 1])
    assert seen[0][0].numpy() == approx(source)
    assert seen[1][0].numpy() == approx(np.array([[[0.2, -0.2], [-1.4, 1.4]], [[1, -1], [-1, 1]]]))
    assert seen[1][1].numpy() == approx(np.array([[[2, -2]], [[2, -2]]]))
