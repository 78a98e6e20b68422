"""ADDA with linear encoders that a penalty keeps orthogonal."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Generator

from raydal.adaptation.adda import VectorSettings
from raydal.adaptation.problem import Problem
from raydal.families.two_encoders import QUICK, AddaFamily
from raydal.nn.encoders import Encoder, OrthogonalEncoder


class OrthogonalSettings(VectorSettings):
    def encoder(self, shape: Sequence[int], generators: Sequence[Generator]) -> Encoder:
        return OrthogonalEncoder(shape[0], min(self.latent, shape[0]), generators)


class Orthogonal(AddaFamily):
    name = "orthogonal"
    presets: ClassVar = {
        "quick": OrthogonalSettings(**QUICK, encoder_lr=1e-3),
        "paper": OrthogonalSettings(steps=40_000, encoder_lr=1e-3, classifier_lr=1e-3),
    }

    def automatic(self, problem: Problem) -> bool:
        return True
