"""Conditional domain-adversarial networks with entropy conditioning (CDAN+E; Long et al. 2018)."""

import functools
import math
from typing import TYPE_CHECKING

from raydal.families.dann import reversal
from raydal.families.networks import AdaptingNetworks
from raydal.families.problem import Problem
from raydal.sampling import generator

if TYPE_CHECKING:
    from torch import Tensor

    from raydal.families.batch import Batch

_MOST_PRODUCTS, _RANDOM_PRODUCTS = 4096, 1024
"""Past the paper's limit on features × classes, a randomised map stands in for their product."""


class Cdan(AdaptingNetworks):
    """As DANN, but the discriminator sees the product of the features and the predictions.

    Each class is then aligned with itself. Rows that are predicted with confidence count more.
    """

    name = "cdan"
    remark = "aligned by CDAN"

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.backbone)

    def discriminator_inputs(self, features: int, classes: int) -> int:
        return features * classes if features * classes <= _MOST_PRODUCTS else _RANDOM_PRODUCTS

    def loss(self, batch: "Batch") -> "Tensor":
        logits = batch.logits.detach()
        probabilities = logits.softmax(1)
        entropy = -(probabilities * logits.log_softmax(1)).sum(1)
        joint = multilinear(batch.features, probabilities)
        loss = batch.domain_loss(joint, reversal(batch.progress), weights=1 + (-entropy).exp())
        return batch.settings.transfer * loss


def multilinear(f: "Tensor", g: "Tensor") -> "Tensor":
    """Each row's f ⊗ g, or else (R f) ⊙ (R' g) / √d, which has about the same inner products."""
    if f.shape[1] * g.shape[1] <= _MOST_PRODUCTS:
        return (f[:, :, None] * g[:, None, :]).flatten(1)
    first, second = _random(f.shape[1] + g.shape[1]).to(f).tensor_split([f.shape[1]])
    return (f @ first) * (g @ second) / math.sqrt(_RANDOM_PRODUCTS)


@functools.cache
def _random(rows: int) -> "Tensor":
    import torch

    draws = generator(0, "multilinear map").normal(size=(rows, _RANDOM_PRODUCTS))
    return torch.from_numpy(draws).float()
