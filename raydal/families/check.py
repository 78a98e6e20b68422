"""The checks of a family that its author can run, on a small planted problem."""

import numpy as np
import torch
from torch import Tensor

from raydal.families.contract import ContractError, Family, FittedMember, TrainingData
from raydal.nn.training import stream

_ROWS, _COLUMNS, _CLASSES = 240, 4, 3
_ALIKE_WITHIN = 1e-4
_LEAST_ACCURACY = 0.6
"""Guessing gets a third, and any classifier that learns at all gets nearly every row."""


def _rows(rng: np.random.Generator, images: bool) -> tuple[Tensor, Tensor]:
    labels = rng.permutation(np.arange(_ROWS) % _CLASSES)
    x = rng.exponential(size=(_ROWS, _COLUMNS)) + 6 * np.eye(_COLUMNS)[labels]
    x = np.kron(x.reshape(-1, 1, 2, 2), np.ones((4, 4))) / x.max() if images else x
    return torch.tensor(x), torch.tensor(labels)


def violation(family: Family) -> str | None:
    """The first way in which the family breaks the contract. Its own errors are raised."""
    try:
        return _wrong_behaviour(family)
    except ContractError as error:
        return str(error)


def _wrong_behaviour(family: Family) -> str | None:
    rng, images = np.random.default_rng(0), "tables" not in family.data
    (x, y), (held_out, labels), (target, _) = (_rows(rng, images) for _ in range(3))
    weights = torch.ones(_ROWS)
    data = TrainingData(x, y, weights, target, torch.arange(_CLASSES), (x, weights), weights)
    member = FittedMember(family, data, [stream(0)])
    if (member.logits(held_out, "source").argmax(2) == labels).double().mean() < _LEAST_ACCURACY:
        return "it fails on separate classes: column k of predict_proba must be class k"
    whole = member.logits(target, "target").exp()
    alone = torch.cat([member.logits(row[None], "target").exp() for row in target[:5]], dim=1)
    if not alone.allclose(whole[:, :5], atol=_ALIKE_WITHIN):
        return "a row's probabilities depend on the other rows: learn from the target in fit"
    again = FittedMember(family, data, [stream(0)]).logits(target, "target").exp()
    if not again.allclose(whole, atol=_ALIKE_WITHIN):
        return "two fits with one seed differ: draw all random numbers from the seed"
    return None
