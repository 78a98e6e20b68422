"""What the stored classifiers of tables share, and the linear ones among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from raydal.arrays import Arrays, RowFunction, normalised, one_hot
from raydal.model import Model

_UNPENALISED_FEATURES = 10
"""Up to this many features the ridge penalty is scikit-learn's default. It then grows with them,
so that the logits do not."""
_MOST_ITERATIONS, _TOLERANCE = 100, 1e-5


@dataclass(frozen=True, eq=False)
class Classifier(Model):
    """A model from (rows, features) to (rows, classes) float32 logits.

    Products are taken in float64, or a row's last digits could depend on its place among the rows.
    """

    log_class_weights: np.ndarray | float = field(default=0.0, kw_only=True)
    """Added to the logits, to correct for other class priors than those of training."""

    @classmethod
    def fit(
        cls, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, seed: int
    ) -> Self:
        """Learn from (rows, features), with each row's class number and weight."""
        raise NotImplementedError

    @classmethod
    def together(cls, models: Sequence[Self]) -> RowFunction:
        """A function to the (models, rows, classes) logits of several models of this kind."""
        return lambda x: np.stack([model(x) for model in models])

    def with_class_weights(self, weights: np.ndarray) -> Self:
        """The classifier for class priors that are `weights` times its own, by Bayes' rule."""
        return replace(self, log_class_weights=np.log(weights, dtype=np.float32))


def minimised(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray
) -> np.ndarray:
    """The minimum by L-BFGS of a `loss` that returns its value and its gradient."""
    import scipy.optimize  # slow to import

    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x)


@dataclass(frozen=True, eq=False)
class Logistic(Classifier):
    """Multinomial logistic regression with a ridge penalty."""

    tag = "logistic"

    weights: np.ndarray
    """(classes, features + 1). The last column is the bias."""

    @classmethod
    def fit(
        cls, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, seed: int
    ) -> Self:
        return cls.fit_soft(x, one_hot(labels, classes), weights)

    @classmethod
    def fit_soft(
        cls, x: np.ndarray, truth: np.ndarray, weights: np.ndarray, start: Self | None = None
    ) -> Self:
        """Learn from (rows, classes) probabilities. A `start` near the optimum saves time."""
        shares, shape = normalised(weights).astype(x.dtype), (truth.shape[1], x.shape[1] + 1)
        penalty = max(1, x.shape[1] / _UNPENALISED_FEATURES) / len(x)
        # NumPy reduces over a short last axis slowly, so the classes go first.
        wanted = np.ascontiguousarray(truth.T, x.dtype)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            matrix, bias = np.split(flat.astype(x.dtype).reshape(shape), [-1], axis=1)
            logs = matrix @ x.T + bias
            logs -= logs.max(0)
            logs -= np.log(np.exp(logs).sum(0))
            value = penalty / 2 * np.square(matrix).sum() - (wanted * logs).sum(0) @ shares
            errors = (np.exp(logs) - wanted) * shares
            gradient = np.column_stack([errors @ x + penalty * matrix, errors.sum(1)])
            return float(value), gradient.ravel().astype(float)

        first = start.weights if start else np.zeros(shape)
        return cls(minimised(loss, first.ravel().astype(float)).astype(x.dtype).reshape(shape))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        logits = x.astype(float) @ self.weights[:, :-1].T + self.weights[:, -1]
        return logits.astype(np.float32) + self.log_class_weights


@dataclass(frozen=True, eq=False)
class Perceptron(Classifier):
    """Linear layers with a ReLU between each two: a network of PyTorch's, applied without it."""

    tag = "perceptron"

    layers: Arrays
    """The network's `state_dict`. Sorted, its names give each layer's bias and then its weight."""

    def state(self) -> Arrays:
        return self.layers

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        return cls(dict(state))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        ordered = [self.layers[name] for name in sorted(self.layers)]
        z = x.reshape(len(x), -1).astype(float)
        for depth, (bias, weight) in enumerate(zip(ordered[::2], ordered[1::2], strict=True)):
            # A stacked layer's weight is (1, inputs, outputs), and a plain one's (outputs, inputs).
            matrix = weight[0] if weight.ndim == 3 else weight.T
            z = (np.maximum(z, 0) if depth else z) @ matrix + bias.ravel()
        return z.astype(np.float32)
