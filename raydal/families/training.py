"""The unit that every family goes through: train members on a fold, and measure them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.adaptation.problem import Problem
from raydal.adaptation.views import View
from raydal.ensemble.extra_error import coordinates, extra_error
from raydal.ensemble.groups import effective_rows
from raydal.ensemble.members import Members, Outputs, measure
from raydal.families.contract import Family, Fit, Group, TrainingData
from raydal.families.rows import Domain
from raydal.nn.divergence import DivergenceSettings
from raydal.nn.networks import seeded
from raydal.sampling import FOLDS, derive
from raydal.tensors import Tensors

_MOST_NEIGHBOURS = 10_000
"""At least the rows that a fold holds out, which all need their neighbour."""


class Fold(NamedTuple):
    """Both domains in a family's view, and which of their rows train and which measure."""

    source: Tensor
    labels: Tensor
    weights: Tensor
    sorted_classes: Tensor
    groups: Tensor | None
    independent_target_rows: int
    importance: Tensor
    stress_weights: Tensor
    train: Tensor
    held_out: Tensor
    target: Tensor
    target_train: Tensor
    target_probe: Tensor
    """The rows on which alignment is measured. Only independent seeds do not train on them."""


class Trained(NamedTuple):
    members: Members
    weights: Tensors


def folds(family: Family, problem: Problem, view: View) -> list[Fold]:
    """The folds that a family's members take in turn.

    Independently aligned members are ranked against each other, so they all hold out the same
    rows, of both domains.
    """
    source, target, probe_rows = view.source, view.target, problem.settings.divergence.rows
    weights = problem.class_weights[problem.labels]
    if family.independent_seeds or not family.adapts:
        weights = torch.ones_like(weights)
    groups = source.groups, problem.independent_target_rows
    importance = problem.shift.importance if problem.shift else torch.ones_like(weights)
    # An alignment that ignores which column is which does not meet the diagnosed shift.
    stress = problem.stress_weights[: 0 if family.independent_seeds else None]
    fold = partial(
        Fold, source.x, problem.labels, weights, problem.sorted_classes, *groups, importance, stress
    )
    if family.independent_seeds:
        parts = target.x[target.train()], target.x[target.held_out()]
        return [fold(source.train(), source.held_out(), target.x, *parts)]
    seen = target.known[: target.most]
    splits = [(source.train(number), source.held_out(number)) for number in range(FOLDS)]
    return [
        fold(train, held_out, target.x, seen, target.known[: max(len(held_out), probe_rows or 0)])
        for train, held_out in splits
    ]


def train_members(
    fit: Fit,
    fold: Fold,
    probe: DivergenceSettings | None,
    pooled: bool,
    generators: Sequence[Generator],
) -> Trained:
    """A member for each generator, measured. Without a network to `probe` them, trees do.

    `pooled` members that a network probes also get their extra error.
    """
    rows = fold.source[fold.train], fold.labels[fold.train], fold.weights[fold.train]
    whole, importance = (fold.source, fold.weights), fold.importance[fold.train]
    data = TrainingData(*rows, fold.target_train, fold.sorted_classes, whole, importance)
    x, labels, weights = (each[fold.held_out] for each in (fold.source, fold.labels, fold.weights))
    with seeded(derive(generators[0].initial_seed(), "layers"), x.device):
        group = fit(data, generators)
        held_out, logits = group.logits(x, "source"), group.logits(fold.target, "target")
        if probe:
            # Rows with unequal weights are thinned before the probe takes its share of them.
            probed = x[: probe.rows] if (weights == weights[0]).all() else x
            source = Outputs(group.latents(probed, "source"), held_out)
            latents = group.latents(fold.target_probe[: probe.rows], "target")
            target = Outputs(latents, group.logits(fold.target_probe, "target"))
        else:
            source, target = Outputs(held_out, held_out), Outputs(logits, logits)
        stress = fold.stress_weights[:, fold.held_out]
        members = measure(source, labels, target, logits, probe, generators, weights, stress)
        if pooled and probe:
            wrong = held_out.argmax(2) != labels
            extra = _extra_errors(group, data.source, x, wrong, weights, fold.target)
            members = members._replace(extra_error=extra)
    return Trained(_counting_groups(members, fold), group.weights())


def _counting_groups(members: Members, fold: Fold) -> Members:
    """With sampling terms that count groups. The discrepancy bound, which splits them, is void."""
    ones = torch.ones_like(members.source_rows)
    members = members._replace(target_rows=ones * fold.independent_target_rows)
    if fold.groups is None:
        return members
    rows = effective_rows(fold.groups[fold.held_out], fold.weights[fold.held_out])
    return members._replace(source_rows=ones * rows, discrepancy_bound=ones * torch.nan)


def _extra_errors(
    group: Group, known: Tensor, held_out: Tensor, wrong: Tensor, weights: Tensor, target: Tensor
) -> Tensor:
    def places(x: Tensor, domain: Domain) -> list[Tensor]:
        return list(map(coordinates, group.features(x[:_MOST_NEIGHBOURS], domain)))

    each = places(known, "source"), places(held_out, "source"), wrong, places(target, "target")
    return torch.stack([extra_error(a, b, w, weights, c) for a, b, w, c in zip(*each, strict=True)])
