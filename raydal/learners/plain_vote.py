"""What a user would do without raydal: three of scikit-learn's classifiers, with their defaults."""

import warnings

import torch
from torch import Tensor

_TREES = 200


def plain_vote(source: Tensor, labels: Tensor, target: Tensor, seed: int) -> Tensor:
    """The mean probabilities of boosted trees, extra trees and standardised logistic regression."""
    from sklearn import ensemble, linear_model, pipeline, preprocessing  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    models = [
        ensemble.HistGradientBoostingClassifier(random_state=seed % 2**31),
        ensemble.ExtraTreesClassifier(_TREES, random_state=seed % 2**31),
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    ]
    vote = ensemble.VotingClassifier([(str(n), m) for n, m in enumerate(models)], voting="soft")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        vote.fit(source.numpy(), labels.numpy())
    return torch.from_numpy(vote.predict_proba(target.numpy()))
