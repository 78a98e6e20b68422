"""The baseline for tables: an unadapted vote of boosted trees, a forest and logistic regression.

A run is compared with the vote of raydal's own three classifiers, which shows what adapting
changed. A benchmark is compared with scikit-learn's, which is what a user would do without raydal,
and takes several times as long.
"""

import warnings

import numpy as np

from raydal.arrays import softmax
from raydal.models.classifier import Classifier, Logistic
from raydal.models.trees import MOST_CLASSES, Boosted, Forest
from raydal.tasks import Classification

_TREES = 200
_TARGET_SHARE = 0.2


def unadapted_vote(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, task: Classification, seed: int
) -> np.ndarray:
    """The target's mean probabilities under the default classifiers, with no correction."""
    classes, ones = len(task.classes), np.ones(len(source))
    kinds: list[type[Classifier]] = (
        [Boosted, Forest, Logistic] if classes <= MOST_CLASSES else [Logistic]
    )
    models = (kind.fit(source, labels, ones, classes, seed) for kind in kinds)
    return np.asarray(np.mean([softmax(model(target)) for model in models], axis=0))


def plain_vote(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray, seed: int
) -> np.ndarray:
    """The target's mean probabilities under scikit-learn's classifiers, with their defaults.

    The `given` labels are those of the target's first rows, which get a fifth of the weight.
    """
    from sklearn import ensemble, linear_model, preprocessing  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    x, y, weights = np.vstack([source, target[: len(given)]]), np.append(labels, given), None
    if len(given):
        each = _TARGET_SHARE / (1 - _TARGET_SHARE) * len(source) / len(given)
        weights = np.append(np.ones(len(source)), np.full(len(given), each))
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
