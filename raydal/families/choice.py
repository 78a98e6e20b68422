"""Which families a job trains: those that were asked for, or else those that suit the data."""

from collections.abc import Sequence
from typing import NamedTuple

from raydal.adaptation.correspondence import correlation_similarity
from raydal.adaptation.problem import Problem
from raydal.constants import SameColumns
from raydal.ensemble.mixing import COMBINED
from raydal.errors import InputError
from raydal.families.contract import Family
from raydal.families.own import Own
from raydal.families.registry import BASELINE, BUILT_IN
from raydal.families.two_encoders import AddaFamily
from raydal.families.user import EstimatorFamily, as_family
from raydal.features.images import Framing
from raydal.nn.networks import MakeEncoder
from raydal.nn.training import stream
from raydal.sampling import derive

_FEW_ROWS = 5000
_ADDA: list[Family] = [family for family in BUILT_IN.values() if isinstance(family, AddaFamily)]


class Choice(NamedTuple):
    families: list[Family]
    unrelated: str | None
    """Why the columns seem not to correspond, which some families take for granted."""
    added: list[Family]
    """The `families` that are not automatic ones of matched columns."""
    matched: bool
    """Whether it has those, which depend on the kind of shift."""

    def given(self, diagnosed: Problem) -> "Choice":
        """This choice, now that the shift is known."""
        return self._replace(families=_suited(diagnosed, matched=True) * self.matched + self.added)


def resolve(asked: Sequence[object]) -> list[Family]:
    """The families for built-in names and users' objects, each once and under its own name."""
    families: dict[str, Family] = {}
    for given in {id(each): each for each in asked}.values():
        if isinstance(given, str) and given not in BUILT_IN:
            choices = f"{', '.join(BUILT_IN)}, or give your own as module:Name"
            raise InputError(f'there is no family "{given}": choose from {choices}')
        family = BUILT_IN[given] if isinstance(given, str) else as_family(given)
        if isinstance(family, EstimatorFamily):
            earlier = sum(other.method == family.method for other in families.values())
            family.name += f"_{earlier + 1}" * bool(earlier)
        taken = {COMBINED: None, BASELINE.name: BASELINE, Own.name: BUILT_IN[Own.name]} | families
        if taken.get(family.name, family) is not family:
            raise InputError(f'the name "{family.name}" is taken: give your family another')
        families[family.name] = family
    return list(families.values())


def choose(asked: Sequence[Family], encoder: MakeEncoder | None, problem: Problem) -> Choice:
    """The `asked` families or the automatic ones, and `own` if there is an `encoder`."""
    # Tables with the same names and categories correspond, however their columns correlate.
    vouched = problem.match == "name" and problem.comparable and problem.columns.is_category.any()
    alike = None if vouched else _similarity(problem) if problem.match else 0.0
    unrelated = alike is not None and alike < SameColumns.UNRELATED_BELOW
    matched, unmatched = ([], []) if asked else _automatic(problem, alike, unrelated)
    added = {each.name: each for each in [*asked, *unmatched]}
    added |= {Own.name: Own(encoder)} if encoder else {}
    for family in added.values():
        if reason := family.unsuitable(problem):
            raise InputError(f"the family {family.name} {reason}")
    doubt = (
        f"the {'pixels' if problem.images else 'columns'} correlate in unrelated ways in the two "
        "domains, and so seem not to mean the same"
    )
    others = list(added.values())
    return Choice(matched + others, doubt if unrelated else None, others, bool(matched))


def _automatic(
    problem: Problem, alike: float | None, unrelated: bool
) -> tuple[list[Family], list[Family]]:
    """The families that need the same columns, and those that do not."""
    if problem.settings.adda and (adda := [f for f in _ADDA if not f.unsuitable(problem)]):
        return [], adda
    matched = _suited(problem, matched=True) if problem.match == "name" or not unrelated else []
    # Names vouch for columns that are too few or too unconnected to be compared.
    if problem.match == "name" if alike is None else alike >= SameColumns.ALIKE_FROM:
        return matched, []
    unmatched = _suited(problem, matched=False)[: 1 if matched else None]
    # Where none suits, the refusal of the most general one says why.
    general = next(family for family in BUILT_IN.values() if not family.needs_same_columns)
    return matched, unmatched or [general] * (not matched)


def _suited(problem: Problem, *, matched: bool) -> list[Family]:
    kind = (family for family in BUILT_IN.values() if family.needs_same_columns == matched)
    return [each for each in kind if each.automatic(problem) and not each.unsuitable(problem)]


def _similarity(problem: Problem) -> float | None:
    source, target = problem.source.x[:_FEW_ROWS], problem.target.x[:_FEW_ROWS]
    target = Framing.of(target, like=source)(target) if problem.images else target
    return correlation_similarity(source, target, stream(derive(problem.settings.seed, "kinship")))
