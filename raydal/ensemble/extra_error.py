"""How much more a model errs on rows that are as far from its training rows as the target's are.

Held-out source rows often have a near duplicate among the training rows, such as another photo of
the same object. Target rows have none, and the plain held-out error is too low for them.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import ExtraError
from raydal.nn.neighbours import nearest


def coordinates(x: Tensor) -> Tensor:
    """(rows, features) as neighbours are sought among them: normalised, if there are many."""
    return F.normalize(x) if x.shape[1] >= ExtraError.ANGLES_FROM else x


def extra_error(
    known: Tensor, held_out: Tensor, wrong: Tensor, weights: Tensor, target: Tensor
) -> Tensor:
    """The held-out error at the target's distances from the `known` rows, less the plain one.

    The held-out rows are cut into thirds by the distance to their nearest known row, and each third
    counts by the share of the target that falls in it. `weights` are theirs before that.
    """
    count = ExtraError.LEVELS
    near, far = (
        (x - known[nearest(x, known)]).norm(dim=1).nan_to_num() for x in (held_out, target)
    )
    edges = near.quantile(torch.arange(1, count, device=near.device) / count)
    levels, wanted = (F.one_hot(torch.bucketize(x, edges), count).double() for x in (near, far))
    wrong, weights = wrong.double(), weights.double()
    plain = wrong @ weights / weights.sum()
    errors = (wrong * weights) @ levels / (weights @ levels)
    return (errors - plain).nan_to_num() @ wanted.mean(0)
