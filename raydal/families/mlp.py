"""ADDA with encoders of one hidden layer."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Generator

from raydal.adaptation.adda import VectorSettings
from raydal.families.two_encoders import QUICK, AddaFamily
from raydal.nn.encoders import Encoder, MLPEncoder


class MLPSettings(VectorSettings):
    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return MLPEncoder(shape[0], self.latent, generators)


class MLP(AddaFamily):
    name = "mlp"
    presets: ClassVar = {
        "quick": MLPSettings(**QUICK, encoder_lr=3e-4, gradient_penalty=1),
        "paper": MLPSettings(steps=20_000, encoder_lr=1e-4, classifier_lr=1e-4),
    }
