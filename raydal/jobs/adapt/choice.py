"""Which families fit the data."""

from collections.abc import Sequence
from typing import NamedTuple

from raydal.adaptation.correspondence import kinship
from raydal.data.images import Framing
from raydal.errors import InputError
from raydal.jobs.adapt import matched, unmatched, views
from raydal.jobs.adapt.problem import Problem
from raydal.nn.training import stream
from raydal.seeds import derive

NAMES = tuple(dict.fromkeys([*matched.TABLES, *matched.IMAGES, *unmatched.NAMES]))

_ALIKE_FROM, _UNRELATED_BELOW = 0.4, 0.15
_FEW_ROWS = 5000


class Choice(NamedTuple):
    matched: list[str]
    unmatched: list[str]
    doubt: str | None
    """Why the columns seem not to correspond, which the matched families take for granted."""


def check_names(asked: Sequence[str], own: bool) -> None:
    for name in asked:
        if name not in NAMES:
            raise InputError(f'there is no family "{name}": choose from {", ".join(NAMES)}')
    if "own" in asked and not own:
        raise InputError("the family own needs an encoder, as module:function")


def choose(asked: Sequence[str], own: bool, problem: Problem, seed: int) -> Choice:
    """The families that were asked for, or else those that suit, and that of an `own` encoder."""
    alike = _kinship(problem, seed) if problem.match else 0.0
    unrelated = alike is not None and alike < _UNRELATED_BELOW
    names = list(asked)
    if not asked:
        if problem.match == "name" or not unrelated:
            names += [name for name in matched.recipes(problem) if name != "own"]
        # Names vouch for columns that are too few or too unconnected to speak for themselves.
        sure = problem.match == "name" if alike is None else alike >= _ALIKE_FROM
        fitting = [name for name in ("map", "cnn", "orthogonal") if not _misfit(name, problem)]
        names += [] if sure else fitting[: 1 if names else None]
    names = list(dict.fromkeys(names + ["own"] * own)) or ["map"]
    for name in names:
        if cause := _misfit(name, problem):
            raise InputError(f"the family {name} {cause}")
    doubt = (
        f"the {'pixels' if problem.images else 'columns'} correlate in unrelated ways in the two "
        "domains, and so seem not to mean the same"
    )
    return Choice(
        [name for name in names if name not in unmatched.NAMES],
        [name for name in names if name in unmatched.NAMES],
        doubt if unrelated else None,
    )


def _kinship(problem: Problem, seed: int) -> float | None:
    source, target = problem.source.x[:_FEW_ROWS], problem.target.x[:_FEW_ROWS]
    target = Framing.of(target, like=source)(target) if problem.images else target
    return kinship(source, target, stream(derive(seed, "kinship")))


def _misfit(name: str, problem: Problem) -> str | None:
    if name == "cnn" or (name in matched.IMAGES and name not in matched.TABLES):
        fits = problem.images and bool(problem.match)
        return None if fits else "needs images in both domains, with matching channels"
    if name in unmatched.NAMES:
        width = max(side.x[0].numel() for side in (problem.source, problem.target))
        fits = width <= views.MOST_COLUMNS
        return None if fits else f"takes rows of up to {views.MOST_COLUMNS:,} values, not {width:,}"
    if not problem.match:
        return "needs the same columns or channels in both domains"
    return None if name in matched.recipes(problem) else "needs tables, or images with --features"
