"""The held-out adversarial divergence (Gulrajani and Hashimoto 2022, B.3)."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import State
from raydal.nn.discriminator import Discriminator
from raydal.nn.settings import DivergenceSettings
from raydal.nn.stepping import train_stacked
from raydal.nn.training import batches, take

_CHECK_EVERY = 10


def divergence(
    a: Tensor,
    b: Tensor,
    settings: DivergenceSettings,
    generators: Sequence[Generator],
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
    optimiser, best = Adam(ParameterGroup(probe, settings.lr)), _Best(probe, settings.patience)
    # All members' training rows stand in one table, so that a step gathers once.
    table = torch.cat([a_train, b_train], dim=1)
    starts = table.shape[1] * torch.arange(len(a), device=a.device)[:, None]

    def learn(a_rows: Tensor, b_rows: Tensor) -> None:
        rows = torch.cat([a_rows, b_rows + a_train.shape[1]], dim=1) + starts
        probe.manual_backward(take(table.flatten(0, 1), rows), inputs=False)
        optimiser.step()

    def inputs(number: int) -> list[Tensor] | None:
        # Drawing on after the end keeps a member's stream apart from when its group stopped.
        rows = [next(draw) for draw in draws]
        return None if best.stopped else rows

    def validate(number: int) -> None:
        if (number + 1) % _CHECK_EVERY == 0 or number + 1 == settings.steps:
            best.update(probe, probe.loss(a_validation, b_validation))

    draws = [batches(x.shape[1], settings.batch, generators, a.device) for x in (a_train, b_train)]
    state: list[State] = [probe, *optimiser.state, best, *generators]
    train_stacked(learn, inputs, settings.steps, state, validate)
    return math.log(2) - best.probe.loss(a_test, b_test).where(best.loss.isfinite(), math.nan)


class _Best(nn.Module):
    """Each member's probe as it was at its best validation loss, until its patience ran out."""

    def __init__(self, probe: Discriminator, patience: int | None) -> None:
        super().__init__()
        self.probe = copy.deepcopy(probe).requires_grad_(False)
        self._patience = patience or math.inf
        members = probe.last.bias.flatten()
        self.loss = nn.Buffer(torch.full_like(members, math.inf))
        self.waited = nn.Buffer(torch.zeros_like(members))
        self.stopped = nn.Buffer(torch.tensor(False, device="cpu"))

    @torch.no_grad()
    def update(self, probe: Discriminator, loss: Tensor) -> None:
        better = (loss < self.loss) & (self.waited < self._patience)
        torch.where(better, loss, self.loss, out=self.loss)
        self.waited.add_(_CHECK_EVERY).masked_fill_(better, 0)
        for kept, now in zip(self.probe.parameters(), probe.parameters(), strict=True):
            torch.where(better[:, None, None], now, kept, out=kept)
        if self._patience < math.inf:
            self.stopped.copy_((self.waited >= self._patience).all())
