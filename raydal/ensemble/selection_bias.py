"""Whether some of the target's rows are plainly no random sample of them."""

import scipy.stats
import torch
from torch import Tensor

from raydal.constants import FewLabels

_MOST_COMPARED = 4
"""Of the classes, and of the components."""


def selection_bias(
    chosen: Tensor, probabilities: Tensor, components: Tensor | None = None
) -> str | None:
    """How the `chosen` rows differ from the others, by Kolmogorov–Smirnov tests."""
    others = torch.ones(len(probabilities), dtype=torch.bool).index_fill(0, chosen, False)
    if not others.any():
        return None
    common = probabilities.mean(0).topk(min(_MOST_COMPARED, probabilities.shape[1])).indices
    signals: dict[str, list[Tensor]] = {
        "the model's confidence on them is not that on the others": [probabilities.amax(1)],
        "their predicted classes have other shares": [*probabilities.T[common]],
        "their columns are distributed differently": (
            [] if components is None else [*components.T[:_MOST_COMPARED]]
        ),
    }
    level = FewLabels.FALSE_ALARMS / sum(map(len, signals.values()))
    for finding, each in signals.items():
        if any(scipy.stats.ks_2samp(x[chosen], x[others], method="asymp")[1] < level for x in each):
            return finding
    return None
