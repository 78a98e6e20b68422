"""What a family's members see of the two domains."""

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate, NamedTuple, ParamSpec, cast

import torch

from raydal.adaptation.adda import VectorSettings
from raydal.adaptation.problem import Problem, Side
from raydal.certify.features import choose_dim, choose_grown_dim
from raydal.features.images import Framing
from raydal.nn.orthogonal import haar
from raydal.nn.projection import Components, Projection, Spread
from raydal.nn.scaling import Scaling, each_by_itself
from raydal.nn.training import stream
from raydal.prediction.storing import Step
from raydal.sampling import derive

P = ParamSpec("P")

_MOST_COLUMNS = 8192
"""For principal components, whose cost grows with the cube of the columns."""


class View(NamedTuple):
    """Both domains after their `steps`. The target's step is saved with the predictor."""

    source: Side
    target: Side
    protocol: str
    """What the members see, in words."""
    steps: tuple[Step | None, Step | None] = (None, None)
    rescales: bool = False
    """Whether the target gets units of its own."""
    skips_moved: bool = False
    """Whether the columns in which the domains do not overlap are left out."""


def _cached(
    make: Callable[Concatenate[Problem, P], View],
) -> Callable[Concatenate[Problem, P], View]:
    """A view is as large as the data, so families that ask for the same one share it."""

    @functools.wraps(make)
    def view(problem: Problem, /, *arguments: P.args, **options: P.kwargs) -> View:
        if (key := (make, *arguments, *options.items())) not in problem.cache:
            problem.cache[key] = make(problem, *arguments, **options)
        return cast(View, problem.cache[key])

    return view


def as_given(problem: Problem) -> View:
    return View(problem.source, problem.target, "pixels" if problem.images else "the rows as given")


def row_numbers(problem: Problem) -> View:
    """Each row as its number in `Problem.tables`."""
    source, target = (
        side._replace(x=torch.arange(len(side.x))[:, None])
        for side in (problem.source, problem.target)
    )
    return View(source, target, "the typed table")


@_cached
def pixels(problem: Problem, *, reframe: bool) -> View:
    source, target = problem.source, problem.target
    if not reframe:
        return as_given(problem)
    framing = Framing.of(target.x[target.train()], like=source.x[source.train()])
    across, down = (1 / framing.frame.diagonal()).tolist()
    protocol = f"pixels, the target's zoomed by {across:.2f} × {down:.2f} to the source's framing"
    return View(source, target._replace(x=framing(target.x)), protocol, (None, framing))


@_cached
def in_source_units(problem: Problem) -> View:
    scaling = Scaling.of(problem.source.x)
    return _through(problem, (scaling, scaling), "the source's standard units")


@_cached
def in_own_units(problem: Problem, *, ranks: bool) -> View:
    weights = problem.class_weights[problem.labels]
    scalings = each_by_itself(problem.source.x, weights, problem.target.known, ranks=ranks)
    units = "ranks" if ranks else "standard units"
    return _through(problem, scalings, f"each domain's own {units}")._replace(rescales=True)


@_cached
def uncorrected(problem: Problem) -> View:
    """A table in the source's units, with its categories and gaps scaled for a linear model."""
    scaling = problem.columns.scaling(problem.source.x)
    return _through(problem, (scaling, scaling), "the source's units")


def corrected(problem: Problem, *, without_moved: bool = False) -> View:
    """A table with the corrections that the diagnosis accepted, and maybe no moved columns."""
    if not (shift := problem.shift):
        return uncorrected(problem)
    left_out = shift.moved if without_moved else shift.left_out
    changed = shift.rescaled or left_out
    return (
        _corrected(problem, (*shift.rescaled,), (*left_out,)) if changed else uncorrected(problem)
    )


@_cached
def _corrected(problem: Problem, rescaled: tuple[int, ...], left_out: tuple[int, ...]) -> View:
    columns, source, target = problem.columns, problem.source.x, problem.target.known
    scalings, protocol = [columns.scaling(source)] * 2, "the source's units"
    if rescaled:
        own, which = columns.each_by_itself, columns.features([*rescaled])
        pair = own(source, problem.class_weights[problem.labels], target)
        scalings = [
            plain._replace(
                mean=its.mean.where(which, plain.mean),
                deviation=its.deviation.where(which, plain.deviation),
            )
            for plain, its in zip(scalings, pair, strict=True)
        ]
        protocol = "each domain's own units" + f" in {_counted(rescaled)}" * (not which.all())
    ignored = columns.features([*left_out])
    steps = [s._replace(deviation=s.deviation.masked_fill(ignored, torch.inf)) for s in scalings]
    view = _through(problem, steps, protocol + f", without {_counted(left_out)}" * bool(left_out))
    return view._replace(rescales=bool(rescaled), skips_moved=bool(left_out))


def _counted(columns: Sequence[int]) -> str:
    return f"{len(columns):,} column{'s' * (len(columns) > 1)}"


def default(problem: Problem, *, ranks: bool) -> View:
    """Reframed images; a table in its own units, unless that would misplace the target's rows."""
    if problem.images:
        return pixels(problem, reframe=True)
    return in_source_units(problem) if problem.same_units else in_own_units(problem, ranks=ranks)


def too_wide(problem: Problem) -> str | None:
    """Why the rows are too wide for principal components, if they are."""
    width = max(side.x[0].numel() for side in (problem.source, problem.target))
    fits = width <= _MOST_COLUMNS
    return None if fits else f"takes rows of up to {_MOST_COLUMNS:,} values, not {width:,}"


def whitened(problem: Problem, dim: int | None) -> View:
    rows = min(len(problem.source.train()), len(problem.target.train()))
    source, target = _components(problem, dim or choose_dim(rank=rows, rows=rows), whiten=True)
    protocol = f"each domain's own {source.rank} principal components, whitened"
    return _through(problem, [source.whitening(), target.whitening()], protocol)


def wider(problem: Problem, dim: int) -> View | None:
    """Each table's components with most of its variance, if those are many more than `dim`."""
    if problem.images or min(problem.source.x.shape[1], problem.target.x.shape[1]) < 2 * dim:
        return None
    sides = problem.source, problem.target
    own = [Spread.of(side.x[side.train()]).components() for side in sides]
    count = min(map(choose_grown_dim, own, (len(side.train()) for side in sides)))
    steps = [each.first(count).rotation() for each in own]
    protocol = f"each domain's own {count} principal components"
    return _through(problem, steps, protocol) if count >= 2 * dim else None


def rotated(problem: Problem, settings: VectorSettings) -> View:
    """The view of B.2, which hides on purpose which feature of one domain is which of the other."""
    projections = []
    for side, components in enumerate(_components(problem, settings.dim, settings.whiten)):
        matrix = components.whitening().matrix if settings.whiten else components.axes
        rotation = haar(components.rank, stream(derive(problem.settings.seed, "rotation", side)))
        projections.append(Projection(components.mean, matrix @ rotation))
    whitening = "whitened and " if settings.whiten else ""
    protocol = (
        f"each domain's own {len(rotation)} principal components, {whitening}rotated at random"
    )
    return _through(problem, projections, protocol)


def _components(problem: Problem, most: int, whiten: bool) -> list[Components]:
    """Equally many principal components of each domain, up to `most`."""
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
        side._replace(x=step(side.x).float())
        for side, step in zip((problem.source, problem.target), steps, strict=True)
    )
    return View(source, target, protocol, (steps[0], steps[1]))
