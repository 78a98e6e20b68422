"""The part of a pretrained model that is trained further, as the encoder of a `Network`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from raydal.nn.blocks import split
from raydal.nn.checkpoints import current_progress
from raydal.nn.pretrained import architecture
from raydal.nn.products import has_bfloat16

_MOMENTUM = 0.1
"""Of batch norm. Some models have 0.01, whose statistics would lag behind so brief a training."""


class FineTuned(nn.Module):
    """A model's blocks after the `frozen` ones, under a new layer of `width` features.

    It reads rows of the `shape` that the frozen blocks give for images of this `side`. Without the
    `start`ing weights of those later blocks, it waits for a stored network's.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        width: int,
        name: str,
        frozen: int,
        side: int,
        start: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        back = split(architecture(name), frozen, side).back
        if start is not None:
            back.load_state_dict(start)
        for layer in back.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = _MOMENTUM
        self.backbone = nn.Sequential(back, nn.Flatten())
        with torch.no_grad():
            features = self.backbone(torch.zeros(1, *shape)).shape[1]
        self.bottleneck = nn.Sequential(
            nn.Linear(features, width), nn.BatchNorm1d(width), nn.ReLU()
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.training and _trains_in_bfloat16(x.device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=reduced):
            z = self.backbone(x.contiguous(memory_format=torch.channels_last))
        features: Tensor = self.bottleneck(z.float())
        return features


def _trains_in_bfloat16(device: torch.device) -> bool:
    """Under the precision `auto`, a CPU that has bfloat16 takes half the time with it."""
    precision = current_progress().precision
    return precision == "bfloat16" or (
        precision == "auto" and device.type == "cpu" and has_bfloat16()
    )
