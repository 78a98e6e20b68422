"""The ways to learn from several domains, among which the held-out domains choose."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from raydal.errors import InputError
from raydal.families.choice import BUILT_IN
from raydal.families.classical import REGRESSORS, Pooled
from raydal.families.contract import Family
from raydal.models.classifier import Classifier, Logistic
from raydal.models.trees import MOST_CLASSES, Boosted, Forest
from raydal.tasks.contract import Task

POOLED = "pooled"
"""The name of the baseline, which is left only for a gain."""
SLOW = ("critic", "shared")
"""The built-in families that are tried unasked, if the quick candidates leave much to gain."""


class Recipe(NamedTuple):
    """Some families that are trained together, on the same weighted rows."""

    name: str
    families: tuple[Family, ...]
    weighting: Literal["recent", "similar"] | None = None
    targeted: bool = False
    """Whether it is trained anew for each domain that it predicts."""
    own_scales: bool = False
    """Whether its families scale each domain by itself."""
    steps: int | None = None
    """The training steps of its networks, if the settings leave them open."""
    levelled: bool = False
    """Whether each domain's numbers are first brought to the level that is expected next."""

    @property
    def classical(self) -> bool:
        return all(each.classical for each in self.families)


class Candidate(NamedTuple):
    """A way to predict a domain: the vote of some families of a recipe."""

    name: str
    recipe: Recipe
    only: str | None = None
    """The name of the one family that votes, if not all do."""
    corrects_shares: bool = False

    @property
    def needs_rows(self) -> bool:
        """Whether a row's prediction depends on the other rows of its domain."""
        return self.corrects_shares or self.recipe.own_scales or self.recipe.targeted


def quick(task: Task, *, has_numbers: bool, in_time_order: bool) -> list[Candidate]:
    """The candidates that always run. The first is plain pooling."""
    models: list[type[Classifier]] = [Boosted, Forest, Logistic]
    models = models if len(task.classes) <= MOST_CLASSES else [Logistic]
    names = {each: each.tag for each in models} if task.classes else REGRESSORS

    def vote(scales: Literal["pooled", "own", "both"]) -> tuple[Family, ...]:
        return tuple(Pooled(model, scales, names[model]) for model in models)

    pooled, self_trained = Recipe(POOLED, vote("pooled")), BUILT_IN["self-trained-logistic"]
    found = [Candidate(POOLED, pooled), Candidate("linear-only", pooled, only=names[Logistic])]
    recipes = [Recipe("similar", pooled.families, "similar", targeted=True)]
    if in_time_order:
        recipes.append(Recipe("recent", pooled.families, "recent"))
    if has_numbers:
        recipes += [
            Recipe("own-scale", vote("own"), own_scales=True),
            Recipe("both-scales", vote("both"), own_scales=True),
        ]
    if not task.classes:
        found.append(Candidate("boosted-only", pooled, only=names[Boosted]))
        recipes.append(Recipe("levels", pooled.families, levelled=True))
    else:
        found.append(Candidate("class-shares", pooled, corrects_shares=True))
    if task.classes and has_numbers:
        recipes.append(Recipe(self_trained.name, (self_trained,), targeted=True, own_scales=True))
    return [*found, *(Candidate(each.name, each) for each in recipes)]


def of_family(family: Family, *, own_scales: bool, steps: int | None = None) -> Candidate:
    """The candidate of one family, which may adapt to the domain that it is to predict."""
    recipe = Recipe(family.name, (family,), None, True, own_scales, steps)
    return Candidate(family.name, recipe)


def added(asked: Sequence[Family], others: Sequence[Candidate]) -> list[Family]:
    """The `asked` families that are no candidates yet. One that cannot be is refused."""
    for family in asked:
        if family.independent_seeds:
            raise InputError(
                f"the family {family.name} aligns one source with one target: leave out --domain "
                "and --time, or for ADDA on several domains pass --family shared"
            )
        if family.name not in BUILT_IN and any(family.name == each.name for each in others):
            raise InputError(f'the name "{family.name}" is taken: give your family another')
    return [each for each in asked if each not in (f for c in others for f in c.recipe.families)]
