"""What a user would do without raydal: three of scikit-learn's classifiers, with their defaults."""

import warnings

import numpy as np
import torch
from torch import Tensor

_TREES = 200
_TARGET_SHARE = 0.2


def plain_vote(source: Tensor, labels: Tensor, target: Tensor, given: Tensor, seed: int) -> Tensor:
    """The mean probabilities of boosted trees, extra trees and standardised logistic regression.

    The `given` labels are those of the target's first rows, which get a fifth of the weight.
    """
    from sklearn import ensemble, linear_model, preprocessing  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    x, y = torch.cat([source, target[: len(given)].to(source)]), torch.cat([labels, given]).numpy()
    weights = torch.ones(len(x))
    weights[len(source) :] = _TARGET_SHARE / (1 - _TARGET_SHARE) * len(source) / max(1, len(given))
    scaled = preprocessing.StandardScaler().fit(x.numpy()).transform
    models = [
        (ensemble.HistGradientBoostingClassifier(random_state=seed % 2**31), np.asarray),
        (ensemble.ExtraTreesClassifier(_TREES, random_state=seed % 2**31), np.asarray),
        (linear_model.LogisticRegression(), scaled),
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = [
            model.fit(view(x.numpy()), y, weights.numpy() if len(given) else None).predict_proba(
                view(target.numpy())
            )
            for model, view in models
        ]
    return torch.from_numpy(np.mean(found, axis=0))
