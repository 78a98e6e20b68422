"""Domain-adversarial neural networks (DANN; Ganin et al. 2016)."""

import math
from typing import TYPE_CHECKING

from raydal.families.networks import AdaptingNetworks
from raydal.families.problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

    from raydal.families.batch import Batch


def reversal(progress: float) -> float:
    """The paper's λ, which rises from 0 to 1, so that untrained features are not aligned."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Dann(AdaptingNetworks):
    """Networks whose features a discriminator cannot tell apart by domain."""

    name = "dann"
    remark = "aligned by DANN"

    def automatic(self, problem: Problem) -> bool:
        return bool(problem.backbone)

    def loss(self, batch: "Batch") -> "Tensor":
        return batch.settings.transfer * batch.domain_loss(batch.features, reversal(batch.progress))
