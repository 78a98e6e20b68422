"""Scores of a model's target probabilities that need no target labels, to show beside WOMP."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.training import minimise
from raydal.stats import CONFIDENCE

_CRITIC_STEPS = 100
_CRITIC_LR = 0.1
_CRITIC_ROWS = 4000
_CRITIC_CLASSES = 100
"""The critic has the square of them in weights, which its rows could not fit."""
_LEAST_PROBABILITY = 1e-6


def entropy(probabilities: Tensor) -> float:
    """The mean entropy of the rows, in nats."""
    return float(torch.special.entr(probabilities.double()).sum(-1).mean())


def infomax(probabilities: Tensor) -> float:
    """The entropy of the mean, less the mean entropy."""
    return entropy(probabilities.double().mean(0)) - entropy(probabilities)


def nuclear_norm(probabilities: Tensor) -> float:
    """The nuclear norm of the (rows, classes) matrix, over the number of rows."""
    squares = torch.linalg.eigvalsh(probabilities.double().T @ probabilities.double())
    return float(squares.clamp(min=0).sqrt().sum()) / len(probabilities)


def agreement(probabilities: Tensor, others: Tensor) -> float:
    """The share of rows that both give the same label. With an ensemble's mean it is EnsV."""
    return float((probabilities.argmax(1) == others.argmax(1)).double().mean())


def atc(source: Tensor, labels: Tensor, target: Tensor) -> float:
    """Garg et al. (2022): the share of the target above the confidence that fits the source error.

    Rows at the threshold itself count by the part that does so on the source.
    """
    confidence, predicted = source.max(1)
    wrong = int((predicted != labels).sum())
    if not wrong:
        return float((target.amax(1) >= confidence.min()).double().mean())
    threshold = confidence.kthvalue(wrong).values
    part = (int((confidence <= threshold).sum()) - wrong) / int((confidence == threshold).sum())
    found = target.amax(1)
    return float(((found > threshold) + part * (found == threshold).double()).mean())


def discrepancy_bound(
    source: Tensor, labels: Tensor, target: Tensor, steps: int = _CRITIC_STEPS
) -> float:
    """Rosenfeld and Garg (2023): source error + disagreement discrepancy + a sampling term.

    A linear critic of the log-probabilities learns, on half of the rows, to agree with the model on
    the source and to disagree on the target. It bounds the error if the true labels do no better.
    It takes up to 100 of the `steps`, and gives NaN for over 100 classes.
    """
    if source.shape[1] > _CRITIC_CLASSES:
        return math.nan
    source, labels, target = (x[:_CRITIC_ROWS] for x in (source, labels, target))
    scores = [p.float().clamp(min=_LEAST_PROBABILITY).log() for p in (source, target)]
    (a_train, a_test), (b_train, b_test) = ((x[::2], x[1::2]) for x in scores)
    classes = source.shape[1]
    matrix = torch.eye(classes, device=source.device, requires_grad=True)
    bias = torch.zeros(classes, device=source.device, requires_grad=True)
    best = found = 0.0

    def gap(a: Tensor, b: Tensor) -> float:
        return agreement(a @ matrix + bias, a) - agreement(b @ matrix + bias, b)

    def loss(step: int) -> Tensor:
        agreeing = F.cross_entropy(a_train @ matrix + bias, a_train.argmax(1))
        logits = b_train @ matrix + bias
        own = logits.gather(1, b_train.argmax(1, keepdim=True))[:, 0]
        lead = own - (logits.sum(1) - own) / (classes - 1)
        return agreeing / math.log(classes) + F.softplus(lead).mean() / math.log(2)

    def keep_best() -> None:
        nonlocal best, found
        if (trained := gap(a_train, b_train)) > best:
            best, found = trained, max(0.0, gap(a_test, b_test))

    optimiser = Adam(ParameterGroup([matrix, bias], _CRITIC_LR))
    minimise(loss, optimiser, min(steps, _CRITIC_STEPS), after_step=keep_best)
    a, b = len(a_test), len(b_test)
    sampling = math.sqrt((a + 4 * b) * -math.log(1 - CONFIDENCE) / (2 * a * b))
    error = float((source[1::2].argmax(1) != labels[1::2]).double().mean())
    return min(1.0, error + found + sampling)
