"""What is measured of an ensemble's members without target labels, and which of them count."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.constants import Validity
from raydal.ensemble.calibration import cautious_temperature, skill, temperature_for_drop, tempered
from raydal.ensemble.label_free import atc, discrepancy_bound
from raydal.ensemble.tree_probe import tree_divergence
from raydal.nn.divergence import DivergenceSettings, divergence

UNINFORMATIVE = "are not clearly better than guessing on the source"
COLLAPSED = "give nearly the whole target one label"
MISALIGNED = "do not align the domains"

_FEWEST_TO_PROBE = 4
_ROWS_TO_SOFTEN_BY = 2000


class Outputs(NamedTuple):
    """A group's outputs on a domain's held-out rows, each (members, rows, ...)."""

    latents: Tensor
    logits: Tensor


class Members(NamedTuple):
    """The measurements of some members. The first axis of every field runs over them."""

    probabilities: Tensor
    """(members, rows, classes), on the target, at the temperature that suits the source."""
    temperature: Tensor
    source_error: Tensor
    """The share of held-out source rows that each gets wrong."""
    source_rows: Tensor
    """How many independent rows that rests on."""
    extra_error: Tensor
    """What the target's distance from the training rows adds to it, where that is measured."""
    stressed_errors: Tensor
    """(members, ways): the error under each way in which the source may stand for the target."""
    skill: Tensor
    """By how many nats its held-out log loss is below that of guessing."""
    divergence: Tensor
    """Between the domains' latents. It ranks the members."""
    score_divergence: Tensor
    """Between the domains' class scores: the part of the misalignment that reaches the labels."""
    atc: Tensor
    discrepancy_bound: Tensor
    target_rows: Tensor
    """How many independent rows the target is worth."""

    @classmethod
    def joined(cls, groups: Iterable["Members"]) -> "Members":
        return cls(*(torch.cat(fields) for fields in zip(*groups, strict=True)))

    def finite(self) -> Tensor:
        """Which members did not diverge in training."""
        return self.probabilities.isfinite().flatten(1).all(1) & self.divergence.isfinite()

    def better_half(self) -> Tensor:
        """B.4: which members are in the half with the lower divergence."""
        order = self.divergence.where(self.finite(), torch.inf).argsort(stable=True)
        return (order.argsort() < math.ceil(len(order) / 2)) & self.finite()

    def cross_validated(self, folds: int) -> "Members":
        """These members with their errors pooled over the `folds` that they hold out in turn.

        Their confidence on the target falls by the extra error.
        """
        rows = self.source_rows * self.finite()
        error, extra, stressed, skill = (
            rows @ x.nan_to_num() / rows.sum()
            for x in (self.source_error, self.extra_error, self.stressed_errors, self.skill)
        )
        softer = temperature_for_drop(
            self.probabilities[self.finite(), :_ROWS_TO_SOFTEN_BY], float(extra)
        )
        return self._replace(
            probabilities=tempered(self.probabilities, softer),
            temperature=self.temperature * softer,
            source_error=error.expand(len(rows)),
            source_rows=(rows.sum() * min(1, folds / len(rows))).expand(len(rows)),
            extra_error=extra.clamp(min=0).expand(len(rows)),
            stressed_errors=stressed.expand(len(rows), -1),
            skill=skill.expand(len(rows)),
        )

    def averaged(self, count: int) -> "Members":
        """The mean of each `count` neighbours, as one member."""
        return Members(*(field.unflatten(0, (-1, count)).mean(1) for field in self))


def measure(
    source: Outputs,
    labels: Tensor,
    target: Outputs,
    all_target_logits: Tensor,
    probe: DivergenceSettings | None,
    generators: Sequence[Generator],
    weights: Tensor | None = None,
    stress_weights: Tensor | None = None,
) -> Members:
    """Calibrate and probe a group. Without a network to `probe`, trees do, and there is no critic.

    `weights` give the held-out source rows the target's priors. With (ways, rows) `stress_weights`,
    the error is also measured under each, and as the members' own confidence expects it.
    """
    weights = torch.ones_like(labels).double() if weights is None else weights.double()
    wrong = (source.logits.argmax(2) != labels).double()
    error = wrong @ weights / weights.sum()
    rows = weights.sum() ** 2 / (weights @ weights)

    temperature = cautious_temperature(source.logits, labels, weights)
    held_out, probabilities = (
        (logits / temperature[:, None, None]).softmax(2)
        for logits in (source.logits, all_target_logits)
    )
    stressed = error[:, None][:, :0]
    if stress_weights is not None and len(stress_weights):
        drop = held_out.amax(2).double() @ weights / weights.sum() - probabilities.amax(2).mean(1)
        reweighted = wrong @ F.normalize(stress_weights.double(), p=1).T
        stressed = torch.cat([reweighted, (error + drop)[:, None]], dim=1)

    def scored(score: Callable[[Tensor, Tensor, Tensor], float]) -> Tensor:
        pairs = zip(held_out, probabilities, strict=True)
        return error.new_tensor(
            [score(a, labels, b) if (a.sum() + b.sum()).isfinite() else math.nan for a, b in pairs]
        )

    drawn = _thinned(weights, generators[0])
    thinned = Outputs(source.latents[:, drawn], source.logits[:, drawn])
    return Members(
        probabilities,
        temperature,
        error,
        rows.expand(len(error)),
        torch.zeros_like(error),
        stressed,
        skill(held_out, labels, weights),
        *_divergences(thinned, target, probe, generators),
        scored(atc),
        scored(partial(discrepancy_bound, steps=probe.steps)) if probe else error * math.nan,
        torch.full_like(error, probabilities.shape[1]),
    )


def _divergences(
    source: Outputs, target: Outputs, probe: DivergenceSettings | None, rngs: Sequence[Generator]
) -> tuple[Tensor, Tensor]:
    """Between the latents, and between the scores."""
    a, b = (logits - logits.mean(2, keepdim=True) for logits in (source.logits, target.logits))
    if not probe:
        found = tree_divergence(a, b)
        return found, found
    # Scores of one scale give every member's probe the same power.
    scale = a.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
    of_latents = divergence(source.latents, target.latents, probe, rngs)
    return of_latents, divergence(a / scale, b / scale, probe, rngs)


def _thinned(weights: Tensor, generator: Generator) -> Tensor | slice:
    """Rows drawn by their weights, none twice: a probe would memorise copies."""
    if (weights == weights[0]).all():
        return slice(None)
    keys = torch.rand(len(weights), generator=generator).to(weights) * weights.max() / weights
    return keys <= keys.kthvalue(_FEWEST_TO_PROBE).values.clamp(min=1)


def faults(members: Members, worst_errors: Tensor, priors: Tensor) -> dict[str, Tensor]:
    """For each fault that makes agreement mean nothing, which members have it.

    `worst_errors` bounds each one's error rate, and `priors` are the source's class priors.
    """
    guessing_error = 1 - priors.max()
    # Where one class is rare, a member can know much, never predict it, and err as guessing does.
    plain, balanced = (
        (predicted != predicted.mode(1).values[:, None]).double().mean(1)
        for predicted in ((members.probabilities / by).argmax(2) for by in (1, priors.float()))
    )
    others = plain.maximum(balanced) if guessing_error < Validity.RARE_BELOW else plain
    informative = members.skill * members.source_rows > Validity.INFORMATIVE_FROM
    better = (worst_errors < guessing_error) | informative
    return {
        UNINFORMATIVE: ~better,
        COLLAPSED: others < Validity.COLLAPSED_BELOW * guessing_error,
        MISALIGNED: ~(members.score_divergence < Validity.ALIGNED_BELOW),
    }


def valid(faults: Mapping[str, Tensor]) -> Tensor:
    """Which members have none of the `faults`."""
    return ~torch.stack(list(faults.values())).any(0)


def commonest_fault(faults: Mapping[str, Tensor], among: Tensor) -> str:
    counts = {cause: int(which[among].sum()) for cause, which in faults.items()}
    cause = max(counts, key=counts.__getitem__)
    return f"{counts[cause]} of {int(among.sum())} models {cause}"


def invalid_reason(faults: Mapping[str, Tensor], kept: Tensor) -> str | None:
    """Why agreement among the `kept` members is no evidence, if it is not."""
    count = int(kept.sum())
    if count < 2:
        return "fewer than two models are left to check each other"
    enough = valid(faults)[kept].sum() >= max(2, count / 2)
    return None if enough else commonest_fault(faults, kept)
