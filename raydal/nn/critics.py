"""The domain critics of Andéol et al. (2021), equation 9.

A critic is a 1-Lipschitz network that scores one domain's rows above the rest. By
Kantorovich–Rubinstein duality, the difference of its mean scores estimates their Wasserstein
distance. A `marginal` critic sees features, a `joint` critic also sees labels, and a `class` critic
has a score for each class.
"""

from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from raydal.settings import Settings

Kind = Literal["class", "joint", "marginal", "none"]


class CriticSettings(Settings):
    # A setting's "none" arrives as None.
    kind: Annotated[Kind, BeforeValidator(lambda kind: kind or "none")] = "class"
    """The kind of critic with which the run's predictor is trained."""
    weight: NonNegativeFloat | None = 0.1
    """The weight of the critic's value in the encoder's loss. Unset, cross-validation chooses
    it."""
    width: PositiveInt = 256
    """The width of the critic's two hidden layers."""
    lr: PositiveFloat = 1e-4
    """Adam's learning rate for the critic."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Adam's β₁ for the critic. A critic that lags lets the domains swing past each other."""
    balance: bool = False
    """Whether the `class` critic weights each class by the smaller of its priors on the two
    sides."""
    labelled: bool = False
    """Whether the critic also sees the rows that are drawn for the classification loss."""


class Critic(nn.Module):
    """One domain's critic: three linear layers with spectral normalisation."""

    def __init__(self, features: int, classes: int, settings: CriticSettings) -> None:
        super().__init__()
        self.settings = settings
        inputs = features if settings.kind == "marginal" else features + classes
        outputs = classes if settings.kind == "class" else 1
        self.layers = nn.Sequential(
            spectral_norm(nn.Linear(inputs, settings.width)),
            nn.ReLU(),
            spectral_norm(nn.Linear(settings.width, settings.width)),
            nn.ReLU(),
            spectral_norm(nn.Linear(settings.width, outputs)),
        )

    def forward(self, z: Tensor, y: Tensor, own: Tensor) -> Tensor:
        """The mean score of the rows marked `own`, less that of the rest.

        `z` is (rows, features), and `y` (rows, classes): one-hot, or the classifier's softmax.
        The class-dependent critic has a score for each class, which counts by y (Lemma 3).
        """
        # With a gradient through its soft labels, the classifier would take sides in the game.
        y, kind = y.detach(), self.settings.kind
        scores = self.layers(z if kind == "marginal" else torch.cat([z, y], dim=1))
        sides = torch.stack([own, ~own]).to(z.dtype)
        sides = sides / sides.sum(1, keepdim=True)
        if kind != "class":
            means = sides @ scores
        else:
            means = sides @ (scores * y)
            if self.settings.balance:
                # With unequal priors, a constant added to a score would win without limit.
                priors = sides @ y
                means = means * priors.amin(0) / priors.clamp_min(torch.finfo(z.dtype).tiny)
        return (means[0] - means[1]).sum()


def with_critics(domains: int) -> range:
    """The numbers of the domains that get a critic. With two domains, one critic serves both."""
    return range(1 if domains == 2 else domains)


class Critics(nn.Module):
    """The critics of all domains, each against the rest. There are none for the kind `none`."""

    def __init__(self, domains: int, features: int, classes: int, settings: CriticSettings) -> None:
        super().__init__()
        wanted = () if settings.kind == "none" else with_critics(domains)
        self.critics = nn.ModuleList(Critic(features, classes, settings) for _ in wanted)

    def forward(self, z: Tensor, y: Tensor, domains: Tensor) -> Tensor:
        """The sum of the critics' values. `domains` holds the number of each row's domain."""
        values = (critic(z, y, domains == number) for number, critic in enumerate(self.critics))
        return sum(values, z.new_zeros(()))
