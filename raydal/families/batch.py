"""`Batch`: what a `NetworkFamily` sees of one training step, to compute its loss on the target."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.families.settings import NetworkSettings
from raydal.nn.discriminator import Discriminator, reverse_gradient


@dataclass(frozen=True)
class Batch:
    """A network's outputs for some source rows, followed by some target rows."""

    features: Tensor
    """(rows, width), from the encoder."""
    logits: Tensor
    """(rows, classes), from the head."""
    sources: int
    """How many of the rows are the source's."""
    progress: float
    """The share of the training that is done, from 0 to 1."""
    settings: NetworkSettings
    discriminator: Discriminator
    """A network of two hidden layers, which the same optimiser trains."""

    def domain_loss(self, x: Tensor, reversal: float, weights: Tensor | None = None) -> Tensor:
        """The discriminator's cross-entropy at telling the domains apart by (rows, inputs) `x`.

        The discriminator minimises it, and the encoder maximises `reversal` times it. Each domain
        counts half, and within it the rows count by their `weights`.
        """
        reversed_ = torch.lerp(x.detach(), reverse_gradient(x), reversal)
        source, target = self.discriminator.logits(reversed_[None])[0].tensor_split([self.sources])
        shares = (x.new_ones(len(x)) if weights is None else weights).tensor_split([self.sources])
        losses = F.softplus(-source), F.softplus(target)
        first, second = (loss @ own / own.sum() for loss, own in zip(losses, shares, strict=True))
        return (first + second) / 2
