"""From families' members to ensembles, with the mixtures of stored networks that predict."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.ensemble.ensemble import Ensemble, MemberId, WompModel
from raydal.ensemble.members import MISALIGNED, Members, valid
from raydal.ensemble.womp import womp_mixture
from raydal.ensemble.worst_case import WorstCaseSet
from raydal.runs.predictor import Part
from raydal.tensors import Tensors

COMBINED = "combined"
"""The name of the mixture of several families."""


class Component(NamedTuple):
    """A stored network, and its probabilities on the target."""

    part: Part
    tensors: Tensors
    probabilities: Tensor


class FamilyMembers(NamedTuple):
    """One family's members, and what an ensemble must know of the family."""

    name: str
    method: str
    protocol: str
    adapts: bool
    rescales: bool
    needs_same_columns: bool
    members: Members
    components: Sequence[Component]
    """For each member, the network that predicts in its place. Empty if no member is usable."""
    worst_case: WorstCaseSet | None
    """Its own, if its members were aligned independently."""

    def ids(self) -> list[MemberId]:
        return [MemberId(self.name, f"{self.name}-{n}") for n in range(len(self.members.atc))]


def ensembles(
    families: Sequence[FamilyMembers], priors: Tensor, same_units: bool, unrelated: str | None
) -> list[Ensemble]:
    """One ensemble for the families without a worst-case set, and one for each of the others.

    `unrelated` says why the columns seem not to correspond, which voids the floor of families that
    need them to.
    """
    shared = [family for family in families if not family.worst_case]
    reason = unrelated if any(family.needs_same_columns for family in shared) else None
    return ([_pooled(shared, priors, same_units, reason)] if shared else []) + [
        _separate(f, f.worst_case.invalidated(unrelated if f.needs_same_columns else None))
        for f in families
        if f.worst_case
    ]


def _separate(family: FamilyMembers, worst: WorstCaseSet) -> Ensemble:
    kept = list(itertools.compress(family.components, worst.kept))
    models = [_mixture(family.name, family.protocol, kept, worst)] if kept else []
    return Ensemble(family.name, family.ids(), worst, models)


def _pooled(
    families: Sequence[FamilyMembers], priors: Tensor, same_units: bool, invalid_reason: str | None
) -> Ensemble:
    """One ensemble for families whose own members differ by little, with their combined model."""
    ids = [member for family in families for member in family.ids()]
    owners = [family for family in families for _ in family.ids()]
    methods = [family.method for family in owners]
    worst = WorstCaseSet.of_methods(
        Members.joined(family.members for family in families),
        torch.tensor([methods.index(method) for method in methods]),
        priors,
        "all members come from one method, so they can share a mistake. Add another family",
    )
    models = [
        _mixture(f.name, f.protocol, [*itertools.compress(f.components, f.members.finite())], worst)
        for f in families
        if f.members.finite().any()
    ]
    if len(families) > 1 and models:
        voters = _voters(worst, owners, same_units)
        places = [(family, n) for family in families for n in range(len(family.ids()))]
        chosen = [family.components[n] for family, n in itertools.compress(places, voters)]
        protocol = f"a mixture of {len(chosen)} of the matched members"
        models.append(_mixture(COMBINED, protocol, chosen, worst))
        if (voters & worst.kept).any():
            worst = dataclasses.replace(worst, estimators=voters & worst.kept)
    return Ensemble("the matched families", ids, worst.invalidated(invalid_reason), models)


def _voters(worst: WorstCaseSet, owners: Sequence[FamilyMembers], same_units: bool) -> Tensor:
    """The members of the combined model. They may be right though they separate the domains."""
    finite = worst.members.finite()
    usable = valid({cause: which for cause, which in worst.faults.items() if cause != MISALIGNED})
    if same_units:
        suited = torch.tensor([not family.rescales for family in owners])
    else:
        suited = torch.tensor([family.adapts for family in owners]) | worst.kept
    choices = (finite & usable & suited, finite & suited)
    return next((which for which in choices if which.any()), finite)


def _mixture(
    family: str, protocol: str, components: Sequence[Component], worst: WorstCaseSet
) -> WompModel:
    """The mixture that minimises WOMP. A network that stands for several members is one part."""
    distinct = {each.part: each for each in components}
    weights = torch.ones(1)
    if len(distinct) > 1:
        probabilities = torch.stack([each.probabilities for each in components])
        each = womp_mixture(probabilities, worst.labels[worst.kept], worst.worst_errors[worst.kept])
        places = torch.tensor([list(distinct).index(c.part) for c in components])
        weights = torch.zeros(len(distinct)).index_add(0, places, each)
    parts = [
        part.model_copy(update={"weight": weight})
        for part, weight in zip(distinct, weights.tolist(), strict=True)
    ]
    tensors = {name: x for each in distinct.values() for name, x in each.tensors.items()}
    mixed = torch.tensordot(weights, torch.stack([c.probabilities for c in distinct.values()]), 1)
    return WompModel(family, protocol, mixed, parts, tensors)
