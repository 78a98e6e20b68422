"""What a family's members see of the two domains."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from raydal.adaptation.adda import VectorSettings
from raydal.adaptation.scaling import Scaling, each_by_itself
from raydal.data.images import Framing
from raydal.identifiability.features import choose_dim
from raydal.jobs.adapt.problem import Problem, Side
from raydal.nn.orthogonal import haar
from raydal.nn.projection import Components, Projection, Spread
from raydal.nn.training import stream
from raydal.seeds import derive

Step = Scaling | Projection | Framing

MOST_COLUMNS = 8192
"""For principal components, whose cost grows with the cube of the columns."""


class View(NamedTuple):
    source: Side
    target: Side
    protocol: str
    step: Step | None
    """What made the target's view, for the saved model."""


def pixels(problem: Problem, *, reframe: bool) -> View:
    source, target = problem.source, problem.target
    if not reframe:
        return View(source, target, "pixels", None)
    framing = Framing.of(target.x[target.train()], like=source.x[source.train()])
    across, down = (1 / framing.frame.diagonal()).tolist()
    protocol = f"pixels, the target's zoomed by {across:.2f} × {down:.2f} to the source's framing"
    return View(source, target.showing(framing(target.x)), protocol, framing)


def in_source_units(problem: Problem) -> View:
    scaling = Scaling.of(problem.source.x)
    return _through(problem, (scaling, scaling), "the source's standard units")


def in_own_units(problem: Problem, weights: Tensor, *, ranks: bool) -> View:
    scalings = each_by_itself(problem.source.x, weights, problem.target.x, ranks=ranks)
    units = "ranks" if ranks else "standard units"
    return _through(problem, scalings, f"each domain's own {units}")


def whitened(problem: Problem, dim: int | None) -> View:
    rows = min(len(problem.source.train()), len(problem.target.train()))
    source, target = _components(problem, dim or choose_dim(rank=rows, rows=rows), whiten=True)
    protocol = f"each domain's own {source.rank} principal components, whitened"
    return _through(problem, [source.whitening(), target.whitening()], protocol)


def rotated(problem: Problem, settings: VectorSettings, seed: int) -> View:
    """B.2, which hides on purpose which feature of one domain is which of the other."""
    projections = []
    for side, components in enumerate(_components(problem, settings.dim, settings.whiten)):
        matrix = components.whitening().matrix if settings.whiten else components.axes
        rotation = haar(components.rank, stream(derive(seed, "rotation", side)))
        projections.append(Projection(components.mean, matrix @ rotation))
    whitening = "whitened and " if settings.whiten else ""
    protocol = (
        f"each domain's own {len(rotation)} principal components, {whitening}rotated at random"
    )
    return _through(problem, projections, protocol)


def _components(problem: Problem, most: int, whiten: bool) -> list[Components]:
    """Equally many of each domain's, up to `most`."""
    spreads = [Spread.of(side.x[side.train()]) for side in (problem.source, problem.target)]
    found = []
    # Where nothing need be dropped, whitening is the same in any units, and is exact without them.
    if whiten and problem.source.x.ndim == 2:
        found = [spread.components(spread.deviations()) for spread in spreads]
    if not (found and found[0].rank == found[1].rank <= most):
        found = [spread.components() for spread in spreads]
    dim = min(most, *(components.rank for components in found))
    return [components.first(dim) for components in found]


def _through(problem: Problem, steps: Sequence[Step], protocol: str) -> View:
    source, target = (
        side.showing(step(side.x))
        for side, step in zip((problem.source, problem.target), steps, strict=True)
    )
    return View(source, target, protocol, steps[1])
