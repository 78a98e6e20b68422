"""What a few target labels add to a predictor: small models of its outputs and of the rows."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from raydal.arrays import normalised, one_hot, softmax
from raydal.model import Model
from raydal.models.classifier import minimised
from raydal.models.trees import MOST_CLASSES, Forest

CANDIDATES = ("unchanged", "shares", "members", "linear", "forest")
"""The models that are averaged, from the most cautious to the most flexible."""
_PRECISIONS = {"shares": (20.0, 1.0), "members": (2.0, 0.5), "linear": (2.0, 0.25)}
"""The prior precisions of each linear model's slopes and weights. At 2, ten labels can flip a
slope."""
_BIAS_PRECISION = 1.0
"""A class's odds are expected to change by a factor of about three."""
_TREES, _SPLIT_AMONG = 60, 1 / 3
"""With few rows most features are noise, so a split looks at more of them than is usual."""


class Inputs(NamedTuple):
    """What a refinement reads of some rows."""

    by_family: np.ndarray
    """(rows, families, classes): each family's term of the predictor's probabilities."""
    features: np.ndarray
    """(rows, features), with a total variance of about 1."""

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.by_family[rows], self.features[rows])

    @property
    def probabilities(self) -> np.ndarray:
        return np.asarray(self.by_family.sum(1))

    def scores(self, least_probability: float) -> np.ndarray:
        """(rows, classes, families + 1): the log-probabilities, and how each family's differ."""
        each = np.hstack([self.probabilities[:, None], self.by_family])
        logs = np.log(normalised(each) + least_probability / each.shape[2])
        return np.hstack([logs[:, :1], logs[:, 1:] - logs[:, :1]]).swapaxes(1, 2)

    def covariates(self, candidate: str, most_classes: int) -> np.ndarray:
        """What a candidate reads beside the `scores`."""
        classes, nothing = self.by_family.shape[2], self.features[:, :0]
        if candidate == "forest":
            # A split draws from the features, so the probabilities are made a fifth of them.
            copies = max(1, self.features.shape[1] // (4 * classes))
            return np.hstack([self.features, np.tile(self.probabilities, copies)])
        centred = self.probabilities - 1 / classes if classes <= most_classes else nothing
        return {"shares": nothing, "members": centred, "linear": self.features}[candidate]


@dataclass(frozen=True, eq=False)
class Refinement(Model):
    """A weighted mean of the `CANDIDATES`, from `Inputs` to (rows, classes) probabilities.

    The three linear candidates are logistic regressions whose prior is centred on the unrefined
    predictor. Each is stored as one vector of offsets from it.
    """

    tag = "refinement"
    CANDIDATES: ClassVar = CANDIDATES

    shares: np.ndarray
    members: np.ndarray
    linear: np.ndarray
    forest: Forest
    weights: np.ndarray
    """The weight of each candidate."""
    least_probability: float = 0.01
    """The share of a uniform distribution that is added to the predictor's probabilities, so that
    no class is ruled out, not even one that the source lacks."""
    most_classes: int = MOST_CLASSES
    """With more classes, `members` does without its map from predicted classes to true ones."""

    @classmethod
    def fit(cls, inputs: Inputs, labels: np.ndarray, seed: int) -> Self:
        """Fit all candidates. Their weights are equal until cross-validation has chosen them."""
        scores = inputs.scores(cls.least_probability)
        offsets = {
            name: _fit_offsets(scores, inputs.covariates(name, cls.most_classes), labels, *prior)
            for name, prior in _PRECISIONS.items()
        }
        x, ones = inputs.covariates("forest", cls.most_classes), np.ones(len(labels))
        return cls(
            shares=offsets["shares"],
            members=offsets["members"],
            linear=offsets["linear"],
            forest=Forest.fit(x, labels, ones, scores.shape[1], seed, _TREES, _SPLIT_AMONG),
            weights=normalised(np.ones(len(CANDIDATES), np.float32)),
        )

    def candidates(self, inputs: Inputs) -> np.ndarray:
        """(candidates, rows, classes) probabilities."""
        scores = inputs.scores(self.least_probability)
        logits = [
            _offset_logits(getattr(self, name), scores, inputs.covariates(name, self.most_classes))
            for name in ("shares", "members", "linear")
        ]
        logits.append(self.forest(inputs.covariates("forest", self.most_classes)))
        return np.stack([inputs.probabilities, *map(softmax, logits)])

    def __call__(self, x: Inputs) -> np.ndarray:
        return np.tensordot(self.weights, self.candidates(x), 1)


def _offset_logits(offsets: np.ndarray, scores: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The `offsets` are the scores' slopes, the classes' biases and the covariates' weights."""
    _, classes, count = scores.shape
    slopes, biases, weights = np.split(offsets, [count, count + classes])
    linear = biases + x @ weights.reshape(x.shape[1], classes)
    return np.asarray(scores[:, :, 0] + scores @ slopes + linear)


def _fit_offsets(
    scores: np.ndarray, x: np.ndarray, labels: np.ndarray, on_slopes: float, on_weights: float
) -> np.ndarray:
    """The most probable offsets under a normal prior with these precisions."""
    import scipy.special  # slow to import

    _, classes, count = scores.shape
    sizes, truth = [count, classes, x.shape[1] * classes], one_hot(labels, classes)
    precisions = np.repeat([on_slopes, _BIAS_PRECISION, on_weights], sizes)

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        logs = scipy.special.log_softmax(_offset_logits(offsets.astype(x.dtype), scores, x), 1)
        errors = np.exp(logs) - truth
        parts = np.tensordot(errors, scores), errors.sum(0), (x.T @ errors).ravel()
        value = precisions @ offsets**2 / 2 - (logs * truth).sum()
        return value, np.hstack(parts) + precisions * offsets

    return minimised(loss, np.zeros(len(precisions))).astype(np.float32)
