"""Cut the families' training into units, and gather their members into ensembles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from torch import Tensor

from raydal.adaptation.problem import Problem
from raydal.adaptation.unadapted import unadapted_unit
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
from raydal.learners import LEARNERS
from raydal.nn.training import stream
from raydal.sampling import FOLDS, derive
from raydal.units import Failure, Unit, group_unit, is_ours

R = TypeVar("R")


class _UnitError(Exception):
    """One of a family's units raised."""


class Training:
    """Trains the chosen families, and where it can a baseline without adaptation."""

    def __init__(self, choice: Choice, problem: Problem, runner: Runner) -> None:
        self.problem, self.choice, self._runner = problem, choice, runner
        self._unadapted: Callable[[], list[Tensor]] = list
        self.failures: dict[str, str] = {}
        """The error of each family that failed, by its name."""
        self.ensembles: list[Ensemble] = []
        self._diverged = False
        self._plans: dict[Family, Plan] = {}
        self._pending: dict[Family, Callable[[], list[Trained]]] = {}
        self._results: dict[Family, list[Trained]] = {}

    def run(self) -> Self:
        problem, chosen = self.problem, self.choice.families
        extra = [BASELINE] * bool(problem.match and problem.images and BASELINE not in chosen)
        if problem.comparable and not self._baseline_families():
            self._unadapted = self._runner.defer([unadapted_unit(problem)])
        # The last families take longest, and should not leave one worker to finish alone.
        self._each(self._start, [*chosen[::-1], *extra])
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
            shift, priors = problem.shift, problem.priors * problem.class_weights
            overlap = bool(shift and shift.overlaps)
            about = problem.same_units, overlap, self.choice.unrelated, problem.target.spare
            self.ensembles = mixing.ensembles(members, mixing.Setting(priors, *about))
        return self

    def baseline(self) -> Tensor | None:
        """The probabilities without adaptation, if there are any."""
        if vote := self._unadapted():
            return vote[0]
        results = [r for each in self._baseline_families() for r in self._results.get(each, [])]
        if not results:
            return None
        members = Members.joined(each.members for each in results)
        return members.probabilities.mean(0) if members.probabilities.isfinite().all() else None

    def _baseline_families(self) -> list[Family]:
        """Those of the job that are the baseline as they stand."""
        chosen, shift = self.choice.families, self.problem.shift
        if BASELINE in chosen or not self.problem.comparable:
            return [BASELINE]
        classical = [family for family in chosen if family.name in LEARNERS and is_ours(family)]
        untouched = shift and not shift.corrects
        return classical if untouched and len(classical) == len(LEARNERS) else []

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
        probe, pooled = (
            None if family.classical else settings.divergence,
            not family.independent_seeds,
        )
        steps = plan.steps + (2 * probe.steps if probe else 0)
        calls = [
            partial(train_members, plan.fit, fold, probe, pooled)
            for fold in folds(family, self.problem, plan.view)
        ]
        if plan.seeds:
            return [
                Unit(stage, partial(calls[0], [*map(stream, plan.seeds)]), steps, family.reusable)
            ]
        usual = plan.members or family.seeds
        count = (settings.seeds or usual) if family in self.choice.families else 1
        groups = [[index] for index in range(count * (FOLDS if family.classical else 1))]
        if plan.values and not pooled:
            groups = self._runner.groups(family.name, count, values=plan.values)
        streams = ([stream(derive(settings.seed, family.name, i)) for i in each] for each in groups)
        units = (
            group_unit(stage, calls[number % len(calls)], generators, steps, family.reusable)
            for number, generators in enumerate(streams)
        )
        return [replace(unit, threadable=family.classical) for unit in units]
