"""What is measured of an ensemble's members without target labels, and which of them count."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.adaptation.calibration import fit_temperature, softening, tempered
from raydal.adaptation.label_free import atc, discrepancy_bound
from raydal.nn.divergence import DivergenceSettings, divergence
from raydal.nn.pacing import Tick, no_tick

ALIGNED_BELOW = 0.2
"""The most divergence between the two domains' class scores in a member that aligns them."""
COLLAPSED = "give nearly the whole target one label"
MISALIGNED = "do not align the domains"

_COLLAPSED_BELOW = 0.05
"""Rows outside the commonest class, as a part of their share in the source."""
_FEWEST_TO_PROBE = 4
_ROWS_TO_SOFTEN_BY = 2000


class Outputs(NamedTuple):
    """A group's outputs on one domain, each (members, rows, ...)."""

    latents: Tensor
    """Of the held-out rows."""
    logits: Tensor
    """Of the held-out rows."""


class Members(NamedTuple):
    """The first axis of every field runs over the members."""

    probabilities: Tensor
    """(members, rows, classes), on the target, at the temperature that suits the source."""
    temperature: Tensor
    source_error: Tensor
    """The share of held-out source rows that each gets wrong."""
    source_rows: Tensor
    """How many rows that rests on."""
    extra_error: Tensor
    """What the target's distance from the training rows adds to it, where that is measured."""
    divergence: Tensor
    """Between the domains' latents. It ranks the members."""
    score_divergence: Tensor
    """Between the domains' class scores: the part of the misalignment that reaches the labels."""
    atc: Tensor
    discrepancy_bound: Tensor

    @classmethod
    def joined(cls, groups: Iterable["Members"]) -> "Members":
        return cls(*(torch.cat(fields) for fields in zip(*groups, strict=True)))

    @classmethod
    def of(cls, results: Iterable[Mapping[str, Tensor]]) -> "Members":
        """From groups' fields by name, among other tensors."""
        return cls.joined(cls(*(result[name] for name in cls._fields)) for result in results)

    def finite(self) -> Tensor:
        """Which members did not diverge in training."""
        return self.probabilities.isfinite().flatten(1).all(1) & self.divergence.isfinite()

    def better_half(self) -> Tensor:
        """B.4: which members are in the half with the lower divergence."""
        order = self.divergence.where(self.finite(), torch.inf).argsort(stable=True)
        return (order.argsort() < math.ceil(len(order) / 2)) & self.finite()

    def cross_validated(self, folds: int) -> "Members":
        """Members that differ only by seed and by the fold that they hold out share their errors.

        Their confidence on the target falls by the extra error.
        """
        rows = self.source_rows * self.finite()
        error, extra = (x @ rows / rows.sum() for x in (self.source_error, self.extra_error))
        softer = softening(self.probabilities[self.finite(), :_ROWS_TO_SOFTEN_BY], float(extra))
        return self._replace(
            probabilities=tempered(self.probabilities, softer),
            temperature=self.temperature * softer,
            source_error=error.expand(len(rows)),
            source_rows=(rows.sum() * min(1, folds / len(rows))).expand(len(rows)),
            extra_error=extra.clamp(min=0).expand(len(rows)),
        )


def measure(
    source: Outputs,
    labels: Tensor,
    target: Outputs,
    all_target_logits: Tensor,
    settings: DivergenceSettings,
    generators: Sequence[Generator],
    tick: Tick = no_tick,
    *,
    weights: Tensor | None = None,
) -> Members:
    """`labels` are those of the held-out source rows, and `weights` give the target's shares."""
    weights = torch.ones_like(labels).double() if weights is None else weights.double()
    wrong = (source.logits.argmax(2) != labels).double()
    error = wrong @ weights / weights.sum()
    rows = weights.sum() ** 2 / (weights @ weights)

    temperature = fit_temperature(source.logits, labels)
    held_out, probabilities = (
        (logits / temperature[:, None, None]).softmax(2)
        for logits in (source.logits, all_target_logits)
    )
    each = [(a, labels, b) for a, b in zip(held_out, probabilities, strict=True)]
    atcs, bounds = (
        error.new_tensor(
            [score(*x) if (x[0].sum() + x[2].sum()).isfinite() else math.nan for x in each]
        )
        for score in (atc, discrepancy_bound)
    )

    drawn = _thinned(weights, generators[0])
    source = Outputs(source.latents[:, drawn], source.logits[:, drawn])
    # Scores of one scale give every member's probe the same power.
    scores = [logits - logits.mean(2, keepdim=True) for logits in (source.logits, target.logits)]
    scale = scores[0].square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
    return Members(
        probabilities,
        temperature,
        error,
        rows.expand(len(error)),
        torch.zeros_like(error),
        divergence(source.latents, target.latents, settings, generators, tick),
        divergence(scores[0] / scale, scores[1] / scale, settings, generators, tick),
        atcs,
        bounds,
    )


def _thinned(weights: Tensor, generator: Generator) -> Tensor | slice:
    """Rows drawn by their weights, none twice: a probe would learn copies by heart."""
    if (weights == weights[0]).all():
        return slice(None)
    keys = torch.rand(len(weights), generator=generator).to(weights) * weights.max() / weights
    return keys <= keys.kthvalue(_FEWEST_TO_PROBE).values.clamp(min=1)


def faults(members: Members, worst_errors: Tensor, shares: Tensor) -> dict[str, Tensor]:
    """For each fault that makes agreement mean nothing, which members have it.

    `worst_errors` bounds each one's error rate, and `shares` are the source's classes'.
    """
    predicted, guessing_error = members.probabilities.argmax(2), 1 - shares.max()
    others = (predicted != predicted.mode(1).values[:, None]).double().mean(1)
    return {
        "are not clearly better than guessing on the source": ~(worst_errors < guessing_error),
        COLLAPSED: others < _COLLAPSED_BELOW * guessing_error,
        MISALIGNED: ~(members.score_divergence < ALIGNED_BELOW),
    }


def sound(faults: Mapping[str, Tensor]) -> Tensor:
    return ~torch.stack(list(faults.values())).any(0)


def commonest_fault(faults: Mapping[str, Tensor], among: Tensor) -> str:
    counts = {cause: int(which[among].sum()) for cause, which in faults.items()}
    cause = max(counts, key=counts.__getitem__)
    return f"{counts[cause]} of {int(among.sum())} members {cause}"


def flaw(faults: Mapping[str, Tensor], kept: Tensor) -> str | None:
    """Why agreement among the `kept` members is no evidence, if it is not."""
    count = int(kept.sum())
    if count < 2:
        return "fewer than two members are left to disagree"
    enough = sound(faults)[kept].sum() >= max(2, count / 2)
    return None if enough else commonest_fault(faults, kept)
