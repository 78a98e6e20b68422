"""ADDA with convolutional encoders, on pixels."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import PositiveInt
from torch import Generator

from raydal.adaptation import views
from raydal.adaptation.adda import AddaSettings
from raydal.adaptation.problem import Problem
from raydal.families.two_encoders import AddaFamily
from raydal.nn.encoders import CNNEncoder, Encoder


class CNNSettings(AddaSettings):
    layers: PositiveInt = 2
    """Convolutional layers."""
    reframe: bool = False
    """Whether the target's images are first zoomed and shifted to be framed like the source's."""

    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return CNNEncoder(shape, self.layers, generators)


class CNN(AddaFamily):
    name = "cnn"
    data = ("images",)
    presets: ClassVar = {
        "quick": CNNSettings(
            steps=3000,
            batch=32,
            encoder_lr=1e-4,
            classifier_lr=1e-3,
            discriminator_width=64,
            gradient_penalty=1,
            classifier_decay=1e-2,
            discriminator_decay=1e-3,
            reframe=True,
        ),
        "paper": CNNSettings(
            steps=10_000,
            encoder_lr=1e-5,
            classifier_lr=1e-4,
            discriminator_lr=1e-4,
            gradient_penalty=1,
        ),
    }

    def automatic(self, problem: Problem) -> bool:
        return True

    def view(self, problem: Problem, settings: AddaSettings) -> views.View:
        return views.pixels(problem, reframe=self.settings(problem, CNNSettings).reframe)
