"""The models that may predict: mixtures of stored members, weighted to minimise WOMP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from raydal.arrays import Arrays, normalised, softmax
from raydal.evaluate.evaluation import Candidate, Ensemble
from raydal.evaluate.predictions import Member, Predictions
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.families.choice import COMBINED
from raydal.families.contract import Plan
from raydal.models.predictor import stored_part
from raydal.runs.predictor import Part

_VOTE_TEMPERATURE, _MAX_TEMPERATURE = 0.1, 0.01
"""They soften the argmax and the maximum in WOMP: near the exact ones, but with a gradient."""
_PULL = 2
"""The weight of KL(weights ‖ prior). Without it the mixture copies the worst member."""
SKILL_POWER = 4
"""Among the source's rows, a member with 5% less skill gets a fifth less prior weight."""
_LEAST_SHARE = 1e-6
"""A prior weight must have a logarithm."""
_STEPS, _MOST_VALUES = 20, 100_000


class StoredModel(NamedTuple):
    """A mixture as a predictor stores it."""

    parts: list[Part]
    arrays: Arrays


@dataclass(frozen=True, eq=False)
class Component:
    """What predicts in a member's place: the mean of some stored models."""

    models: Sequence[tuple[Part, Arrays]]
    outputs: np.ndarray
    """Their mean outputs on the target."""


def stored_members(
    predictions: Predictions, plan: Plan, states: Sequence[Arrays], temperatures: np.ndarray
) -> dict[str, Component]:
    """The component of each member of a family that is stored as it is, by the member's name."""
    assert plan.stored_form
    family, size = predictions.family.name, len(states) // len(predictions.names)
    models = [
        stored_part(plan.stored_form, f"{family}-{n}", family, plan.view.step, state, temperature)
        for n, (state, temperature) in enumerate(zip(states, temperatures.tolist(), strict=True))
    ]
    own = [slice(start, start + size) for start in range(0, len(models), size)]
    return {
        name: Component(models[each], predictions.target[each].mean(0))
        for name, each in zip(predictions.names, own, strict=True)
    }


def mix(
    worst: WorstCaseSet, components: Mapping[str, Component]
) -> tuple[Ensemble, dict[str, StoredModel]]:
    """A worst-case set with its candidates, and their stored forms by their names.

    Each family gets the mixture of its own members. Several families also get a combined one.
    """
    families = list(dict.fromkeys(each.family for each in worst.members))
    usable = worst.kept if worst.independent else [each for each in worst.members if each.finite]
    mixtures = [
        _mixture(family.name, family.protocol, dict.fromkeys(own, 1.0), components, worst)
        for family in families
        if (own := [each for each in usable if each.family == family])
    ]
    if len(families) > 1 and usable:
        prior = _combined_prior(worst)
        protocol = f"a weighted average of {len(prior)} of the other families' models"
        mixtures.append(_mixture(COMBINED, protocol, prior, components, worst))
        aligned = {each: weight for each, weight in prior.items() if each in worst.kept}
        all_count = worst.context.same_units or worst.context.track_record
        worst = replace(worst, estimators=prior if all_count else aligned or prior)
    candidates = [candidate for candidate, _ in mixtures]
    return Ensemble(worst, candidates), {candidate.name: form for candidate, form in mixtures}


def _combined_prior(worst: WorstCaseSet) -> dict[Member, float]:
    """The members of the combined model, with their prior weights.

    A member may be right though it separates the domains, so it need not be in the set.
    """
    context, finite = worst.context, [each for each in worst.members if each.finite]
    if context.track_record and (blend := Blend.of(worst)):
        return blend.weights(context.track_record.rescaling_weight(blend.rows_closer))
    if context.same_units:
        suited = [each for each in finite if not each.family.rescales]
    else:
        suited = [each for each in finite if each.family.adapts or each in worst.kept]
    return _by_skill(suited or finite, worst)


def _by_skill(members: Sequence[Member], worst: WorstCaseSet) -> dict[Member, float]:
    """Weights with sum 1, which favour skill on the source as far as the target is like it."""
    voters = [each for each in members if worst.faults[each] <= {"misaligned"}] or members
    best, power = max(each.skill for each in voters), 1.0
    if diagnosis := worst.context.diagnosis:
        power = SKILL_POWER * (1 - diagnosis.shift.partly_outside)

    def weight(member: Member) -> float:
        siblings = sum(each.family == member.family for each in worst.members)
        return float(
            member.family.weight
            / siblings
            * worst.context.task.relative_skill(member.skill, best) ** power
        )

    total = sum(map(weight, voters))
    return {each: weight(each) / total for each in voters}


class Blend(NamedTuple):
    """Members that rescale the target and members that do not, where either might be right."""

    rescaled: dict[Member, float]
    unscaled: dict[Member, float]
    rows_closer: float

    @classmethod
    def of(cls, worst: WorstCaseSet) -> Self | None:
        """None if the diagnosis leaves no such doubt, or members of one kind are lacking."""
        context, finite = worst.context, [each for each in worst.members if each.finite]
        kinds = [[each for each in finite if each.family.rescales is own] for own in (True, False)]
        closer = context.diagnosis.shift.rows_closer if context.diagnosis else None
        if closer is None or not all(kinds):
            return None
        return cls(_by_skill(kinds[0], worst), _by_skill(kinds[1], worst), closer)

    def weights(self, share: float) -> dict[Member, float]:
        """The members' weights if those that rescale get this `share` together."""
        share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
        rescaled = {each: share * weight for each, weight in self.rescaled.items()}
        return rescaled | {each: (1 - share) * weight for each, weight in self.unscaled.items()}


def _mixture(
    family: str,
    protocol: str,
    prior: Mapping[Member, float],
    components: Mapping[str, Component],
    worst: WorstCaseSet,
) -> tuple[Candidate, StoredModel]:
    """The mixture of these members that minimises WOMP. Members may share a component."""
    weights: dict[Component, float] = {}
    for member, weight in prior.items():
        weights[components[member.name]] = weights.get(components[member.name], 0) + weight
    outputs = np.stack([each.outputs for each in weights])
    shares = normalised(np.array([*weights.values()]))
    if len(weights) > 1 and worst.kept and worst.context.task.has_accuracy:
        rows = min(outputs.shape[1] - worst.context.holdout_rows, _MOST_VALUES // outputs.shape[2])
        decisions = np.stack([each.decisions[:rows] for each in worst.kept])
        errors = np.array([worst.error_limits[each] for each in worst.kept])
        shares = womp_weights(outputs[:, :rows], shares, decisions, errors)
    shares = shares.astype(worst.context.task.dtype)
    parts = [
        part.model_copy(update={"weight": share / len(component.models)})
        for component, share in zip(weights, shares.tolist(), strict=True)
        for part, _ in component.models
    ]
    arrays = {name: x for each in weights for _, own in each.models for name, x in own.items()}
    candidate = Candidate(f"{family}-womp", family, protocol, np.tensordot(shares, outputs, 1))
    return candidate, StoredModel(parts, arrays)


def womp_weights(
    probabilities: np.ndarray, prior: np.ndarray, decisions: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """The weights of a mixture that minimise a smooth WOMP + 2 KL(weights ‖ prior).

    Args:
        probabilities: (components, rows, classes), on the target.
        prior: (components,) weights that sum to 1.
        decisions: The (members, rows) labels of the worst-case set.
        errors: The (members,) source errors of that set.
    """
    import scipy.optimize  # slow to import
    import scipy.special

    rows = np.arange(decisions.shape[1])

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights, log_ratios = softmax(logits), scipy.special.log_softmax(logits) - np.log(prior)
        mixed = np.tensordot(weights, probabilities, 1) + 1e-9
        votes = softmax(np.log(mixed) / _VOTE_TEMPERATURE)
        risks = (errors + 1 - votes[rows, decisions].mean(1)) / _MAX_TEMPERATURE
        value = _MAX_TEMPERATURE * scipy.special.logsumexp(risks) + _PULL * weights @ log_ratios
        # The chain rule, from the risks back through the votes and the mixture to the logits.
        by_votes = np.zeros_like(votes)
        for share, labels in zip(softmax(risks), decisions, strict=True):
            by_votes[rows, labels] -= share / len(rows)
        by_mixed = votes * (by_votes - (votes * by_votes).sum(1, keepdims=True)) / mixed
        by_weights = np.tensordot(probabilities, by_mixed) / _VOTE_TEMPERATURE + _PULL * log_ratios
        return float(value), weights * (by_weights - weights @ by_weights)

    options = {"maxiter": _STEPS, "gtol": 1e-4}
    return softmax(scipy.optimize.minimize(loss, np.log(prior), jac=True, options=options).x)
