"""Multinomial logistic regression with a ridge penalty, which also learns from soft labels."""

from collections.abc import Callable
from typing import Self

import numpy as np
import scipy.optimize
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import Ridge
from raydal.learners.learner import Learner

_MOST_ITERATIONS, _TOLERANCE = 100, 1e-5


def minimised(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray
) -> np.ndarray:
    """By L-BFGS, for a `loss` that gives its value and its gradient."""
    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x)


class Logistic(Learner):
    name = "logistic"

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor, weights: Tensor, classes: int, seed: int) -> Self:
        return cls.fit_soft(x, F.one_hot(labels, classes).float(), weights)

    @classmethod
    def fit_soft(
        cls, x: Tensor, labels: Tensor, weights: Tensor, start: "Logistic | None" = None
    ) -> Self:
        """From (rows, classes) probabilities. A `start` near the optimum saves iterations."""
        shares, shape = (weights / weights.sum()).to(x), (labels.shape[1], x.shape[1] + 1)
        penalty = max(1, x.shape[1] / Ridge.UNPENALISED_FEATURES) / len(x)
        wanted = labels.T.contiguous()

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            matrix, bias = torch.from_numpy(flat).to(x).view(shape).tensor_split([-1], dim=1)
            # Classes come first: a CPU's softmax is many times faster across long rows.
            logs = torch.addmm(bias, matrix, x.T).log_softmax(0)
            value = penalty / 2 * matrix.square().sum() - (wanted * logs).sum(0) @ shares
            errors = (logs.exp() - wanted) * shares
            gradient = torch.cat([errors @ x + penalty * matrix, errors.sum(1, keepdim=True)], 1)
            return float(value), gradient.flatten().double().numpy(force=True)

        first = start.state["weights"] if start else torch.zeros(shape)
        found = minimised(loss, first.flatten().double().numpy(force=True))
        return cls({"weights": torch.from_numpy(found).to(x).view(shape)})
