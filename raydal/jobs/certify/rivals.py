"""The search for a rival map, run as units."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from raydal.identifiability.features import Features
from raydal.identifiability.pairing import Pairing
from raydal.identifiability.rival import (
    COMPARISONS,
    Evidence,
    NearAndFar,
    Rival,
    held_out_accuracies,
    near_and_far,
    propose,
)
from raydal.jobs.certify.mapping import MapUnits
from raydal.preparation.splits import Split
from raydal.units import Unit

R = TypeVar("R")

_STAGE = "rival search"
_MOST_ROWS = 20_000


def _unit(step: str, call: partial[R]) -> Unit[R]:
    return Unit(f"{_STAGE}: {step}", call, threadable=True)


def _fit(splits: Sequence[Split], pairings: Sequence[Pairing], maps: MapUnits) -> list[NearAndFar]:
    own = [pairings[0].first, *(pairing.other for pairing in pairings)]
    a, *others = (
        pca.whitening()(split.x[:_MOST_ROWS]).float()
        for pca, split in zip(own, splits, strict=True)
    )
    mapper, trials = maps.settings.moments, list(enumerate(zip(others, pairings, strict=True)))
    found = maps.restarts(_STAGE, mapper, a, others)
    proposing = [
        partial(propose, a, b, pairing, found[t], mapper.steps, maps.stream(_STAGE, "proposing", t))
        for t, (b, pairing) in trials
    ]
    proposed = maps.runner.run([_unit("proposing", call) for call in proposing])

    def proposals(pairing: Pairing) -> Tensor:
        """A symmetry is the same in every trial, so each may start from the others' maps too."""
        each = zip(pairings, proposed, strict=True)
        return torch.stack([pairing.carry(by.other) @ far for by, far in each])

    refining = [
        partial(near_and_far, a, b, pairing, proposals(pairing), maps.stream(_STAGE, "refining", t))
        for t, (b, pairing) in trials
    ]
    return maps.runner.run([_unit("refining", call) for call in refining])


def search(
    splits: Sequence[Split], pairings: Sequence[Pairing], features: Features, maps: MapUnits
) -> Rival:
    """Fit a near and a far map in each trial, and score both on the splits that it did not see."""
    fitted = zip(pairings, _fit(splits, pairings, maps), strict=True)
    reads = [[pairing.undo(t) for t in both] for pairing, both in fitted]
    others = splits[1:]
    rows = [split.x[split.independent[: COMPARISONS // (len(others) - 1)]] for split in others]
    units = []
    for trial, both in enumerate(reads):
        held_out = torch.cat(rows[:trial] + rows[trial + 1 :])
        plain, *mapped = (read(held_out).float() for read in (features.kept.whitening(), *both))
        call = partial(held_out_accuracies, plain, mapped, maps.stream(_STAGE, trial, "held out"))
        units.append(_unit("held-out test", call))
    accuracies = torch.stack(maps.runner.run(units))
    _, far = reads[int(accuracies[:, 1].argmin())]
    return Rival(Evidence.of(accuracies, len(held_out)), accuracies, far)
