"""`adapt` and `predict` as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from raydal.api.jobs import adapt, predict
from raydal.errors import InputError

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder


class AdaptClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of the target domain. Its parameters are those of `raydal.adapt`.

    Attributes:
        classes_: The labels, sorted.
        accuracy_floor_, accuracy_estimate_: For the rows of `X_target`; None if there is none.
        result_: The whole `Adaptation`, with its warnings and its `save`.
    """

    def __init__(
        self,
        *,
        family: str | Sequence[str] | None = None,
        seeds: int | None = None,
        features: str | None = None,
        encoder: "str | MakeEncoder | None" = None,
        preset: Literal["quick", "paper"] = "quick",
        seed: int | None = None,
        settings: Mapping[str, object] | None = None,
        workers: int | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        gpus_per_worker: float | None = None,
        address: str | None = None,
    ) -> None:
        self.family = family
        self.seeds = seeds
        self.features = features
        self.encoder = encoder
        self.preset = preset
        self.seed = seed
        self.settings = settings
        self.workers = workers
        self.device = device
        self.gpus_per_worker = gpus_per_worker
        self.address = address

    def fit(self, X: Any, y: Any, X_target: Any = None) -> Self:
        """Learn from the source rows `X` and their labels `y` to label rows like `X_target`."""
        if X_target is None:
            raise InputError("fit needs the rows to adapt to: fit(X, y, X_target=...)")
        self.result_ = result = adapt((X, y), X_target, **self.get_params(deep=False))
        self.classes_ = np.array(result.classes)
        self.accuracy_floor_ = result.accuracy_floor
        self.accuracy_estimate_ = result.accuracy_estimate
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """(rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        table = predict(self.result_, X, encoder=self.encoder).predictions
        assert table is not None
        found = np.column_stack([table[f"p_{label}"] for label in self.result_.classes])
        return np.asarray(found / found.sum(1, dtype=float, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        places = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[places])
