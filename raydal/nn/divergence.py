"""The held-out adversarial divergence (Gulrajani and Hashimoto 2022, B.3)."""

import math
from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from raydal.nn.discriminator import Discriminator
from raydal.nn.pacing import Tick, no_tick
from raydal.nn.training import batches, descend
from raydal.settings import Settings

_CHECK_EVERY = 10


class DivergenceSettings(Settings):
    """The probe that measures a divergence. The defaults are the paper's."""

    steps: PositiveInt = 5000
    """Training steps of the probe."""
    width: PositiveInt = 512
    """Width of its two hidden layers."""
    batch: PositiveInt = 128
    """Rows of each sample in a step."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate."""
    rows: PositiveInt | None = None
    """The most rows of each sample to use."""


def divergence(
    a: Tensor,
    b: Tensor,
    settings: DivergenceSettings,
    generators: Sequence[Generator],
    tick: Tick = no_tick,
) -> Tensor:
    """log 2 minus the test loss of a fresh discriminator, at its best validation loss.

    `a` and `b` are (members, rows, features) in random order, with four rows or more. Half of the
    rows train, a quarter validate and a quarter test. The result, (members,), is near 0 for
    samples of one distribution, may be slightly negative, and is at most log 2.
    """
    (a_train, a_validation, a_test), (b_train, b_validation, b_test) = (
        x.tensor_split([x.shape[1] // 2, x.shape[1] * 3 // 4], dim=1)
        for x in (a[:, : settings.rows], b[:, : settings.rows])
    )
    probe = Discriminator(a.shape[2], settings.width, generators).to(a.device)
    optimiser = torch.optim.Adam(probe.parameters(), lr=settings.lr, fused=True)
    member = torch.arange(len(a), device=a.device)[:, None]
    a_rows = batches(a_train.shape[1], settings.batch, generators, a.device)
    b_rows = batches(b_train.shape[1], settings.batch, generators, a.device)

    best = torch.full((len(a),), math.inf, device=a.device)
    test_loss = torch.full_like(best, math.nan)
    for step in tick.steps(settings.steps, probe, optimiser, best, test_loss, *generators):
        descend(optimiser, probe(a_train[member, next(a_rows)], b_train[member, next(b_rows)]))
        if (step + 1) % _CHECK_EVERY == 0 or step + 1 == settings.steps:
            with torch.no_grad():
                validation_loss = probe(a_validation, b_validation)
                better = validation_loss < best
                if better.any():
                    best[better] = validation_loss[better]
                    test_loss[better] = probe(a_test, b_test)[better]
    return math.log(2) - test_loss
