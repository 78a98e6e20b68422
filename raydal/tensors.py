"""Tensors by name: the form of every result and checkpoint."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
Tensors = dict[str, Tensor]


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """The entries whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in named.items()}


def as_arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    """Contiguous copies, as a run saves them."""
    return {name: np.array(x.numpy(), order="C") for name, x in tensors.items()}


def from_text(text: str) -> Tensor:
    return torch.tensor(list(text.encode(errors="replace")), dtype=torch.uint8)


def as_text(tensor: Tensor) -> str:
    return bytes(tensor.tolist()).decode()
