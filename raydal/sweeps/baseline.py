"""A benchmark's baselines: scikit-learn's classifiers and boosted trees, with their defaults.

It is what a user would do without raydal. A single run is compared with the vote of raydal's own
three classifiers instead, which shows what adapting changed and takes a fraction of the time.
"""

import warnings

import numpy as np

_TREES = 200
_TARGET_SHARE = 0.2


def plain_vote(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray, seed: int
) -> np.ndarray:
    """The target's mean probabilities under scikit-learn's classifiers, with their defaults.

    The `given` labels are those of the target's first rows, which get a fifth of the weight.
    """
    from sklearn import ensemble, linear_model, preprocessing  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    x, y, weights = _training_rows(source, labels, target, given)
    models = [
        (ensemble.HistGradientBoostingClassifier(random_state=seed % 2**31), np.asarray),
        (ensemble.ExtraTreesClassifier(_TREES, random_state=seed % 2**31), np.asarray),
        (linear_model.LogisticRegression(), preprocessing.StandardScaler().fit(x).transform),
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        votes = [
            model.fit(view(x), y, weights).predict_proba(view(target)) for model, view in models
        ]
    return np.asarray(np.mean(votes, axis=0))


def plain_logistic(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """The target's probabilities under logistic regression alone, as is usual on deep features."""
    from sklearn import linear_model, preprocessing  # slow to import

    x, y, weights = _training_rows(source, labels, target, given)
    view = preprocessing.StandardScaler().fit(x).transform
    model = linear_model.LogisticRegression(max_iter=1000).fit(view(x), y, weights)
    return np.asarray(model.predict_proba(view(target)))


def plain_trees(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray, seed: int
) -> np.ndarray:
    """The (2, rows) numbers that boosted trees predict, with squared and with absolute loss."""
    from sklearn.ensemble import HistGradientBoostingRegressor  # slow to import

    rows = _training_rows(source, labels, target, given)
    models = (
        HistGradientBoostingRegressor(loss, random_state=seed % 2**31)
        for loss in ("squared_error", "absolute_error")
    )
    return np.array([model.fit(*rows).predict(target) for model in models])


def _training_rows(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    x, y, weights = np.vstack([source, target[: len(given)]]), np.append(labels, given), None
    if len(given):
        each = _TARGET_SHARE / (1 - _TARGET_SHARE) * len(source) / len(given)
        weights = np.append(np.ones(len(source)), np.full(len(given), each))
    return x, y, weights
