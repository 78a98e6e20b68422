"""Tensors by name: the form of every result and checkpoint."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Tensors = dict[str, Tensor]

NETWORK = "network."
"""What the names of a network's own tensors start with, among a unit's."""


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Those whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


def from_text(text: str) -> Tensor:
    return torch.tensor(list(text.encode(errors="replace")), dtype=torch.uint8)


def as_text(tensor: Tensor) -> str:
    return bytes(tensor.tolist()).decode()
