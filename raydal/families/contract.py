"""`Family`: a way to make members, which raydal then calibrates, probes and combines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from raydal.arrays import Arrays, softmax
from raydal.evaluate.predictions import FamilyTraits
from raydal.families.problem import Problem, View
from raydal.runs.predictor import Part
from raydal.sampling import FOLDS
from raydal.tasks.contract import Task
from raydal.units import Unit, is_ours

R = TypeVar("R")
Domain = Literal["source", "target"]


class TrainingData(NamedTuple):
    """What members train on, in their view."""

    task: Task
    source: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    """The weights under which the source's rows have the target's class priors."""
    importance: np.ndarray
    """The weights under which they are like the target's, where the two overlap."""
    target: np.ndarray
    whole_source: np.ndarray
    """The source's rows with the held-out ones, for statistics that need no labels."""
    whole_weights: np.ndarray
    domains: np.ndarray | None = None
    """The number of each source row's domain, if several are pooled."""


class Group(ABC):
    """Members that were trained together. Each method returns (members, rows, values)."""

    @abstractmethod
    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        """The uncalibrated logits of rows of that domain."""

    def latents(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        """The representation in which a probe tries to tell the domains apart."""
        return softmax(self.scores(x, domain))

    def features(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        """The representation in which a row's distance from the training rows is measured."""
        return self.latents(x, domain)

    def state(self) -> Arrays:
        """The state of a single member, if the family has a stored form."""
        return {}


Fit = Callable[[TrainingData, Sequence[int]], Group]
"""Trains a member for each seed. It is hashed, so it is a `partial` and not a closure."""


class Plan(NamedTuple):
    """How a family trains in one job."""

    view: View
    fit: Fit
    stored_form: Part | None = None
    """The model whose state is `Group.state`. Without one, a network learns the members' votes."""
    steps: int = 1
    """The training steps that `fit` reports."""
    members: int | None = None
    """How many members suit this problem, if not the family's usual `seeds`."""
    values: int | None = None
    """If `fit` takes several seeds at once: about how many numbers a member touches in a step."""
    chosen: np.ndarray | None = None
    """If a search has already found the members, as one group: the mask of the worst-case set."""
    doubt: str | None = None
    """Why the members' agreement gives no floor, if that search showed it."""


class RunUnits(Protocol):
    def __call__(self, units: Sequence[Unit[R]]) -> list[R]:
        """Run units on the job's workers, and return their results."""


class Family(ABC):
    """A way to make members. It needs a `name` and a `plan`, and all else has a default.

    raydal holds out the folds, trains the members on its workers, calibrates and probes them, and
    combines them. To write `fit` on plain arrays in place of `plan`, subclass `user.ArrayFamily`.
    """

    name: str
    data: tuple[str, ...] = ("tables", "images")
    """The kinds of data that the family suits."""
    tasks: tuple[str, ...] = ("classification",)
    """The tasks that it is written for. In any other, it learns the labels' strata as classes."""
    needs_same_columns = True
    """Whether it takes each column or pixel of the target to mean what it does in the source."""
    adapts = True
    """Whether it uses the target's rows."""
    independent_seeds = False
    """Whether each member finds an alignment of its own, so that their agreement is evidence."""
    seeds = FOLDS
    """The number of members."""
    classical = False
    """Whether its models are quick to train and need no PyTorch. Then trees probe them, and not
    networks, and each member is the mean of a model for every fold."""

    @abstractmethod
    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        """How the members are trained in a job. Work that they share can go to `run`."""

    @property
    def method(self) -> str:
        """The method's name. A floor needs members of two methods."""
        return self.name

    @property
    def reusable(self) -> bool:
        """Whether finished members may be kept. A hash cannot tell that a user's code changed."""
        return is_ours(self)

    def automatic(self, problem: Problem) -> bool:
        """Whether the family is trained without being asked for, on a problem that it suits."""
        return False

    def weight(self, problem: Problem) -> float:
        """The family's prior weight in the mixture of several."""
        return 1

    def unsuitable(self, problem: Problem) -> str | None:
        """Why the family cannot train on this problem, as the end of a sentence, or None."""
        if "tables" not in self.data and not (problem.images and problem.match):
            return "needs images in both domains, with matching channels"
        if self.needs_same_columns and not problem.match:
            return "needs the same columns or channels in both domains"
        if problem.images and "images" not in self.data:
            return "needs tables, or images with --features"
        return None

    def traits(self, problem: Problem, view: View) -> FamilyTraits:
        """What `evaluate` must know of the family in this job."""
        return FamilyTraits(
            name=self.name,
            method=self.method,
            protocol=view.protocol,
            weight=self.weight(problem),
            independent=self.independent_seeds,
            needs_same_columns=self.needs_same_columns,
            adapts=self.adapts,
            rescales=view.rescales,
        )
