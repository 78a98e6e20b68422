"""The settings of the small networks that several jobs train. Reading them needs no PyTorch."""

from pydantic import PositiveFloat, PositiveInt

from raydal.settings import Settings


class DivergenceSettings(Settings):
    """The probe that measures a divergence. The defaults are the paper's."""

    steps: PositiveInt = 5000
    """Training steps of the probe."""
    width: PositiveInt = 512
    """Width of its two hidden layers."""
    batch: PositiveInt = 128
    """Rows of each sample in a step."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate."""
    rows: PositiveInt | None = None
    """The most rows of each sample to use."""
    patience: PositiveInt | None = None
    """The probe stops after this many steps without a better validation loss."""


QUICK_PROBE = DivergenceSettings(steps=300, width=64, batch=64, lr=1e-3, rows=2000, patience=100)


class ClassifierSettings(Settings):
    """A classifier trained on the source alone."""

    steps: PositiveInt = 3000
    """Training steps."""
    batch: PositiveInt = 64
    """Rows in a step."""
    lr: PositiveFloat = 3e-3
    """Adam's first learning rate, which falls linearly to 0."""


class WompSettings(Settings):
    """The WOMP-trained network. The defaults are the paper's."""

    steps: PositiveInt = 10_000
    """Training steps."""
    batch: PositiveInt = 512
    """Rows in a step."""
    width: PositiveInt = 512
    """Width of the hidden layer."""
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""
    anneal: bool = False
    """Whether the learning rate falls linearly to 0."""
    calibrate: bool = False
    """Whether its confidence is lowered to suit the valid members that it was not trained on."""
