"""The search for a rival map, run as units."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Generator, Tensor

from raydal.certify.features import Features
from raydal.certify.mapping import MapUnits
from raydal.certify.pairing import Pairing
from raydal.certify.rival import (
    COMPARISONS,
    Evidence,
    MomentEvidence,
    NearAndFar,
    Rival,
    held_out_accuracies,
    mismatches,
    near_and_far,
    propose,
)
from raydal.certify.splits import Split, independent_rows
from raydal.nn.orthogonal import polar
from raydal.units import Unit

R = TypeVar("R")

_STAGE = "rival search"
_MOST_ROWS = 20_000
_HALVED_ROWS, _HALVINGS = 18_000, 8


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
    fitted = _fit(splits, pairings, maps)
    reads = [[each.undo(t) for t in both] for each, both in zip(pairings, fitted, strict=True)]
    others = splits[1:]
    rows = [split.x[split.independent[: COMPARISONS // (len(others) - 1)]] for split in others]
    units = []
    for trial, both in enumerate(reads):
        held_out = torch.cat(rows[:trial] + rows[trial + 1 :])
        plain, *mapped = (read(held_out).float() for read in (features.kept.whitening(), *both))
        call = partial(held_out_accuracies, plain, mapped, maps.stream(_STAGE, trial, "held out"))
        units.append(_unit("held-out test", call))
    accuracies = torch.stack(maps.runner.run(units))
    evidence = Evidence.of(accuracies, len(held_out))
    if evidence.tied:
        evidence = evidence._replace(moments=_moments(splits, pairings, fitted, maps))
    best = int(accuracies[:, 1].argmin())
    return Rival(evidence, accuracies, reads[best][1], pairings[best].moved(fitted[best].far))


def halved(x: Tensor, pairings: list[Pairing], far: list[Tensor], generator: Generator) -> Tensor:
    """The `mismatches` between random halves of `x`, from the trials' `far` maps."""
    a, b = (x[rows] for rows in torch.randperm(len(x), generator=generator).chunk(2))
    halves = pairings[0].between(a, b)
    back = polar(halves.first.colouring().T @ pairings[0].first.whitening().matrix).T
    each = zip(pairings, far, strict=True)
    proposals = [halves.carry(trial.other) @ polar(t) @ back for trial, t in each]
    a, b = halves.first.whitening()(a).float(), halves.other.whitening()(b).float()
    return mismatches(a, b, halves, torch.stack(proposals), generator)


def _moments(
    splits: Sequence[Split], pairings: Sequence[Pairing], fitted: list[NearAndFar], maps: MapUnits
) -> MomentEvidence:
    """Nearest neighbours miss what is plain in moments, above all with several splits' rows."""
    x = independent_rows(splits, _HALVED_ROWS)
    call = partial(halved, x, list(pairings), [each.far for each in fitted])
    calls = [partial(call, maps.stream(_STAGE, "halves", number)) for number in range(_HALVINGS)]
    return MomentEvidence.of(torch.stack(maps.runner.run([_unit("moments", c) for c in calls])))
