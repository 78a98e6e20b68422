"""Which families a job trains: those that were asked for, or else those that suit the data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from raydal.errors import InputError
from raydal.families import classical, networks, unmatched
from raydal.families.cdan import Cdan
from raydal.families.contract import Family
from raydal.families.dann import Dann
from raydal.families.mcc import Mcc
from raydal.families.problem import Problem
from raydal.families.user import EstimatorFamily, as_family
from raydal.features.images import Framing
from raydal.sampling import generator
from raydal.shift.domains import correlation_similarity

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

BUILT_IN = {
    family.name: family
    for family in (
        *classical.FAMILIES,
        *networks.FAMILIES,
        Dann(),
        Cdan(),
        Mcc(),
        *unmatched.FAMILIES,
    )
}
"""In the order in which a result lists them."""
COMBINED = "combined"
"""The name of the mixture of several families."""
_ALIKE_FROM = 0.4
"""The similarity of correlations from which columns mean the same. A real shift lowers it too."""
_UNRELATED_BELOW = 0.15
"""Shuffled or rotated columns give a similarity of about 0, within about 0.1."""
_FEW_ROWS = 5000


class Choice(NamedTuple):
    """What is known of a job's families before its shift is diagnosed."""

    matched: bool
    """Whether the default families for matching columns are included. Which ones they are depends
    on the diagnosed shift."""
    added: list[Family]
    """The families that were asked for, or that need no matching columns."""
    unrelated_columns: str | None
    """Why the columns seem not to correspond, which some families take for granted."""

    def families(self, problem: Problem) -> list[Family]:
        """The families to train, given all that is known of the `problem` by now."""
        defaults = _suited(problem, matched=True) if self.matched else []
        return defaults + self.added


def resolve(asked: Sequence[object]) -> list[Family]:
    """The families for built-in names and users' objects, each once and under its own name."""
    families: dict[str, Family] = {}
    for given in {id(each): each for each in asked}.values():
        if isinstance(given, str) and given not in BUILT_IN:
            choices = f"{', '.join(BUILT_IN)}, or give your own as module:Name"
            raise InputError(f'there is no family "{given}": choose from {choices}')
        family = BUILT_IN[given] if isinstance(given, str) else as_family(given)
        earlier = sum(other.method == family.method for other in families.values())
        if isinstance(family, EstimatorFamily) and earlier:
            family.name += f"_{earlier + 1}"
        reserved = family.name in (COMBINED, "source-only", "own") and not isinstance(given, str)
        if reserved or families.get(family.name, family) is not family:
            raise InputError(f'the name "{family.name}" is taken: give your family another')
        families[family.name] = family
    return list(families.values())


def choose(asked: Sequence[Family], encoder: "MakeEncoder | None", problem: Problem) -> Choice:
    """The `asked` families or else the automatic ones, and `own` if there is an `encoder`."""
    alike = _similarity(problem)
    unrelated = alike is not None and alike < _UNRELATED_BELOW
    matched, others = (False, list(asked)) if asked else _automatic(problem, alike, unrelated)
    added = {each.name: each for each in [*others, *([networks.Own(encoder)] if encoder else [])]}
    for family in added.values():
        if reason := family.unsuitable(problem):
            raise InputError(f"the family {family.name} {reason}")
    doubt = (
        f"the {'pixels' if problem.images else 'columns'} correlate in unrelated ways in the two "
        "domains, and so seem not to mean the same"
    )
    return Choice(matched, list(added.values()), doubt if unrelated else None)


def _automatic(problem: Problem, alike: float | None, unrelated: bool) -> tuple[bool, list[Family]]:
    """Whether the defaults for matching columns are trained, and the families that need none."""
    if problem.settings.adda:
        adda = (each for each in unmatched.FAMILIES if isinstance(each, unmatched.AddaFamily))
        if suited := [each for each in adda if not each.unsuitable(problem)]:
            return False, [*suited]
    matched = (problem.match == "name" or not unrelated) and bool(_suited(problem, matched=True))
    # Equal names are believed where the columns are too few or too unconnected to be compared.
    if problem.match == "name" if alike is None else alike >= _ALIKE_FROM:
        return matched, []
    if matched:
        return True, _suited(problem, matched=False)[:1]
    # Where none suits, the refusal of the most general one says why.
    return False, _suited(problem, matched=False) or unmatched.FAMILIES[:1]


def _suited(problem: Problem, *, matched: bool) -> list[Family]:
    kind = (family for family in BUILT_IN.values() if family.needs_same_columns == matched)
    return [each for each in kind if each.automatic(problem) and not each.unsuitable(problem)]


def _similarity(problem: Problem) -> float | None:
    """How alike the domains' columns correlate, or None if that shows nothing."""
    if not problem.match:
        return 0.0
    if problem.backbone:
        return 1.0
    # Tables with the same names and categories correspond, however their columns correlate.
    if problem.match == "name" and problem.comparable and problem.origins.is_category.any():
        return None
    source, target = problem.source.x[:_FEW_ROWS], problem.target.x[:_FEW_ROWS]
    target = Framing.fit(target, like=source)(target) if problem.images else target
    return correlation_similarity(source, target, generator(problem.settings.seed, "kinship"))
