"""What a few target labels add to a predictor: small models of its outputs and of the rows."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import FewLabels, Trees
from raydal.learners.forest import Forest
from raydal.learners.logistic import minimised
from raydal.tensors import Tensors, prefixed, under

CANDIDATES = ("unchanged", "shares", "members", "linear", "forest")
"""The models that are averaged, from the most cautious to the most flexible."""
_LEAST_PROBABILITY = 0.01
"""Of a uniform distribution's: no class is ruled out, not even one that the source lacks."""


class Inputs(NamedTuple):
    by_family: Tensor
    """(rows, families, classes): each family's part of the predictor's probabilities."""
    features: Tensor
    """(rows, features), with a total variance of about 1."""

    def take(self, rows: Tensor) -> "Inputs":
        return Inputs(self.by_family[rows], self.features[rows])

    @property
    def probabilities(self) -> Tensor:
        return self.by_family.sum(1)

    def scores(self) -> Tensor:
        """(rows, classes, families + 1): the log-probabilities, and how each family's differ."""
        each = torch.cat([self.probabilities[:, None], self.by_family], 1)
        logs = (F.normalize(each, p=1, dim=2) + _LEAST_PROBABILITY / each.shape[2]).log()
        return torch.cat([logs[:, :1], logs[:, 1:] - logs[:, :1]], 1).mT

    def covariates(self, candidate: str) -> Tensor:
        """What a candidate reads beside the `scores`. With many classes, the scores must do."""
        classes, nothing = self.by_family.shape[2], self.features[:, :0]
        own = self.probabilities if classes <= Trees.MOST_CLASSES else nothing
        if candidate == "forest":
            # A split draws from the columns, so the probabilities are a fifth of them.
            copies = max(1, self.features.shape[1] // (4 * classes))
            return torch.cat([self.features, self.probabilities.repeat(1, copies)], 1)
        return {"shares": nothing, "members": own - 1 / classes, "linear": self.features}[candidate]


class Refinement:
    """All of it is in its `state`, where `weights` are those of the `CANDIDATES`."""

    def __init__(self, state: Tensors) -> None:
        self.state = state

    @classmethod
    def fit(cls, inputs: Inputs, labels: Tensor, seed: int) -> Self:
        """The candidates, without their weights."""
        state, scores = {}, inputs.scores()
        for name, penalties in FewLabels.PENALTIES.items():
            state[name] = _fit_offsets(scores, inputs.covariates(name), labels, *penalties)
        rows = inputs.covariates("forest"), labels, scores.new_ones(len(labels))
        forest = Forest.fit(*rows, scores.shape[1], seed, FewLabels.TREES, FewLabels.SPLIT_AMONG)
        return cls(state | prefixed("forest.", forest.state))

    def candidates(self, inputs: Inputs) -> Tensor:
        """(candidates, rows, classes) probabilities."""
        scores, forest = inputs.scores(), Forest(under("forest.", self.state))
        logits = [_logits(self.state[n], scores, inputs.covariates(n)) for n in FewLabels.PENALTIES]
        logits.append(forest.logits(inputs.covariates("forest")))
        return torch.stack([inputs.probabilities, *(each.softmax(1) for each in logits)])

    def __call__(self, inputs: Inputs) -> Tensor:
        return torch.tensordot(self.state["weights"], self.candidates(inputs), 1)


def _logits(offsets: Tensor, scores: Tensor, x: Tensor) -> Tensor:
    """The `offsets` are the scores' slopes, the classes' biases and the covariates' weights."""
    _, classes, count = scores.shape
    slopes, biases, weights = offsets.tensor_split([count, count + classes])
    return scores[:, :, 0] + scores @ slopes + biases + x @ weights.view(x.shape[1], classes)


def _fit_offsets(
    scores: Tensor, x: Tensor, labels: Tensor, on_slopes: float, on_weights: float
) -> Tensor:
    """Logistic regression under a normal prior, whose centre is the predictor as it stands."""
    _, classes, count = scores.shape
    sizes, truth = torch.tensor([count, classes, x.shape[1] * classes]), F.one_hot(labels, classes)
    penalties = torch.tensor([on_slopes, FewLabels.ON_BIASES, on_weights]).repeat_interleave(sizes)
    penalties = penalties.to(scores)

    def loss(offsets: Tensor) -> tuple[Tensor, Tensor]:
        logs = _logits(offsets, scores, x).log_softmax(1)
        errors = logs.exp() - truth
        parts = errors.flatten() @ scores.flatten(0, 1), errors.sum(0), (x.T @ errors).flatten()
        value = penalties @ offsets.square() / 2 - (truth * logs).sum()
        return value, torch.cat(parts) + penalties * offsets

    return minimised(loss, torch.zeros_like(penalties))
