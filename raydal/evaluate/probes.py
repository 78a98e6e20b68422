"""The figures of `Predictions` that take a network, or a model's latent features, to measure."""

from collections.abc import Sequence

import numpy as np
import torch

from raydal.features.scaling import neighbour_coordinates
from raydal.nn.devices import on_device
from raydal.nn.divergence import divergence
from raydal.nn.neighbours import nearest
from raydal.nn.settings import DivergenceSettings
from raydal.nn.training import stream
from raydal.sampling import derive

_DISTANCE_BINS = 3
"""More would leave a small fold too few errors in each."""


def network_divergences(
    latents: Sequence[np.ndarray],
    scores: Sequence[np.ndarray],
    settings: DivergenceSettings,
    seeds: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """Each model's divergence between the domains' latent features, and between their scores.

    `latents` and `scores` hold the source's and the target's (models, rows, values), in random
    order of the rows. Each model's probe has its own seed.
    """
    generators = [stream(derive(seed, "probe")) for seed in seeds]
    a, b = (x - x.mean(2, keepdims=True) for x in scores)
    # Scores of one scale give every model's probe the same power.
    scale = np.sqrt(np.square(a).mean((1, 2), keepdims=True)).clip(min=1e-12)
    first, second = (
        divergence(on_device(source), on_device(target), settings, generators).numpy(force=True)
        for source, target in (latents, (a / scale, b / scale))
    )
    return first, second


def extra_error(
    training: np.ndarray,
    held_out: np.ndarray,
    losses: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
) -> float:
    """How much more a model errs on rows as far from its training rows as the target's are.

    Held-out source rows often have a near duplicate among the training rows, such as another photo
    of the same object. Target rows have none, so the plain held-out error is too low for them. The
    held-out rows are cut into thirds by the distance to their nearest training row, and each third
    counts by the share of the target that falls in it.

    Args:
        training: The (rows, features) that the model trained on, as it represents them.
        held_out: The same for held-out source rows.
        losses: The model's loss on each held-out row.
        weights: The weights of those rows in the plain error.
        target: The target's rows, represented alike.
    """
    known = on_device(neighbour_coordinates(training))

    def distances(x: np.ndarray) -> np.ndarray:
        rows = on_device(neighbour_coordinates(x))
        return torch.nan_to_num((rows - known[nearest(rows, known)]).norm(dim=1)).numpy(force=True)

    near, far = distances(held_out), distances(target)
    edges = np.quantile(near, np.arange(1, _DISTANCE_BINS) / _DISTANCE_BINS)
    own_bins, target_bins = edges.searchsorted(near), edges.searchsorted(far)
    errors = [
        np.average(losses[own_bins == n], weights=weights[own_bins == n]) for n in set(own_bins)
    ]
    shares = [(target_bins == n).mean() for n in set(own_bins)]
    return float((np.array(errors) - np.average(losses, weights=weights)) @ shares)
