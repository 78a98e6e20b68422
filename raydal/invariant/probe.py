"""How well a fresh network can tell the domain from the features."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.networks import Network, mlp, seeded
from raydal.nn.training import minimise

_STEPS, _BATCH, _WIDTH = 300, 32, 128
_LR, _DECAY = 2e-3, 1e-3


def probe_accuracy(features: Sequence[Tensor], seed: int) -> float:
    """The mean over domains of the share of rows that are recognised. Guessing gets 1 / domains.

    The probe learns from one half of each domain and is tested on the other, both ways round.
    It sees standardised features, so that shrinking them hides nothing.
    """
    deviation, mean = torch.std_mean(torch.cat(list(features)), dim=0)
    standard = [((z - mean) / deviation.where(deviation > 0, 1)).float() for z in features]
    right = []
    with seeded(seed, torch.device("cpu")):
        for half in (0, 1):
            probe = _trained([z[half::2] for z in standard])
            for domain, z in enumerate(standard):
                right.append((probe.logits(z[1 - half :: 2]).argmax(1) == domain).double().mean())
    return float(torch.stack(right).mean())


def _trained(features: Sequence[Tensor]) -> Network:
    probe = Network(partial(mlp, width=_WIDTH), features[0].shape[1:], len(features))
    optimiser = Adam(ParameterGroup(probe, _LR, _DECAY))
    domains = torch.arange(len(features)).repeat_interleave(_BATCH)

    def loss(step: int) -> Tensor:
        batch = torch.cat([z[torch.randint(len(z), (_BATCH,))] for z in features])
        return F.cross_entropy(probe(batch), domains)

    minimise(loss, optimiser, _STEPS)
    return probe
