"""Tensors by name: the form of every result and checkpoint."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def as_arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    """Contiguous arrays, as a run saves them."""
    return {name: np.asarray(x.numpy(force=True), order="C") for name, x in tensors.items()}


def as_tensors(arrays: Mapping[str, np.ndarray]) -> Tensors:
    """Copies, since an array may be read-only or shared."""
    return {name: torch.from_numpy(np.array(x)) for name, x in arrays.items()}


def from_text(text: str) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray(text.encode(errors="replace")), np.uint8))


def as_text(tensor: Tensor) -> str:
    return tensor.numpy(force=True).tobytes().decode()
