"""An encoder for the ablation of Table 1."""

import torch
from torch import Tensor, nn

from raydal.invariance.settings import quick
from raydal.nn.backbones import cnn


class DomainsApart(nn.Module):
    """`cnn`, with batch norm that sees one domain at a time in training, as the authors' does."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        settings = quick([], images=True)
        self.cnn = cnn(shape, settings.width)
        self.draws = [settings.labelled_batch] * 2 + [settings.batch] * 2

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.cnn(x)
        draws = self.draws if len(x) == sum(self.draws) else self.draws[:2]
        return torch.cat([self.cnn(rows) for rows in x.split(draws)])
