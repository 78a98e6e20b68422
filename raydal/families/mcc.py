"""Minimum class confusion (MCC; Jin et al. 2020)."""

from typing import TYPE_CHECKING

from raydal.families.networks import AdaptingNetworks
from raydal.families.problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

    from raydal.families.batch import Batch

_TEMPERATURE = 2.5
"""The paper's. It softens overconfident predictions, whose confusion would have no gradient."""
_WEIGHT_IF_PRETRAINED = 5
"""Its prior weight in the mixture. On the three PACS pairs that set it, 3 to 10 all do."""


class Mcc(AdaptingNetworks):
    """Networks that learn not to waver between any two classes on the target's rows."""

    name = "mcc"
    remark = "with minimum class confusion"

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.backbone)

    def weight(self, problem: Problem) -> float:
        return _WEIGHT_IF_PRETRAINED if problem.backbone else 1

    def loss(self, batch: "Batch") -> "Tensor":
        logits = batch.logits[batch.sources :] / _TEMPERATURE
        probabilities = logits.softmax(1)
        entropy = -(probabilities * logits.log_softmax(1)).sum(1).detach()
        confusion = probabilities.T @ ((1 + (-entropy).exp())[:, None] * probabilities)
        # Each class's row is normalised, which cancels the paper's scale of the weights.
        kept = confusion.diagonal() / confusion.sum(1).clamp(min=1e-12)
        return batch.settings.transfer * (1 - kept.mean())
