"""Hand out the families' training as units, and gather the members into ensembles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from raydal.adaptation.mixing import Component, StoredModel, mix, stored_members
from raydal.adaptation.stand_in import StandIn
from raydal.adaptation.summary import CandidateRecord
from raydal.cluster.runner import Runner
from raydal.errors import DivergedError, JobError
from raydal.evaluate.evaluation import Ensemble
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.predictions import Predictions
from raydal.evaluate.summary import DomainRecord
from raydal.evaluate.worst_case import WorstCaseSet, worst_case_sets
from raydal.families.choice import BUILT_IN
from raydal.families.classical import fitted
from raydal.families.coarse import plan_of
from raydal.families.contract import Family, Plan
from raydal.families.problem import Problem
from raydal.families.training import Trained, folds, gathered, train_classical, train_networks
from raydal.models.classifier import Classifier, Logistic
from raydal.models.trees import MOST_CLASSES, Boosted, Forest
from raydal.runs.predictor import DomainsRecord
from raydal.sampling import FOLDS, derive
from raydal.tasks.contract import Task
from raydal.units import Failure, Unit, group_unit

R = TypeVar("R")
_SOURCE_ONLY = BUILT_IN["source-only"]


class ByDomain(NamedTuple):
    """What training gives beside its models, in a run with `--domain` or `--time`."""

    predictor: DomainsRecord
    domains: list[DomainRecord]
    candidates: Sequence[CandidateRecord] = ()
    columns: pa.Table | None = None
    """`domain_shift.parquet`."""
    class_weights: np.ndarray | None = None
    """The metric's weights of the classes, as the held-out domains were measured under them."""
    held_out: Sequence[HeldOutRows] = ()
    """The held-out domains that speak for the first target, as their blends predicted them."""


class Outcome(NamedTuple):
    """All that training gives, before any target label is seen."""

    predictions: list[Predictions]
    ensembles: list[Ensemble]
    stored: dict[str, StoredModel]
    """The stored form of each candidate, by its name."""
    baseline: np.ndarray | None
    """The target's probabilities without adaptation, if the domains allow that."""
    failures: dict[str, str]
    """The error of each family that failed and is left out, by its name."""
    by_domain: ByDomain | None = None


class _UnitError(Exception):
    """One of a family's units raised."""


class Training:
    """Trains some families, and a baseline. A family that fails does not stop the others."""

    def __init__(self, families: Sequence[Family], problem: Problem, runner: Runner) -> None:
        self._families, self._problem, self._runner = families, problem, runner
        self._failures: dict[str, Exception] = {}
        self._plans: dict[Family, Plan] = {}

    def run(self) -> Outcome:
        problem = self._problem
        # Tables are compared with an unadapted vote, and images with source-only networks.
        vote = self._runner.defer([self._baseline_unit()] if problem.comparable else [])
        extra = [_SOURCE_ONLY] if problem.images and problem.match else []
        # The last families take longest, and should not leave one worker to finish alone.
        pending = self._each(self._start, dict.fromkeys([*self._families[::-1], *extra]))
        results = self._each(lambda family: pending[family](), pending)
        baseline = next(iter(vote()), None)
        if problem.images and _SOURCE_ONLY in results:
            mean = np.concatenate([each.target for each in results[_SOURCE_ONLY]]).mean(0)
            baseline = mean if np.isfinite(mean).all() else None
        own = {family: results[family] for family in self._families if family in results}
        predictions, ensembles, stored = self._ensembles(own)
        failures = {name: str(error) for name, error in self._failures.items()}
        return Outcome(predictions, ensembles, stored, baseline, failures)

    def _ensembles(
        self, results: dict[Family, list[Trained]]
    ) -> tuple[list[Predictions], list[Ensemble], dict[str, StoredModel]]:
        problem, predictions = self._problem, dict[Family, Predictions]()
        components: dict[str, Component] = {}
        for family, trained in results.items():
            plan, models = self._plans[family], FOLDS if family.classical else 1
            own, temperatures = gathered(family.traits(problem, plan.view), plan, trained, models)
            predictions[family] = own
            if plan.stored_form:
                components |= stored_members(
                    own, plan, [each.state for each in trained], temperatures
                )

        sets = worst_case_sets([*predictions.values()], problem.context)
        without_form = [family for family in results if not self._plans[family].stored_form]
        pending = {family: self._distil(family, sets) for family in without_form}
        for stand_ins in self._each(lambda family: pending[family](), pending).values():
            components |= stand_ins
        left = [each for family, each in predictions.items() if family.name not in self._failures]
        if not left:
            diverged = any(isinstance(each, DivergedError) for each in self._failures.values())
            failures = (f"the family {k} failed: {v}" for k, v in self._failures.items())
            raise (DivergedError if diverged else JobError)("; ".join(failures))
        if len(left) < len(predictions):
            sets = worst_case_sets(left, problem.context)
        context = replace(problem.context, failed_families=tuple(self._failures))
        sets = [replace(each, context=context) for each in sets]

        ensembles, stored = [], dict[str, StoredModel]()
        for worst in sets:
            ensemble, forms = mix(worst, components)
            ensembles.append(ensemble)
            stored |= forms
        if not stored:
            raise DivergedError("every member diverged in training: lower the learning rates")
        return left, ensembles, stored

    def _distil(
        self, family: Family, sets: list[WorstCaseSet]
    ) -> Callable[[], dict[str, Component]]:
        """Start the model that stands in for members which cannot be stored."""
        worst = next(s for s in sets if any(each.family.name == family.name for each in s.members))
        given = family, self._plans[family].view, worst, self._problem
        if not self._problem.task.classes:
            stand_in = StandIn(*given)
            states = self._defer(stand_in.units)
            return lambda: stand_in.components(states())
        from raydal.adaptation.distilling import Distillation

        distillation = Distillation(*given)
        results = self._defer(distillation.units)
        return lambda: distillation.components(results())

    def _each(self, step: Callable[[Family], R], families: Iterable[Family]) -> dict[Family, R]:
        """The step's result for each family for which it does not fail."""
        results = {}
        for family in families:
            try:
                results[family] = step(family)
            except (_UnitError, DivergedError) as error:
                self._failures[family.name] = error
        return results

    def _start(self, family: Family) -> Callable[[], list[Trained]]:
        self._plans[family] = plan = plan_of(
            family, self._problem, lambda units: self._defer(units)()
        )
        return self._defer(self._units(family, plan))

    def _defer(self, units: Sequence[Unit[R]]) -> Callable[[], list[R]]:
        """As the runner's, but an error is raised only after the other families' units have run."""
        collect = self._runner.defer([unit.attempted() for unit in units])

        def succeeded(result: R | Failure) -> R:
            if isinstance(result, Failure):
                raise _UnitError(result.cause)
            return result

        return lambda: list(map(succeeded, collect()))

    def _units(self, family: Family, plan: Plan) -> list[Unit[Trained]]:
        problem, settings = self._problem, self._problem.settings
        own_folds = folds(family.traits(problem, plan.view), problem, plan.view)
        count = (settings.seeds or plan.members or family.seeds) if family in self._families else 1
        groups = [[index] for index in range(count * (FOLDS if family.classical else 1))]
        if plan.chosen is not None:
            groups = [list(range(len(plan.chosen)))]
        elif plan.values and family.independent_seeds:
            groups = self._runner.groups(family.name, count, values=plan.values)

        def unit(number: int, members: list[int]) -> Unit[Trained]:
            stage, fold = f"{family.name}: members", own_folds[number % len(own_folds)]
            seeds = [derive(settings.seed, family.name, index) for index in members]
            if family.classical:
                call = partial(train_classical, plan.fit, fold, seeds)
                return Unit(stage, call, stored=family.reusable, threadable=True, uses_torch=False)
            probe = settings.divergence
            train = partial(train_networks, plan.fit, fold, probe, family.independent_seeds)
            whole = group_unit(stage, train, seeds, plan.steps + 2 * probe.steps, family.reusable)
            # Members that a search has found cannot be trained apart.
            return whole if plan.chosen is None else replace(whole, halves=())

        return [unit(number, members) for number, members in enumerate(groups)]

    def _baseline_unit(self) -> Unit[np.ndarray]:
        problem, view = self._problem, self._problem.scaled()
        rows, seed = slice(problem.source.row_limit), derive(problem.settings.seed, "unadapted")
        call = partial(
            unadapted_vote, view.source[rows], problem.labels[rows], view.target, problem.task, seed
        )
        return Unit("the unadapted baseline", call, threadable=True, uses_torch=False)


def unadapted_vote(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, task: Task, seed: int
) -> np.ndarray:
    """The target's mean probabilities under the default classifiers, with no correction."""
    classes, ones = len(task.classes), np.ones(len(source))
    kinds: list[type[Classifier]] = (
        [Boosted, Forest, Logistic] if classes <= MOST_CLASSES else [Logistic]
    )
    scores = np.stack([fitted(kind, source, labels, ones, task, seed)(target) for kind in kinds])
    return np.asarray(task.outputs(scores, np.ones(len(kinds), np.float32)).mean(0))
