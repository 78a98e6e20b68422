"""The search for a rival map, run as units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raydal.cluster.units import Unit
from raydal.identifiability.features import Features
from raydal.identifiability.moments import Candidates
from raydal.identifiability.pairing import Pairing
from raydal.identifiability.rival import (
    COMPARISONS,
    Evidence,
    held_out_accuracies,
    near_and_far,
    propose,
)
from raydal.jobs.certify.mapping import Mapping
from raydal.jobs.certify.splits import Split
from raydal.nn.pacing import Tick
from raydal.nn.projection import Projection
from raydal.nn.training import stream
from raydal.tensors import Tensors

_STAGE = "rival search"
_MOST_ROWS = 20_000


def propose_far(
    tick: Tick,
    a: Tensor,
    b: Tensor,
    pairing: Pairing,
    maps: Tensor,
    scores: Tensor,
    steps: int,
    seed: int,
) -> Tensors:
    return {"far": propose(a, b, pairing, Candidates(maps, scores), steps, stream(seed))}


def refine_both(
    tick: Tick, a: Tensor, b: Tensor, pairing: Pairing, proposals: Tensor, seed: int
) -> Tensors:
    near, far = near_and_far(a, b, pairing, proposals, stream(seed))
    return {"near": near, "far": far}


def score_trial(tick: Tick, plain: Tensor, near: Tensor, far: Tensor, seed: int) -> Tensors:
    return {"accuracies": held_out_accuracies(plain, [near, far], stream(seed))}


class Rival(NamedTuple):
    evidence: Evidence
    accuracies: Tensor
    """(trials, 2): near and far."""
    read: Projection
    """The far map that aligns best: from raw rows to their images in whitened features."""


def _fit(splits: Sequence[Split], pairings: Sequence[Pairing], mapping: Mapping) -> list[Tensors]:
    """Each trial's near and far map."""
    own = [pairings[0].first, *(pairing.other for pairing in pairings)]
    a, *others = (
        pca.whitening()(split.x[:_MOST_ROWS]).float()
        for pca, split in zip(own, splits, strict=True)
    )

    def each_trial(step: str, function: Callable[..., Tensors], more: list[Any]) -> list[Tensors]:
        units = [
            Unit(
                f"{_STAGE}: {step}",
                function,
                {
                    "a": a,
                    "b": b,
                    "pairing": pairing,
                    "seed": mapping.seed(_STAGE, step, trial),
                    **extra,
                },
            )
            for trial, (b, pairing, extra) in enumerate(zip(others, pairings, more, strict=True))
        ]
        return mapping.runner.run(units)

    mapper = mapping.settings.moments
    restarts = mapping.restarts(_STAGE, mapper, a, others)()
    found = [{"steps": mapper.steps, **candidates._asdict()} for candidates in restarts]
    proposed = list(zip(pairings, each_trial("proposing", propose_far, found), strict=True))
    # A symmetry is the same in every trial, so one that missed it may start from another's find.
    shared = [
        {"proposals": torch.stack([pairing.carry(by.other) @ maps["far"] for by, maps in proposed])}
        for pairing in pairings
    ]
    return each_trial("refining", refine_both, shared)


def search(
    splits: Sequence[Split], pairings: Sequence[Pairing], features: Features, mapping: Mapping
) -> Rival:
    """Fit a near and a far map in each trial, and score both on the splits that it did not see."""
    reads = [
        {name: pairing.undo(t) for name, t in maps.items()}
        for pairing, maps in zip(pairings, _fit(splits, pairings, mapping), strict=True)
    ]
    others = splits[1:]
    rows = [split.x[split.independent[: COMPARISONS // (len(others) - 1)]] for split in others]
    units = []
    for trial, read in enumerate(reads):
        held_out = torch.cat(rows[:trial] + rows[trial + 1 :])
        views = {
            k: v(held_out).float() for k, v in {"plain": features.kept.whitening(), **read}.items()
        }
        seed = mapping.seed(_STAGE, trial, "held out")
        units.append(Unit(f"{_STAGE}: held-out test", score_trial, {**views, "seed": seed}))
    accuracies = torch.stack([result["accuracies"] for result in mapping.runner.run(units)])
    best = int(accuracies[:, 1].argmin())
    return Rival(Evidence.of(accuracies, len(held_out)), accuracies, reads[best]["far"])
