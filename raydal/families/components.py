"""Views of each domain's own principal components, for families that find an alignment."""

from collections.abc import Sequence

import torch

from raydal.certification.features import choose_dim, choose_grown_dim
from raydal.families.problem import Problem, View
from raydal.families.settings import VectorSettings
from raydal.features.scaling import Projection
from raydal.nn import projection
from raydal.nn.orthogonal import haar
from raydal.nn.projection import Components, Spread
from raydal.nn.training import stream
from raydal.sampling import derive


def whitened(problem: Problem, dim: int | None) -> View:
    """The leading `dim` components, whitened. By default the rule of `certify` chooses `dim`."""
    rows = min(len(problem.source.train()), len(problem.target.train()))
    own = _components(problem, dim or choose_dim(rank=rows, rows=rows), whiten=True)
    protocol = f"each domain's own {own[0].rank} principal components, whitened"
    return _through(problem, [each.whitening() for each in own], protocol)


def wider(problem: Problem, dim: int) -> View | None:
    """Each table's components with most of its variance, if those are many more than `dim`."""
    sides = problem.source, problem.target
    if problem.images or min(side.x.shape[1] for side in sides) < 2 * dim:
        return None
    own = [spread.components() for spread in _spreads(problem)]
    count = min(map(choose_grown_dim, own, (len(side.train()) for side in sides)))
    if count < 2 * dim:
        return None
    steps = [each.first(count).rotation() for each in own]
    return _through(problem, steps, f"each domain's own {count} principal components")


def rotated(problem: Problem, settings: VectorSettings) -> View:
    """The view of B.2, which hides on purpose which feature of one domain is which of the other."""
    steps = []
    for side, components in enumerate(_components(problem, settings.dim, settings.whiten)):
        matrix = components.whitening().matrix if settings.whiten else components.axes
        rotation = haar(components.rank, stream(derive(problem.settings.seed, "rotation", side)))
        steps.append(projection.Projection(components.mean, matrix @ rotation))
    how = "whitened and rotated at random" if settings.whiten else "rotated at random"
    return _through(
        problem, steps, f"each domain's own {len(rotation)} principal components, {how}"
    )


def _spreads(problem: Problem) -> list[Spread]:
    sides = problem.source, problem.target
    return [Spread.of(torch.from_numpy(side.x[side.train()])) for side in sides]


def _components(problem: Problem, most: int, whiten: bool) -> list[Components]:
    """Equally many principal components of each domain, up to `most`."""
    spreads, found = _spreads(problem), []
    # Where nothing need be dropped, whitening is the same in any units, and is exact without them.
    if whiten and not problem.images:
        found = [spread.components(spread.deviations()) for spread in spreads]
    if not (found and found[0].rank == found[1].rank <= most):
        found = [spread.components() for spread in spreads]
    dim = min(most, *(components.rank for components in found))
    return [components.first(dim) for components in found]


def _through(problem: Problem, steps: Sequence[projection.Projection], protocol: str) -> View:
    stored = [Projection(step.mean.numpy(), step.matrix.numpy()) for step in steps]
    return problem.through(stored, protocol)
