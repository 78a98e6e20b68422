"""Cut the families' training into units, and gather their members into ensembles."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from torch import Tensor

from raydal.adaptation.class_priors import class_weights_unit
from raydal.adaptation.problem import Problem
from raydal.cluster.runner import Runner
from raydal.cluster.units import arithmetic
from raydal.ensemble import mixing
from raydal.ensemble.ensemble import Ensemble
from raydal.ensemble.members import Members
from raydal.errors import DivergedError, JobError
from raydal.families.choice import Choice
from raydal.families.contract import Family, Plan
from raydal.families.registry import BASELINE
from raydal.families.trained import TrainedFamily
from raydal.families.training import Trained, folds, train_members
from raydal.nn.training import stream
from raydal.seeds import derive
from raydal.units import Failure, Unit, group_unit

R = TypeVar("R")


class _UnitError(Exception):
    """One of a family's units raised."""


class Training:
    """Trains the chosen families, and where it can at least one member of the baseline."""

    def __init__(self, choice: Choice, problem: Problem, runner: Runner) -> None:
        self.problem, self._choice, self._runner = problem, choice, runner
        self.failures: dict[str, str] = {}
        """The error of each family that failed, by its name."""
        self._diverged = False
        self._plans: dict[Family, Plan] = {}
        self._pending: dict[Family, Callable[[], list[Trained]]] = {}
        self._results: dict[Family, list[Trained]] = {}

    def run(self) -> list[Ensemble]:
        problem, chosen = self.problem, self._choice.families
        families = [BASELINE] * bool(problem.match and BASELINE not in chosen) + chosen
        weighted = [each for each in chosen if each.adapts and not each.independent_seeds]
        needed = weighted and problem.match and not problem.images
        class_weights = self._runner.defer([class_weights_unit(problem)] if needed else [])
        self._each(self._start, [each for each in families if each not in weighted])
        for weights in class_weights():
            self.problem = problem = dataclasses.replace(problem, class_weights=weights)
        # The last families take longest, and should not leave one worker to finish alone.
        self._each(self._start, weighted[::-1])
        self._results = self._each(lambda family: self._pending[family](), self._pending)

        with arithmetic(problem.settings.threads):
            trained = {
                each: TrainedFamily(each, self._plans[each], self._results[each], problem)
                for each in chosen
                if each in self._results
            }
            networks = {family: self._defer(each.units) for family, each in trained.items()}
            members = [*self._each(lambda f: trained[f].members(networks[f]()), trained).values()]
            if not members:
                failures = (f"the family {k} failed: {v}" for k, v in self.failures.items())
                raise (DivergedError if self._diverged else JobError)("; ".join(failures))
            priors = problem.priors * problem.class_weights
            return mixing.ensembles(members, priors, problem.same_units, self._choice.unrelated)

    def baseline(self) -> Tensor | None:
        """The probabilities without adaptation, if there are any."""
        if BASELINE not in self._results:
            return None
        members = Members.joined(each.members for each in self._results[BASELINE])
        return members.probabilities.mean(0) if members.probabilities.isfinite().all() else None

    def _each(self, step: Callable[[Family], R], families: Iterable[Family]) -> dict[Family, R]:
        """The step's result for each family for which it does not fail."""
        results = {}
        for family in families:
            try:
                results[family] = step(family)
            except (_UnitError, DivergedError) as error:
                self.failures[family.name] = str(error)
                self._diverged |= isinstance(error, DivergedError)
        return results

    def _start(self, family: Family) -> None:
        self._plans[family] = plan = family.plan(self.problem, lambda units: self._defer(units)())
        self._pending[family] = self._defer(self._units(family, plan))

    def _defer(self, units: Sequence[Unit[R]]) -> Callable[[], list[R]]:
        """As the runner's, but an error is raised only after the other families' units have run."""
        collect = self._runner.defer([unit.attempted() for unit in units])

        def succeeded(result: R | Failure) -> R:
            if isinstance(result, Failure):
                raise _UnitError(result.cause)
            return result

        return lambda: list(map(succeeded, collect()))

    def _units(self, family: Family, plan: Plan) -> list[Unit[Trained]]:
        settings, stage = self.problem.settings, f"{family.name}: members"
        steps, pooled = plan.steps + 2 * settings.divergence.steps, not family.independent_seeds
        calls = [
            partial(train_members, plan.fit, fold, settings.divergence, pooled)
            for fold in folds(family, self.problem, plan.view)
        ]
        if plan.seeds:
            return [
                Unit(stage, partial(calls[0], [*map(stream, plan.seeds)]), steps, family.reusable)
            ]
        count = (settings.seeds or family.seeds) if family in self._choice.families else 1
        groups = [[index] for index in range(count)]
        if plan.values and not pooled:
            groups = self._runner.groups(family.name, count, values=plan.values)
        streams = ([stream(derive(settings.seed, family.name, i)) for i in each] for each in groups)
        return [
            group_unit(stage, calls[number % len(calls)], generators, steps, family.reusable)
            for number, generators in enumerate(streams)
        ]
