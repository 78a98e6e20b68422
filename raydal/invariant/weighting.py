"""Choose a critic's weight by cross-validation on the training labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.invariant.augment import AugmentSettings
from raydal.invariant.model import DomainRows, Model, fit
from raydal.invariant.training import Objective
from raydal.tensors import Tensors

WEIGHTS = (0.0, 0.1, 0.6)
FOLDS = 3
_MOST_SCORED = 2000
_ONE_ERROR = 2.0
"""The Brier score of a confident mistake."""
_TOLERATED = 0.01 * _ONE_ERROR


def can_cross_validate(domains: Sequence[DomainRows]) -> bool:
    """Whether every domain has labels. Nothing shows what the critic does for one without."""
    return all((rows.labels >= 0).sum() >= FOLDS for rows in domains)


def fold_losses(
    fold: int,
    model: Model,
    domains: Sequence[DomainRows],
    radii: Sequence[Tensor],
    objective: Objective,
    augmentation: AugmentSettings,
    steps: int,
    seed: int,
) -> Tensors:
    """The Brier score of each row of a fold, by domain, after training without their labels."""
    hidden = [(rows, (rows.labels >= 0).nonzero()[fold::FOLDS, 0]) for rows in domains]
    shown = [rows._replace(labels=rows.labels.index_fill(0, some, -1)) for rows, some in hidden]
    fitted = fit(model, shown, radii, objective, augmentation, steps, [1.0] * len(domains), seed)
    network = model._replace(state=fitted.state).network(domains[0].x.device)

    def losses(rows: DomainRows, some: Tensor) -> Tensor:
        probabilities = rows._replace(x=rows.x[some]).through(network).softmax(1)
        return (probabilities - F.one_hot(rows.labels[some], network.classes)).square().sum(1)

    return {str(n): losses(rows, some[:_MOST_SCORED]) for n, (rows, some) in enumerate(hidden)}


def by_domain(folds: Sequence[Tensors]) -> list[Tensor]:
    """Each domain's losses in all folds."""
    return [torch.cat([fold[str(n)] for fold in folds]) for n in range(len(folds[0]))]


def is_harmless(losses: Sequence[Tensor], without: Sequence[Tensor]) -> bool:
    """Whether the rows' `losses` show that a critic costs all domains together at most a point.

    The limit is two standard errors, and one more mistake in the domain with the fewest labels.
    So with few labels the critic must be seen to help.
    """
    excess = [own - plain for own, plain in zip(losses, without, strict=True)]
    mean = sum(each.mean() for each in excess)
    error = torch.stack([each.var() / len(each) for each in excess]).sum().sqrt()
    return bool(mean + 2 * error + _ONE_ERROR / min(map(len, excess)) <= _TOLERATED)
