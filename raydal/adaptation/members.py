"""What is measured of an ensemble's members without target labels, and which of them count."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.adaptation.calibration import fit_temperature
from raydal.nn.divergence import DivergenceSettings, divergence
from raydal.nn.training import Tick, no_tick

ALIGNED_BELOW = 0.2
"""The most divergence between the two domains' class scores in a member that aligns them."""


class Outputs(NamedTuple):
    """A group's outputs on one domain, each (members, rows, ...)."""

    latents: Tensor
    """Of the held-out rows."""
    logits: Tensor
    """Of the held-out rows."""


class Members(NamedTuple):
    """The first axis of every field runs over the members."""

    probabilities: Tensor
    """(members, rows, classes), on all target rows, at the temperature that suits the source."""
    source_errors: Tensor
    """How many held-out source rows each gets wrong."""
    divergence: Tensor
    """Between the domains' latents. It ranks the members."""
    score_divergence: Tensor
    """Between the domains' class scores: the part of the misalignment that reaches the labels."""

    def take(self, which: Tensor) -> "Members":
        return Members(*(field[which] for field in self))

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


def measure(
    source: Outputs,
    labels: Tensor,
    target: Outputs,
    all_target_logits: Tensor,
    settings: DivergenceSettings,
    generators: Sequence[Generator],
    tick: Tick = no_tick,
) -> Members:
    """`labels` are those of the held-out source rows."""
    temperature = fit_temperature(source.logits, labels)[:, None, None]
    # Scores of one scale give every member's probe the same power.
    scores = [logits - logits.mean(2, keepdim=True) for logits in (source.logits, target.logits)]
    scale = scores[0].square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
    return Members(
        (all_target_logits / temperature).softmax(2),
        (source.logits.argmax(2) != labels).sum(1),
        divergence(source.latents, target.latents, settings, generators, tick),
        divergence(scores[0] / scale, scores[1] / scale, settings, generators, tick),
    )


def faults(members: Members, worst_errors: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """For each fault that makes agreement mean nothing, which members have it.

    `worst_errors` bounds each one's error rate, and `labels` are the held-out source's.
    """
    predicted = members.probabilities.argmax(2)
    guessing_error = 1 - labels.bincount().max() / len(labels)
    return {
        "are not clearly better than guessing on the source": worst_errors >= guessing_error,
        "give the whole target one label": (predicted == predicted[:, :1]).all(1),
        "do not align the domains": ~(members.score_divergence < ALIGNED_BELOW),
    }


def sound(faults: Mapping[str, Tensor]) -> Tensor:
    return ~torch.stack(list(faults.values())).any(0)


def flaw(faults: Mapping[str, Tensor], kept: Tensor) -> str | None:
    """Why agreement among the `kept` members is no evidence, if it is not."""
    count = int(kept.sum())
    if count < 2:
        return "fewer than two members are left to disagree"
    if sound(faults)[kept].sum() >= max(2, count / 2):
        return None
    counts = {cause: int(which[kept].sum()) for cause, which in faults.items()}
    cause = max(counts, key=counts.__getitem__)
    return f"{counts[cause]} of {count} kept members {cause}"
