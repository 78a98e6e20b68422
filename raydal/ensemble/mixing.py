"""From families' members to ensembles, with the mixtures of stored networks that predict."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.constants import Mixing
from raydal.ensemble.ensemble import Ensemble, MemberId, WompModel
from raydal.ensemble.members import COLLAPSED, UNINFORMATIVE, Members
from raydal.ensemble.womp import womp_mixture
from raydal.ensemble.worst_case import Sampling, WorstCaseSet
from raydal.runs.predictor import Part
from raydal.tensors import Tensors

COMBINED = "combined"
"""The name of the mixture of several families."""


class Component(NamedTuple):
    """The mean of some stored models, and its probabilities on the target."""

    parts: tuple[Part, ...]
    tensors: Tensors
    probabilities: Tensor

    @classmethod
    def of(cls, stored: Sequence[tuple[Part, Tensors]], probabilities: Tensor) -> "Component":
        tensors = {name: x for _, each in stored for name, x in each.items()}
        return cls(tuple(part for part, _ in stored), tensors, probabilities)


class FamilyMembers(NamedTuple):
    """One family's members, and what an ensemble must know of the family."""

    name: str
    method: str
    protocol: str
    needs_same_columns: bool
    weight: float
    """Its prior weight in the mixture of several families."""
    ids: list[MemberId]
    members: Members
    components: Sequence[Component]
    """For each member, what predicts in its place. Empty if no member is usable."""
    worst_case: WorstCaseSet | None
    """Its own, if its members were aligned independently."""


class Setting(NamedTuple):
    """What the ensembles must know of the problem."""

    priors: Tensor
    same_units: bool
    """Whether the target is to be taken as it is, so that members which rescale it do not vote."""
    overlap: bool
    """Whether the source's rows cover the target's, so that skill on them carries over."""
    unrelated: str | None
    """Why the columns seem not to correspond. That voids the floor of matched families."""
    spare_rows: int


def ensembles(families: Sequence[FamilyMembers], setting: Setting) -> list[Ensemble]:
    """One ensemble for the families without a worst-case set, and one for each of the others."""
    measurements = sum(len(family.ids) if family.worst_case else 1 for family in families)
    sampling = Sampling(measurements, setting.spare_rows)
    shared = [family for family in families if not family.worst_case]
    return ([_pooled(shared, setting, sampling)] if shared else []) + [
        _separate(family, replace(family.worst_case, sampling=sampling), setting)
        for family in families
        if family.worst_case
    ]


def _separate(family: FamilyMembers, worst: WorstCaseSet, setting: Setting) -> Ensemble:
    worst = worst.invalidated(setting.unrelated if family.needs_same_columns else None)
    kept = list(itertools.compress(family.components, worst.kept))
    models = [_mixture(family.name, family.protocol, kept, worst)] if kept else []
    return Ensemble(family.name, family.ids, worst, models, independent=True)


def _pooled(families: Sequence[FamilyMembers], setting: Setting, sampling: Sampling) -> Ensemble:
    """One ensemble for families whose own members differ by little, with their combined model."""
    ids = [member for family in families for member in family.ids]
    methods = [family.method for family in families for _ in family.ids]
    worst = WorstCaseSet.of_methods(
        Members.joined(family.members for family in families),
        torch.tensor([methods.index(method) for method in methods]),
        setting.priors,
        "all the models come from one method, so they can share a mistake. Add another --family",
        aligning=not setting.same_units,
    )
    worst = replace(worst, sampling=sampling)
    models = [
        _mixture(f.name, f.protocol, [*itertools.compress(f.components, f.members.finite())], worst)
        for f in families
        if f.members.finite().any()
    ]
    if len(families) > 1 and models:
        voters = _voters(worst, ids, setting.same_units)
        places = [(family, n) for family in families for n in range(len(family.ids))]
        chosen = [family.components[n] for family, n in itertools.compress(places, voters)]
        prior = torch.tensor([family.weight / len(family.ids) for family, _ in places]) * voters
        prior = prior * _by_skill(worst.members.skill * voters, setting.overlap)
        protocol = f"a mixture of {len(chosen)} of the matched members"
        models.append(_mixture(COMBINED, protocol, chosen, worst, prior[voters]))
        aligned = (voters & worst.kept).any() and not setting.same_units
        worst = replace(worst, estimators=prior * worst.kept if aligned else prior)
    reason = setting.unrelated if any(family.needs_same_columns for family in families) else None
    return Ensemble("the matched families", ids, worst.invalidated(reason), models)


def _voters(worst: WorstCaseSet, ids: Sequence[MemberId], same_units: bool) -> Tensor:
    """The members of the combined model. They may be right though they separate the domains."""
    finite = worst.members.finite()
    usable = ~worst.faults[UNINFORMATIVE] & ~worst.faults[COLLAPSED]
    if same_units:
        suited = torch.tensor([not member.rescales for member in ids])
    else:
        suited = torch.tensor([member.adapts for member in ids]) | worst.kept
    choices = (finite & usable & suited, finite & suited)
    return next((which for which in choices if which.any()), finite)


def _by_skill(skill: Tensor, overlap: bool) -> Tensor:
    """Prior weights that favour members with more skill on the source, and leave none at 0."""
    relative = (skill / skill.nan_to_num().max().clamp(min=1e-9)).nan_to_num().clamp(min=0.1)
    return relative ** (Mixing.SKILL_POWER if overlap else 1)


def _mixture(
    family: str,
    protocol: str,
    components: Sequence[Component],
    worst: WorstCaseSet,
    prior: Tensor | None = None,
) -> WompModel:
    """The mixture that minimises WOMP. A network that stands for several members is one part."""
    distinct = {each.parts: each for each in components}
    weights = torch.ones(1)
    if len(distinct) > 1:
        probabilities = torch.stack([each.probabilities for each in components])
        prior = torch.ones(len(components)) if prior is None else prior
        labels = worst.labels[worst.kept, : probabilities.shape[1] - worst.sampling.spare_rows]
        each = womp_mixture(probabilities, prior, labels, worst.worst_errors[worst.kept])
        places = torch.tensor([list(distinct).index(c.parts) for c in components])
        weights = torch.zeros(len(distinct)).index_add(0, places, each)
    parts = [
        part.model_copy(update={"weight": weight / len(some)})
        for some, weight in zip(distinct, weights.tolist(), strict=True)
        for part in some
    ]
    tensors = {name: x for each in distinct.values() for name, x in each.tensors.items()}
    mixed = torch.tensordot(weights, torch.stack([c.probabilities for c in distinct.values()]), 1)
    return WompModel(family, protocol, mixed, parts, tensors)
