"""`adapt` and `predict` as scikit-learn estimators."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.api.jobs import adapt
from raydal.api.options import Columns, Every, TaskName
from raydal.api.runs import predict
from raydal.data.frames import without_columns
from raydal.data.labels import label_key
from raydal.errors import InputError
from raydal.packages import explaining
from raydal.records import Label

with explaining("an estimator"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder


class _Adapting(BaseEstimator):
    """What the classifier and the regressor share. Each lists its own parameters."""

    _TASK: ClassVar[TaskName]
    __metadata_request__fit: ClassVar = {"X_target": True, "target_labels": True}

    def fit(
        self, X: object, y: object, X_target: object = None, target_labels: object = None
    ) -> Self:
        """Learn from the source rows `X` and their labels `y` to predict rows like `X_target`.

        `target_labels` are those of some rows of `X_target`, in any form that `adapt` takes.
        Without `X_target` it warns, learns to predict rows like `X`, and gives no estimate.
        With `domain` or `time`, it then learns to predict the domains that `predict` is given.
        """
        X, adapting = _checked(X, 2), X_target is not None
        if isinstance(y, np.ndarray) or (y is None and isinstance(X, np.ndarray)):
            y = _refusing(column_or_1d, y, warn=True)
        if not adapting and target_labels is not None:
            raise InputError(
                "target_labels are labels of rows of X_target, which is missing: pass it too"
            )
        if not (adapting or self.domain or self.time):
            warnings.warn("fit got no X_target, so there is nothing to adapt to", stacklevel=2)
        X_target = target = _checked(X_target, 2) if adapting else X
        if not adapting and (self.domain or self.time):
            # Without their domains, the rows stand for one more domain, or for the next period.
            target = without_columns(X, [each for each in (self.domain, self.time) if each])
        self.result_ = adapt(
            (X, y),
            target,
            target_labels=target_labels,
            task=self._TASK,
            **self.get_params(deep=False),
        )
        if hasattr(X_target, "shape") or isinstance(X_target, list):
            validate_data(self, X_target, skip_check_array=True)
        self._describe(y, adapting)
        return self

    def _describe(self, y: object, adapting: bool) -> None:
        """Set the attributes that follow from `result_`."""
        raise NotImplementedError

    def _predictions(self, X: object) -> pa.Table:
        check_is_fitted(self)
        # A frame's columns are found by their names, in any order.
        if isinstance(X := _checked(X, 1), np.ndarray) and X.ndim == 2:
            with warnings.catch_warnings(action="ignore"):
                _refusing(validate_data, self, X, reset=False, skip_check_array=True)
        table = predict(self.result_, X, encoder=self.encoder, device=self.device).predictions
        assert table is not None
        return table

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class AdaptClassifier(ClassifierMixin, _Adapting):
    """A classifier of the target domain. Its parameters are those of `raydal.adapt`.

    A `Pipeline` does not transform `X_target` unless its `transform_input` says so. It passes
    scikit-learn's `check_estimator`, but for three checks that fit on fewer than 20 rows.

    Attributes:
        classes_: The labels in the order of `result_.classes`. Digits given as text stay text.
        n_features_in_, feature_names_in_: The columns that `predict` takes, which are the target's.
        accuracy_floor_, accuracy_estimate_: For the rows of `X_target`; None if there is none.
        accuracy_interval_: The 95% interval that `target_labels` give, or None.
        result_: The whole `Adaptation`, with the floor's `trust`, its warnings and its `save`.

    Examples:
        >>> model = raydal.AdaptClassifier(workers=0).fit(X_source, y_source, X_target=X_target)
        >>> model.predict_proba(X_target[:2]).shape
        (2, 3)
    """

    _TASK = "classification"

    def __init__(
        self,
        *,
        domain: str | None = None,
        time: str | None = None,
        every: Every | None = None,
        family: object = None,
        seeds: int | None = None,
        features: str | None = None,
        encoder: "str | MakeEncoder | None" = None,
        metric: str | None = None,
        positive: str | int | bool | None = None,
        threshold: float | None = None,
        cost: str | Mapping[str, float] | None = None,
        coverage: float | None = None,
        new_class: object = None,
        preset: Literal["quick", "paper"] = "quick",
        seed: int | None = None,
        settings: Mapping[str, object] | None = None,
        workers: int | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        gpus_per_worker: float | None = None,
        address: str | None = None,
        categorical: Columns | None = None,
        keep: Columns | None = None,
        drop: Columns | None = None,
    ) -> None:
        self.domain = domain
        self.time = time
        self.every = every
        self.family = family
        self.seeds = seeds
        self.features = features
        self.encoder = encoder
        self.metric = metric
        self.positive = positive
        self.threshold = threshold
        self.cost = cost
        self.coverage = coverage
        self.new_class = new_class
        self.preset = preset
        self.seed = seed
        self.settings = settings
        self.workers = workers
        self.device = device
        self.gpus_per_worker = gpus_per_worker
        self.address = address
        self.categorical = categorical
        self.keep = keep
        self.drop = drop

    def _describe(self, y: object, adapting: bool) -> None:
        self.classes_ = _as_given(self.result_.classes, y)
        self.accuracy_floor_ = self.result_.accuracy_floor if adapting else None
        self.accuracy_estimate_ = self.result_.accuracy_estimate if adapting else None
        self.accuracy_interval_ = self.result_.accuracy_interval

    def predict_proba(self, X: object) -> NDArray[np.float64]:
        """The (rows, classes) probabilities of target rows, in the order of `classes_`."""
        table = self._predictions(X)
        found = np.column_stack([table[f"p_{label}"] for label in self.result_.classes])
        return np.asarray(found / found.sum(1, dtype=float, keepdims=True))

    def predict(self, X: object) -> np.ndarray:
        """The labels of target rows."""
        places = pc.index_in(
            self._predictions(X)["label"], pa.array(self.result_.classes)
        ).to_numpy()
        return np.asarray(self.classes_[places])

    def predict_set(self, X: object) -> NDArray[np.bool_]:
        """Whether each row's set holds each of the `classes_`. It needs `coverage`."""
        if "set" not in (table := self._predictions(X)).column_names:
            raise InputError("predict_set needs the parameter coverage, such as coverage=0.9")
        sets = table["set"].combine_chunks()
        found = np.zeros((len(table), len(self.classes_)), bool)
        places = pc.index_in(sets.flatten(), pa.array(self.result_.classes))
        found[pc.list_parent_indices(sets), places] = True
        return found


class AdaptRegressor(RegressorMixin, _Adapting):
    """A regressor of the target domain. Its parameters are those of `raydal.adapt`.

    It passes scikit-learn's `check_estimator` as `AdaptClassifier` does.

    Attributes:
        n_features_in_, feature_names_in_: The columns that `predict` takes, which are the target's.
        metric_estimate_, metric_range_: For the rows of `X_target`; None if there is none.
        result_: The whole `Adaptation`, with its `trust`, its warnings and its `save`.

    Examples:
        >>> amounts = X_source.sum(1)
        >>> model = raydal.AdaptRegressor(workers=0).fit(X_source, amounts, X_target=X_target)
        >>> model.predict_interval(X_target[:3]).shape
        (3, 2)
    """

    _TASK = "regression"

    def __init__(
        self,
        *,
        domain: str | None = None,
        time: str | None = None,
        every: Every | None = None,
        family: object = None,
        seeds: int | None = None,
        features: str | None = None,
        encoder: "str | MakeEncoder | None" = None,
        metric: str | None = None,
        coverage: float | None = None,
        preset: Literal["quick", "paper"] = "quick",
        seed: int | None = None,
        settings: Mapping[str, object] | None = None,
        workers: int | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        gpus_per_worker: float | None = None,
        address: str | None = None,
        categorical: Columns | None = None,
        keep: Columns | None = None,
        drop: Columns | None = None,
    ) -> None:
        self.domain = domain
        self.time = time
        self.every = every
        self.family = family
        self.seeds = seeds
        self.features = features
        self.encoder = encoder
        self.metric = metric
        self.coverage = coverage
        self.preset = preset
        self.seed = seed
        self.settings = settings
        self.workers = workers
        self.device = device
        self.gpus_per_worker = gpus_per_worker
        self.address = address
        self.categorical = categorical
        self.keep = keep
        self.drop = drop

    def _describe(self, y: object, adapting: bool) -> None:
        self.metric_estimate_ = self.result_.metric_estimate if adapting else None
        self.metric_range_ = self.result_.metric_range if adapting else None

    def predict(self, X: object) -> NDArray[np.float64]:
        """The numbers of target rows."""
        return np.array(self._predictions(X)["prediction"], float)

    def predict_interval(self, X: object) -> NDArray[np.float64]:
        """The (rows, 2) ends of the intervals, which hold a share `coverage` of the labels."""
        table = self._predictions(X)
        return np.column_stack([table["low"], table["high"]])


def _as_given(classes: list[Label], y: object) -> np.ndarray:
    """The classes, as text if `y` spells them so. A prediction must equal the label it means."""
    given = np.asarray(y, object).ravel() if hasattr(y, "__len__") else ()
    texts = {label_key(label): label.strip() for label in set(given) if isinstance(label, str)}
    if isinstance(classes[0], str) or not all(label_key(label) in texts for label in classes):
        return np.array(classes)
    return np.array([texts[label_key(label)] for label in classes])


def _checked(x: object, fewest_rows: int) -> object:
    """Arrays, with scikit-learn's own refusals. All else goes to raydal's readers as it is."""
    import scipy.sparse  # scikit-learn has imported it

    if not (isinstance(x, np.ndarray) or scipy.sparse.issparse(x)):
        return x
    limits = {"ensure_min_samples": fewest_rows, "ensure_all_finite": "allow-nan"}
    return _refusing(check_array, x, accept_sparse="csr", allow_nd=True, **limits)


def _refusing(check: Callable[..., object], *arguments: object, **options: object) -> object:
    try:
        return check(*arguments, **options)
    except ValueError as error:
        raise InputError(str(error)) from None
