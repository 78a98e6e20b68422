"""Families written as `fit` on plain arrays: users' classes, scikit-learn's and SKADA's."""

import copy
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from raydal import machine
from raydal.arrays import one_hot, softmax
from raydal.data.rows import frame_rows
from raydal.errors import InputError
from raydal.families.contract import Domain, Family, Group, Plan, RunUnits, TrainingData
from raydal.families.problem import Problem, View
from raydal.features.scaling import Scaling
from raydal.tasks.classification import Classification

_LEAST_PROBABILITY, _SUM_WITHIN = 1e-6, 1e-3
_TRIAL_ROWS = 300
_OPTIONAL = {
    "needs_same_columns": bool,
    "adapts": bool,
    "independent_seeds": bool,
    "typed_table": bool,
    "seeds": int,
}


class ContractError(Exception):
    """A family returned something other than the contract says."""


class FittedMember(Protocol):
    """What `fit` returns: a trained model for both domains.

    For numbers it has `predict`, with the same arguments, in place of `predict_proba`.
    """

    def predict_proba(self, x: Any, domain: Domain) -> ArrayLike:
        """(rows, classes) probabilities for rows `x` of that domain."""


class ArrayFamily(Family):
    """A family with `fit` in place of `plan`. A run stores a network that learns its votes."""

    tasks: tuple[str, ...] = ("classification", "regression")
    typed_table = False
    """Whether `fit` and its members get Arrow tables, with categories, dates, texts and nulls."""

    @abstractmethod
    def fit(self, source: Any, labels: np.ndarray, target: Any, seed: int) -> FittedMember:
        """One member, from the source's rows, their numbers or classes 0 … K−1, and the target."""

    @property
    def reusable(self) -> bool:
        return super().reusable and not self.typed_table

    def unsuitable(self, problem: Problem) -> str | None:
        if problem.images and self.typed_table:
            return "needs tables, or images with --features"
        return super().unsuitable(problem)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        if not self.typed_table:
            return Plan(problem.as_given(), partial(_Fitted, self, None))
        assert problem.coded
        return self._on_tables(problem, *problem.coded.tables())

    def _on_tables(self, problem: Problem, source: Any, target: Any) -> Plan:
        tables = _TypedTables(
            {"source": source, "target": target},
            {"source": problem.source.x, "target": problem.target.x},
        )
        numbers = [np.arange(len(table))[:, None] for table in (source, target)]
        return Plan(View(numbers[0], numbers[1], "the typed table"), partial(_Fitted, self, tables))


class _TypedTables(NamedTuple):
    """Both domains as tables and as coded rows. The view then holds the rows' numbers."""

    tables: dict[Domain, pa.Table]
    coded: dict[Domain, np.ndarray]


class _Fitted(Group):
    """The member that an `ArrayFamily` fits to a fold.

    It learns the classes that the fold has, numbered in the sorted order of their labels.
    """

    def __init__(
        self,
        family: ArrayFamily,
        typed: _TypedTables | None,
        data: TrainingData,
        seeds: Sequence[int],
    ) -> None:
        self._typed, self._count = typed, len(data.task.classes)
        labels, self._method = data.labels.copy(), "predict"
        if isinstance(data.task, Classification):
            self._classes = data.task.sorted_numbers[np.isin(data.task.sorted_numbers, data.labels)]
            labels = (data.labels[:, None] == self._classes).argmax(1)
            self._method = "predict_proba"
        self._scaling = Scaling.fit(self._coded(data.source, "source"))
        source, target = self._given(data.source, "source"), self._given(data.target, "target")
        seed, state = seeds[0] % 2**31, np.random.get_state()
        # scikit-learn's `random_state=None` draws from NumPy's global generator.
        np.random.seed(seed)
        try:
            with threadpool_limits(machine.threads()):
                self._member = family.fit(source, labels, target, seed)
        finally:
            np.random.set_state(state)
        if not hasattr(self._member, self._method):
            raise ContractError(
                f"fit returned {type(self._member).__name__}, with no {self._method}"
            )

    def _given(self, x: np.ndarray, domain: Domain) -> np.ndarray | pa.Table:
        """Rows of the view as the family gets them: a table, or a copy that it may change."""
        if self._typed:
            return frame_rows(self._typed.tables[domain], x[:, 0])
        return x.astype(x.dtype if x.dtype.kind == "f" else np.float32)

    def _coded(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self._typed.coded[domain][x[:, 0]] if self._typed else x.reshape(len(x), -1)

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        with threadpool_limits(machine.threads()):
            found = np.asarray(
                getattr(self._member, self._method)(self._given(x, domain), domain), float
            )
        if not self._count:
            if found.shape != (len(x),) or not np.isfinite(found).all():
                raise ContractError("predict must return one finite number for each row")
            return np.column_stack([found, np.ones(len(x))])[None]
        if found.shape != (shape := (len(x), len(self._classes))):
            raise ContractError(f"predict_proba returned shape {found.shape}, not {shape}")
        if not ((found >= -_SUM_WITHIN).all() and (abs(found.sum(1) - 1) <= _SUM_WITHIN).all()):
            raise ContractError(
                "predict_proba returned rows that are not probabilities that sum to 1"
            )
        probabilities = np.zeros((1, len(x), self._count), np.float32)
        probabilities[0][:, self._classes] = found
        return np.log(probabilities.clip(min=_LEAST_PROBABILITY))

    def features(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        return self._scaling(self._coded(x, domain))[None]


def as_family(given: Any) -> Family:
    """The family that `given` is, or that it returns when called without arguments."""
    name = getattr(given, "__name__", type(given).__name__)
    if isinstance(given, type) or (callable(given) and not hasattr(given, "fit")):
        try:
            given = given()
        except Exception as error:
            raise InputError(
                f"the family {name}() raised {type(error).__name__}: {error}"
            ) from error
    if isinstance(given, Family) and hasattr(given, "name"):
        return given
    if not callable(getattr(given, "fit", None)):
        raise InputError(
            f"{name} is no family: give a name, a scikit-learn or SKADA classifier, or an object "
            "with a name and fit(source, labels, target, seed)"
        )
    keeps_contract = len(_parameters(given.fit)) >= 4 and hasattr(given, "name")
    if hasattr(given, "get_params") and not keeps_contract:
        return EstimatorFamily(given)
    return UserFamily(given)


class UserFamily(ArrayFamily):
    """A user's object with a `name` and `fit`, and any of the optional attributes."""

    reusable = False

    def __init__(self, given: Any) -> None:
        self._given, self.name = given, getattr(given, "name", "")
        if not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f'the family {type(given).__name__} needs a name: name = "..."')
        for option, kind in _OPTIONAL.items():
            value = getattr(given, option, getattr(self, option))
            if type(value) is not kind or (type(value) is int and value < 1):
                wanted = "True or False" if kind is bool else "a whole number from 1"
                raise InputError(f"the family {self.name}: {option} must be {wanted}")
            setattr(self, option, value)

    def fit(self, source: Any, labels: np.ndarray, target: Any, seed: int) -> FittedMember:
        member: FittedMember = copy.copy(self._given).fit(source, labels, target, seed)
        return member


class EstimatorFamily(ArrayFamily):
    """A scikit-learn estimator, which adapts if it takes SKADA's `sample_domain`."""

    reusable, method = False, ""

    def __init__(self, estimator: Any) -> None:
        import sklearn.base  # slow to import

        steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
        # SKADA wraps each step of a pipeline in a selector.
        inner = [s.base_estimator if hasattr(s, "get_estimator") else s for s in steps]
        self.name = self.method = "+".join(type(s).__name__ for s in inner if hasattr(s, "fit"))
        regressor = hasattr(inner[-1], "__sklearn_tags__") and sklearn.base.is_regressor(inner[-1])
        self.tasks = ("regression",) if regressor else ("classification",)
        self.adapts = any(map(_takes_domains, steps))
        self._estimator = estimator

    def unsuitable(self, problem: Problem) -> str | None:
        if problem.task.name not in self.tasks:
            return f"is for {self.tasks[0]}, and the task is {problem.task.name}: see --task"
        return super().unsuitable(problem)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        """A pipeline gets the user's own frames, unless it can only read them coded as numbers."""
        frames = [each.frame for each in problem.coded.domains] if problem.coded else [None]
        if (
            self.adapts
            or not hasattr(self._estimator, "steps")
            or any(each is None for each in frames)
        ):
            return super().plan(problem, run)
        coded = [problem.source.x, problem.target.x]
        if not self._reads(frames, problem.labels) and self._reads(coded, problem.labels):
            return super().plan(problem, run)
        return self._on_tables(problem, *frames)

    def _reads(self, domains: Sequence[Any], labels: np.ndarray) -> bool:
        """Whether it can be fitted to a few source rows in this form, and then predict all."""
        few = np.arange(min(len(labels), _TRIAL_ROWS))
        x = domains[0][few] if isinstance(domains[0], np.ndarray) else frame_rows(domains[0], few)
        try:
            with warnings.catch_warnings(action="ignore"):
                member: Any = self.fit(x, labels[few], x, 0)
                for each in domains:
                    member.predict(each, "target")
        except Exception:
            return False
        return True

    def fit(self, source: Any, labels: np.ndarray, target: Any, seed: int) -> FittedMember:
        import sklearn.base

        estimator, x = sklearn.base.clone(self._estimator), _flat(source)
        if self.adapts:
            # SKADA numbers sources from 1 and targets from −1, and masks labels as −1.
            masked = np.full(len(target), -1)
            unknown = masked if labels.dtype.kind == "i" else np.full(len(target), np.nan)
            x, y = np.vstack([x, target.reshape(len(target), -1)]), np.hstack([labels, unknown])
            with sklearn.config_context(enable_metadata_routing=True):
                estimator.fit(x, y, sample_domain=np.hstack([np.ones(len(labels), int), masked]))
        else:
            estimator.fit(x, labels)
        return _FittedEstimator(estimator, labels.max() + 1, self.adapts)


def _flat(x: Any) -> Any:
    return x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x


def _takes_domains(step: Any) -> bool:
    from_skada = any(kind.__module__.startswith("skada.") for kind in type(step).__mro__)
    return from_skada or (hasattr(step, "fit") and "sample_domain" in _parameters(step.fit))


def _parameters(method: Any) -> list[str]:
    return list(inspect.signature(method).parameters)


@dataclass(frozen=True)
class _FittedEstimator:
    """A fitted estimator, whose scores or labels stand in for probabilities if it has none."""

    estimator: Any
    classes: int
    adapts: bool

    def predict(self, x: np.ndarray, domain: Domain, name: str = "predict") -> np.ndarray:
        import sklearn

        method = getattr(self.estimator, name)
        domains = np.full(len(x), 1 if domain == "source" else -1)
        routed = {"sample_domain": domains, "allow_source": True} if self.adapts else {}
        if not hasattr(self.estimator, "steps"):
            routed = {key: value for key, value in routed.items() if key in _parameters(method)}
        with sklearn.config_context(enable_metadata_routing=self.adapts or None):
            return np.asarray(method(_flat(x), **routed))

    def predict_proba(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        methods = ("predict_proba", "decision_function", "predict")
        name = next(name for name in methods if hasattr(self.estimator, name))
        found = self.predict(x, domain, name)
        if name == "decision_function":
            return softmax(np.c_[-found, found] / 2 if found.ndim == 1 else found)
        return found if name == "predict_proba" else one_hot(found, self.classes)
