"""What a family is: a way to make members, which raydal then calibrates, probes and combines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from torch import Generator, Tensor

from raydal.adaptation import views
from raydal.adaptation.problem import Problem, Side
from raydal.adaptation.settings import AdaptSettings
from raydal.families.rows import Domain, GivenRows, NumericRows, TypedRows
from raydal.nn.networks import seeded
from raydal.nn.scaling import Scaling
from raydal.nn.training import stream
from raydal.runs.predictor import Part
from raydal.sampling import FOLDS
from raydal.settings import S, Settings
from raydal.tensors import Tensors
from raydal.units import Unit, is_ours

R = TypeVar("R")

_LEAST_PROBABILITY, _SUM_WITHIN = 1e-6, 1e-3


class ContractError(Exception):
    """A family returned something other than the contract says."""


class Member(Protocol):
    """A trained classifier for both domains."""

    def predict_proba(self, x: GivenRows, domain: Domain) -> ArrayLike:
        """(rows, classes) probabilities for rows `x` of that domain."""


class TrainingData(NamedTuple):
    """What members train on, in their view and on the worker's device."""

    source: Tensor
    labels: Tensor
    weights: Tensor
    """Under which the source's rows have the target's class priors."""
    target: Tensor
    sorted_classes: Tensor
    whole_source: tuple[Tensor, Tensor]
    """The rows and weights with the held-out ones among them, for statistics without labels."""
    importance: Tensor
    """Weights under which the source's rows are like the target's, where the two overlap."""


class Group:
    """Members that were trained together. Each result but `weights` is (members, rows, ...)."""

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        raise NotImplementedError

    def latents(self, x: Tensor, domain: Domain) -> Tensor:
        """The representation in which a probe tries to tell the domains apart."""
        return self.logits(x, domain).softmax(2)

    def features(self, x: Tensor, domain: Domain) -> Tensor:
        """The representation in which a row's distance from the training rows is measured."""
        return self.latents(x, domain)

    def weights(self) -> Tensors:
        """The state of a single member's network, if it has a stored form."""
        return {}


Fit = Callable[[TrainingData, Sequence[Generator]], Group]
"""Trains a member for each generator. It is hashed, so it is a `partial` and not a closure."""


class Plan(NamedTuple):
    """How a family trains in one job."""

    view: views.View
    fit: Fit
    steps: int = 1
    """The training steps that `fit` reports."""
    values: int | None = None
    """If `fit` takes several generators, about how many numbers a member touches in a step."""
    stored_form: Part | None = None
    """The network whose state is `Group.weights`. Without one, a network learns from the votes."""
    seeds: Sequence[int] = ()
    """Those of one group, if a search has already found its members."""
    kept: Tensor | None = None
    """The worst-case set, if that search has chosen it."""
    invalid_reason: str | None = None
    """Why the members' agreement gives no floor, if that is known before they are measured."""
    members: int | None = None
    """How many suit this problem, if not the family's usual `seeds`."""


class RunUnits(Protocol):
    def __call__(self, units: Sequence[Unit[R]]) -> list[R]:
        """Run units on the job's workers, and return their results."""


class Family:
    """A family has a `name`, and overrides either `fit` or `plan`. All else has a default."""

    name: str
    data: tuple[str, ...] = ("tables", "images")
    """The kinds of data that it suits."""
    needs_same_columns = True
    """Whether it takes each column or pixel of the target to mean what it does in the source."""
    adapts = True
    """Whether it uses the target's rows."""
    independent_seeds = False
    """Whether each member finds an alignment of its own, so that their agreement is evidence."""
    typed_table = False
    """Whether `fit` and its members get Arrow tables, with categories, dates, texts and gaps."""
    seeds = FOLDS
    """The number of members."""
    classical = False
    """Whether its models are quick to train. Then trees probe them, and not networks, and each
    member is the mean of a model for every fold."""
    presets: ClassVar[Mapping[str, Settings]] = {}
    """Its own settings at `quick` and `paper`, whose keys start with its name."""

    @property
    def method(self) -> str:
        """The method's name. A floor needs members of two methods."""
        return self.name

    @property
    def reusable(self) -> bool:
        """Whether finished members may be kept. A hash cannot tell that a user's code changed."""
        return is_ours(self) and not self.typed_table

    def automatic(self, problem: Problem) -> bool:
        """Whether it is trained without being asked for, on a problem that it suits."""
        return False

    def weight(self, problem: Problem) -> float:
        """Its prior weight in the mixture of several families."""
        return 1

    def settings(self, problem: Problem, kind: type[S]) -> S:
        """Its own settings in this job, which are of this `kind`."""
        return cast(S, getattr(problem.settings, self.name, self.presets["quick"]))

    def unsuitable(self, problem: Problem) -> str | None:
        """Why it cannot train on this problem, as the end of a sentence, or None."""
        if "tables" not in self.data and not (problem.images and problem.match):
            return "needs images in both domains, with matching channels"
        if self.needs_same_columns and not problem.match:
            return "needs the same columns or channels in both domains"
        if problem.images and (self.typed_table or "images" not in self.data):
            return "needs tables, or images with --features"
        return None

    def fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, seed: int) -> Member:
        """One member, from the source's rows, their classes as 0 … K−1, and the target's rows."""
        if type(self).plan is Family.plan:
            raise NotImplementedError("a family needs fit or plan")
        rows = (torch.tensor(x).float() for x in (source, target))
        sides = [Side(x, torch.arange(len(x)) % FOLDS, None) for x in rows]
        y, classes = torch.tensor(labels), torch.arange(labels.max() + 1)
        problem = Problem(sides[0], y, sides[1], classes, "place", AdaptSettings(seed=seed))
        plan = self.plan(problem, lambda units: [unit.call() for unit in units])
        x, weights = plan.view.source.x, torch.ones(len(y))
        data = TrainingData(x, y, weights, plan.view.target.x, classes, (x, weights), weights)
        return _FirstMember(plan.view, plan.fit(data, [stream(seed)]))

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        """How its members are trained in a job. Work that they share can go to `run`."""
        if not self.typed_table:
            return Plan(views.as_given(problem), partial(FittedMember, self))
        source, target = problem.tables
        codings: dict[Domain, Tensor] = {"source": problem.source.x, "target": problem.target.x}
        rows = TypedRows({"source": source, "target": target}, codings)
        return Plan(views.row_numbers(problem), partial(FittedMember, self, rows=rows))


@dataclass(frozen=True)
class _FirstMember:
    """A group's first member, on arrays."""

    view: views.View
    group: Group

    def predict_proba(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        rows, step = torch.tensor(x).float(), self.view.steps[domain == "target"]
        return self.group.logits(step(rows).float() if step else rows, domain)[0].softmax(1).numpy()


class FittedMember(Group):
    """The member that `Family.fit` returns, on tensors.

    It learns the classes that its fold has, numbered in the sorted order of their labels.
    """

    def __init__(
        self,
        family: Family,
        data: TrainingData,
        generators: Sequence[Generator],
        rows: TypedRows | None = None,
    ) -> None:
        self._rows = rows or NumericRows(family.typed_table)
        self._count = len(data.sorted_classes)
        self._classes = data.sorted_classes[torch.isin(data.sorted_classes, data.labels)]
        self._scaling = Scaling.of(self._rows.coded(data.source, "source"))
        source, target = (
            self._rows.given(data.source, "source"),
            self._rows.given(data.target, "target"),
        )
        labels = (data.labels[:, None] == self._classes).byte().argmax(1).cpu().numpy()
        seed, state = generators[0].initial_seed() % 2**31, np.random.get_state()
        # scikit-learn's `random_state=None` draws from NumPy's global generator.
        np.random.seed(seed)
        try:
            with threadpool_limits(torch.get_num_threads()), seeded(seed, data.source.device):
                self._member = family.fit(source, labels, target, seed)
        finally:
            np.random.set_state(state)
        if not hasattr(self._member, "predict_proba"):
            raise ContractError(
                f"fit returned {type(self._member).__name__}, with no predict_proba"
            )

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        with threadpool_limits(torch.get_num_threads()):
            found = self._member.predict_proba(self._rows.given(x, domain), domain)
        probabilities = x.new_zeros(len(x), self._count, dtype=torch.float32)
        probabilities[:, self._classes] = _checked(found, len(x), len(self._classes)).to(x.device)
        return probabilities.clamp(min=_LEAST_PROBABILITY).log()[None]

    def features(self, x: Tensor, domain: Domain) -> Tensor:
        return self._scaling(self._rows.coded(x, domain))[None]


def _checked(probabilities: ArrayLike, rows: int, classes: int) -> Tensor:
    """What `predict_proba` returned, as a tensor. Raises `ContractError` if it is no such thing."""
    found = np.asarray(probabilities, np.float32)
    if found.shape != (rows, classes):
        raise ContractError(f"predict_proba returned shape {found.shape}, not {(rows, classes)}")
    if not ((found >= -_SUM_WITHIN).all() and (abs(found.sum(1) - 1) <= _SUM_WITHIN).all()):
        raise ContractError("predict_proba returned rows that are not probabilities that sum to 1")
    return torch.tensor(np.ascontiguousarray(found))
