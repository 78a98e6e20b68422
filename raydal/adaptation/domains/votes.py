"""The candidates' predictions for one domain, from the units' results."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from raydal.adaptation.domains.candidates import POOLED, Candidate
from raydal.adaptation.domains.fitting import Fitted
from raydal.adaptation.domains.splits import Training
from raydal.adaptation.mixing import SKILL_POWER
from raydal.arrays import TINY, normalised
from raydal.evaluate.observing import HeldOutRows
from raydal.metrics import Goal
from raydal.models.class_shares import ClassShares
from raydal.tasks.contract import Task

Blend = Mapping[Candidate, float]
"""The weights of the candidates that predict a domain."""


class Voter(NamedTuple):
    """One family of a recipe, with or without a correction of the class shares."""

    recipe: str
    family: int
    corrects_shares: bool = False


@dataclass(frozen=True, eq=False)
class Outputs:
    """A recipe's outputs on held-out training rows and on one domain: (families, rows, classes)."""

    rows: np.ndarray
    """The numbers of the held-out rows in the training sample."""
    truth: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray
    target: np.ndarray
    task: Task

    @classmethod
    def of(cls, results: Sequence[Fitted], own: np.ndarray, training: Training, task: Task) -> Self:
        """From the results for some folds of the training rows, on the target's `own` rows."""
        rows = np.hstack([each.held_out_rows for each in results])
        return cls(
            rows=rows,
            truth=training.labels[rows],
            weights=np.hstack([each.held_out_weights for each in results]),
            held_out=task.widened(np.hstack([each.held_out for each in results])),
            target=task.widened(np.mean([each.target[:, own] for each in results], 0)),
            task=task,
        )

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """Each family's share of the vote, by its skill on the held-out training rows."""
        skills = np.array([self.task.skill(x, self.truth, self.weights) for x in self.held_out])
        return normalised(
            np.array([self.task.relative_skill(each, skills.max()) for each in skills])
            ** SKILL_POWER
        )

    @property
    def correction(self) -> ClassShares:
        return ClassShares.of(self.task.priors(self.truth))


class Votes:
    """All that the models say of one domain, which none of them has learnt from."""

    def __init__(self, training: Sequence[int], truth: np.ndarray | None, goal: Goal) -> None:
        self.training, self.truth, self._goal = training, truth, goal
        self.outputs: dict[str, Outputs] = {}
        """By the recipe's name."""
        self.distance, self.unfilled = 0.0, dict[str, float]()
        self.on_target = functools.cache(self._on_target)
        self.scores = functools.cache(self._scores)

    def voters(self, blend: Blend) -> dict[Voter, float]:
        """The weights of the families behind a blend."""
        weights: dict[Voter, float] = {}
        for candidate, weight in blend.items():
            recipe, shares = candidate.recipe, self.outputs[candidate.recipe.name].shares
            if candidate.only:
                shares = np.array([each.name == candidate.only for each in recipe.families])
            for family in np.flatnonzero(shares).tolist():
                voter = Voter(recipe.name, family, candidate.corrects_shares)
                weights[voter] = weights.get(voter, 0.0) + weight * float(shares[family])
        return weights

    def _on_target(self, voter: Voter) -> np.ndarray:
        own = self.outputs[voter.recipe]
        found = np.asarray(own.target[voter.family])
        return own.correction.fitted_to(found)(found) if voter.corrects_shares else found

    def probabilities(self, blend: Blend) -> np.ndarray:
        """A blend's calibrated (rows, classes) probabilities on the domain."""
        return np.asarray(sum(w * self.on_target(each) for each, w in self.voters(blend).items()))

    def on_training(self, blend: Blend) -> np.ndarray:
        """A blend's probabilities on the held-out rows of its training domains."""
        terms = (
            w * self.outputs[v.recipe].held_out[v.family] for v, w in self.voters(blend).items()
        )
        return np.asarray(sum(terms))

    @functools.cached_property
    def class_weights(self) -> np.ndarray | None:
        """The metric's weights of the classes. They come from the training rows alone."""
        pooled = self.outputs[POOLED]
        return self._goal.class_weights(np.tensordot(pooled.shares, pooled.held_out, 1))

    def weighted(self, probabilities: np.ndarray) -> np.ndarray:
        """The outputs by which the rows are labelled."""
        weights = self.class_weights
        return probabilities if weights is None else normalised(probabilities * weights)

    def _scores(self, candidate: Candidate) -> tuple[float, float]:
        """A candidate's metric, signed so that higher is better, and its task's steady loss.

        Errors in numbers count as shares of those that plain pooling makes on this domain.
        """
        assert self.truth is not None
        pooled = self.outputs[POOLED]

        def figures(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
            metric = self._goal.sign * self._goal(pooled.task.scored(self.weighted(outputs), truth))
            # Where the metric is undefined, as the AUC is for one class, no candidate gains in it.
            return np.array([np.nan_to_num(metric), pooled.task.steady_loss(outputs, truth).mean()])

        metric, loss = figures(self.probabilities({candidate: 1.0}), self.truth)
        if self._goal.of_numbers:
            own, usual = figures(np.tensordot(pooled.shares, pooled.target, 1), self.truth)
            metric = metric / (TINY - own if self._goal.sign < 0 else 1)
            loss = loss / (usual + TINY)
        return float(metric), float(loss)

    def held_out(self, blend: Blend) -> HeldOutRows:
        """A held-out domain's labels, beside the blend's outputs."""
        assert self.truth is not None
        return HeldOutRows(self.probabilities(blend), self.truth)

    def worst_case(self, blend: Blend) -> dict[str, float | bool]:
        """WOMP over the pooled families and the blend's, and with labels whether it held."""
        pooled, task = self.outputs[POOLED], self.outputs[POOLED].task
        members = {*(Voter(POOLED, n) for n in range(len(pooled.target))), *self.voters(blend)}
        decisions = task.decide(self.weighted(self.probabilities(blend)))
        theirs = np.stack([task.decide(self.on_target(each)) for each in members])
        held_out = np.stack([self.outputs[each.recipe].held_out[each.family] for each in members])
        errors = task.loss(task.decide(held_out), pooled.truth).mean(1)
        found = {"womp": float((errors + task.loss(theirs, decisions).mean(1)).max())}
        if self.truth is None:
            return found
        return found | {
            "error": float(task.loss(decisions, self.truth).mean()),
            "premise_held": bool((task.loss(theirs, self.truth).mean(1) <= errors).any()),
        }
