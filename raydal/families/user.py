"""Users' objects as families: their own classes, and scikit-learn's and SKADA's estimators."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from raydal.errors import InputError
from raydal.families.contract import Family, Member
from raydal.families.rows import Domain

_OPTIONAL = {
    "needs_same_columns": bool,
    "adapts": bool,
    "independent_seeds": bool,
    "typed_table": bool,
    "seeds": int,
}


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
    ours = len(_parameters(given.fit)) >= 4 and hasattr(given, "name")
    return (
        EstimatorFamily(given) if hasattr(given, "get_params") and not ours else UserFamily(given)
    )


class UserFamily(Family):
    """An object with a `name` and `fit`, and any of the optional attributes."""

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

    def fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, seed: int) -> Member:
        member: Member = copy.copy(self._given).fit(source, labels, target, seed)
        return member


class EstimatorFamily(Family):
    """A scikit-learn classifier, which adapts if it takes SKADA's `sample_domain`."""

    reusable, method = False, ""

    def __init__(self, estimator: Any) -> None:
        import sklearn.base  # slow to import

        steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
        # SKADA wraps each step of a pipeline in a selector.
        inner = [s.base_estimator if hasattr(s, "get_estimator") else s for s in steps]
        self.name = self.method = "+".join(type(s).__name__ for s in inner if hasattr(s, "fit"))
        if hasattr(inner[-1], "__sklearn_tags__") and sklearn.base.is_regressor(inner[-1]):
            raise InputError(
                f"the family {self.name} is a regressor, and raydal needs a classifier"
            )
        self.adapts = any(map(_takes_domains, steps))
        self._estimator = estimator

    def fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, seed: int) -> Member:
        import sklearn.base

        estimator, x = sklearn.base.clone(self._estimator), source.reshape(len(source), -1)
        if self.adapts:
            # SKADA numbers sources from 1 and targets from −1, and masks labels as −1.
            masked = np.full(len(target), -1)
            x, y = np.vstack([x, target.reshape(len(target), -1)]), np.hstack([labels, masked])
            with sklearn.config_context(enable_metadata_routing=True):
                estimator.fit(x, y, sample_domain=np.hstack([np.ones_like(labels), masked]))
        else:
            estimator.fit(x, labels)
        return _Fitted(estimator, labels.max() + 1, self.adapts)


def _takes_domains(step: Any) -> bool:
    from_skada = any(kind.__module__.startswith("skada.") for kind in type(step).__mro__)
    return from_skada or (hasattr(step, "fit") and "sample_domain" in _parameters(step.fit))


def _parameters(method: Any) -> list[str]:
    return list(inspect.signature(method).parameters)


@dataclass(frozen=True)
class _Fitted:
    """A fitted estimator, whose scores or labels stand in for probabilities if it has none."""

    estimator: Any
    classes: int
    adapts: bool

    def predict_proba(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        import sklearn

        methods = ("predict_proba", "decision_function", "predict")
        name = next(name for name in methods if hasattr(self.estimator, name))
        method = getattr(self.estimator, name)
        domains = np.full(len(x), 1 if domain == "source" else -1)
        routed = {"sample_domain": domains, "allow_source": True} if self.adapts else {}
        if not hasattr(self.estimator, "steps"):
            routed = {key: value for key, value in routed.items() if key in _parameters(method)}
        with sklearn.config_context(enable_metadata_routing=self.adapts or None):
            found = np.asarray(method(x.reshape(len(x), -1), **routed))
        if name == "decision_function":
            scores = np.c_[-found, found] / 2 if found.ndim == 1 else found
            return np.asarray(scipy.special.softmax(scores, axis=1))
        return found if name == "predict_proba" else found[:, None] == np.arange(self.classes)
