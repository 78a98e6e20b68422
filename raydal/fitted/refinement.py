"""What a few target labels add to a predictor: small models of its outputs and of the rows."""

from typing import NamedTuple

import numpy as np

from raydal.arrays import Arrays, normalised, softmax, under
from raydal.constants import FewLabels, Trees
from raydal.fitted.models import Forests

CANDIDATES = ("unchanged", "shares", "members", "linear", "forest")
"""The models that are averaged, from the most cautious to the most flexible."""
_LEAST_PROBABILITY = 0.01
"""Of a uniform distribution's: no class is ruled out, not even one that the source lacks."""


class Inputs(NamedTuple):
    by_family: np.ndarray
    """(rows, families, classes): each family's part of the predictor's probabilities."""
    features: np.ndarray
    """(rows, features), with a total variance of about 1."""

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.by_family[rows], self.features[rows])

    @property
    def probabilities(self) -> np.ndarray:
        return np.asarray(self.by_family.sum(1))

    def scores(self) -> np.ndarray:
        """(rows, classes, families + 1): the log-probabilities, and how each family's differ."""
        each = np.hstack([self.probabilities[:, None], self.by_family])
        logs = np.log(normalised(each) + _LEAST_PROBABILITY / each.shape[2])
        return np.hstack([logs[:, :1], logs[:, 1:] - logs[:, :1]]).swapaxes(1, 2)

    def covariates(self, candidate: str) -> np.ndarray:
        """What a candidate reads beside the `scores`. With many classes, the scores must do."""
        classes, nothing = self.by_family.shape[2], self.features[:, :0]
        own = self.probabilities if classes <= Trees.MOST_CLASSES else nothing
        if candidate == "forest":
            # A split draws from the columns, so the probabilities are a fifth of them.
            copies = max(1, self.features.shape[1] // (4 * classes))
            return np.hstack([self.features, np.tile(self.probabilities, copies)])
        return {"shares": nothing, "members": own - 1 / classes, "linear": self.features}[candidate]


class Refinement:
    """All of it is in its `state`, where `weights` are those of the `CANDIDATES`."""

    def __init__(self, state: Arrays) -> None:
        self.state, self._forest = state, Forests([under("forest.", state)])

    def candidates(self, inputs: Inputs) -> np.ndarray:
        """(candidates, rows, classes) probabilities."""
        scores = inputs.scores()
        logits = [
            offset_logits(self.state[name], scores, inputs.covariates(name))
            for name in FewLabels.PENALTIES
        ]
        logits.append(self._forest(inputs.covariates("forest"))[0])
        return np.stack([inputs.probabilities, *map(softmax, logits)])

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.tensordot(self.state["weights"], self.candidates(inputs), 1)


def offset_logits(offsets: np.ndarray, scores: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The `offsets` are the scores' slopes, the classes' biases and the covariates' weights."""
    _, classes, count = scores.shape
    slopes, biases, weights = np.split(offsets, [count, count + classes])
    linear = biases + x @ weights.reshape(x.shape[1], classes)
    return np.asarray(scores[:, :, 0] + scores @ slopes + linear)
