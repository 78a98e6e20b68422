"""Temperature scaling (Guo et al. 2017), and the expected calibration error."""

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.constants import ExtraError

_LOG_TEMPERATURES = (-3.0, 3.0)
_BISECTIONS = 16
_BINS = 10


def fit_temperature(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each member's likeliest temperature: (members, rows, classes) and (rows,) → (members,).

    The labels may also be (rows, classes) probabilities.
    The loss is convex in 1 / temperature, so its derivative's sign leads to the minimum.
    """
    logits = logits.double()
    soft = labels.is_floating_point()
    right = (logits * labels).sum(2) if soft else logits[:, torch.arange(len(labels)), labels]
    low, high = (logits.new_full((len(logits),), end) for end in _LOG_TEMPERATURES)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        expected = ((logits / middle.exp()[:, None, None]).softmax(2) * logits).sum(2)
        slopes = expected - right
        overconfident = (slopes if weights is None else slopes * weights).mean(1) > 0
        low, high = middle.where(overconfident, low), high.where(overconfident, middle)
    return middle.exp().float()


def cautious_temperature(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """`fit_temperature` with one row's worth of doubt (Platt 1999), which keeps it from 0."""
    classes, doubt = logits.shape[2], 1 / len(labels)
    return fit_temperature(
        logits, F.one_hot(labels, classes) * (1 - doubt) + doubt / classes, weights
    )


def skill(probabilities: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """By how many nats each member's log loss is below that of guessing the class priors."""
    shares = (weights / weights.sum()).double()
    right = probabilities[:, torch.arange(len(labels)), labels].double().clamp(min=1e-12)
    priors = labels.cpu().bincount(shares.cpu())
    return right.log() @ shares + float(torch.special.entr(priors).sum())


def tempered(probabilities: Tensor, temperature: float) -> Tensor:
    return (probabilities.log() / temperature).softmax(-1)


def temperature_for_drop(probabilities: Tensor, by: float) -> float:
    """The temperature, from 1 to 4, that lowers the mean confidence `by` this much."""
    wanted, low, high = probabilities.amax(-1).mean() - by, 1.0, ExtraError.MOST_TEMPERATURE
    for _ in range(_BISECTIONS if by > 0 else 0):
        middle = (low + high) / 2
        overconfident = tempered(probabilities, middle).amax(-1).mean() > wanted
        low, high = (middle, high) if overconfident else (low, middle)
    return low


def bins_of(confidence: Tensor, count: int = _BINS) -> Tensor:
    """The bin of each confidence, among `count` equal ones that include their upper edges."""
    return ((confidence * count).ceil().long() - 1).clamp(0, count - 1)


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """The mean gap between confidence and accuracy, over ten equal bins of confidence."""
    confidence, predicted = probabilities.double().max(1)
    gaps = bins_of(confidence).bincount(
        confidence - (predicted == labels).double(), minlength=_BINS
    )
    return float(gaps.abs().sum() / len(labels))
