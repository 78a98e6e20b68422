"""What the classical classifiers have in common."""

import functools
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import torch
from torch import Tensor

from raydal.constants import Trees
from raydal.fitted.models import MODELS, Models
from raydal.tensors import Tensors, as_arrays


class Learner(ABC):
    """A fitted classifier, all of which is in its `state`, so that storing it needs no pickle."""

    name: ClassVar[str]
    """What a saved predictor calls it."""

    def __init__(self, state: Tensors) -> None:
        self.state = state

    @classmethod
    @abstractmethod
    def fit(cls, x: Tensor, labels: Tensor, weights: Tensor, classes: int, seed: int) -> Self:
        """From (rows, features), and each row's class and weight."""

    @functools.cached_property
    def _fitted(self) -> Models:
        return MODELS[self.name]([as_arrays(self.state)])

    def logits(self, x: Tensor) -> Tensor:
        """(rows, classes), as a saved predictor computes them."""
        return torch.from_numpy(self._fitted(x.numpy(force=True))[0]).to(x.device)

    def with_class_weights(self, weights: Tensor) -> Self:
        """The classifier for class priors that are `weights` times its own, by Bayes' rule."""
        return type(self)(self.state | {"log_class_weights": weights.float().log()})


def splittable(x: Tensor) -> Tensor:
    """The numbers of the features that are not nearly constant, as rare categories' are."""
    others = (x != x[: Trees.ROWS_FOR_MEDIAN].median(0).values).sum(0)
    enough = others >= min(max(1, Trees.RAREST_VALUE * len(x)), Trees.LEAF_ROWS)
    return enough.nonzero()[:, 0] if enough.any() else torch.arange(1, device=x.device)
