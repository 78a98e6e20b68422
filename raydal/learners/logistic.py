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


def minimised(loss: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor) -> Tensor:
    """By L-BFGS, for a `loss` that gives its value and its gradient."""

    def on_arrays(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(torch.from_numpy(flat).to(start).view(start.shape))
        return float(value), gradient.flatten().double().cpu().numpy()

    found = scipy.optimize.minimize(
        on_arrays,
        start.flatten().double().cpu().numpy(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE},
    )
    return torch.from_numpy(found.x).to(start).view(start.shape)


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

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            matrix, bias = weights.tensor_split([-1], dim=1)
            # Classes come first: a CPU's softmax is many times faster across long rows.
            logs = torch.addmm(bias, matrix, x.T).log_softmax(0)
            value = penalty / 2 * matrix.square().sum() - (wanted * logs).sum(0) @ shares
            errors = (logs.exp() - wanted) * shares
            gradient = torch.cat([errors @ x + penalty * matrix, errors.sum(1, keepdim=True)], 1)
            return value, gradient

        first = start.state["weights"] if start else torch.zeros(shape)
        return cls({"weights": minimised(loss, first.to(x))})

    def _logits(self, x: Tensor) -> Tensor:
        weights = self.state["weights"]
        return F.linear(x, weights[:, :-1], weights[:, -1])
