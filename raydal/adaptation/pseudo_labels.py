"""The target's labels for self-training.

A model that trains on its own labels lets one class take over the others. Labels that neighbours
agree on, and a pull towards the first round's class priors, prevent that.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import SelfTraining
from raydal.ensemble.extra_error import coordinates
from raydal.nn.neighbours import neighbour_graph

MOST_ROWS = 10_000
"""Of the target. Their neighbours cost their square."""
_SPREADING_STEPS, _SCALING_STEPS = 8, 30


def target_graph(features: Tensor) -> Tensor:
    """On the CPU, since a GPU's sparse products differ from one run to the next."""
    return neighbour_graph(coordinates(features), SelfTraining.NEIGHBOURS).cpu()


def pseudo_labels(probabilities: Tensor, graph: Tensor, priors: Tensor) -> Tensor:
    """Soft labels: spread over the `graph` (Zhou et al. 2004), sharpened, and nearer `priors`."""
    spread = start = probabilities.cpu()
    for _ in range(_SPREADING_STEPS):
        spread = start.lerp(graph @ spread, SelfTraining.NEIGHBOUR_WEIGHT)
    sharp = spread.to(probabilities) ** SelfTraining.SHARPENING + 1e-9
    factors = torch.ones_like(priors)
    for _ in range(_SCALING_STEPS):
        factors *= priors / F.normalize(sharp * factors, p=1).mean(0).clamp(min=1e-9)
    return F.normalize(sharp * factors**SelfTraining.PULL, p=1)
