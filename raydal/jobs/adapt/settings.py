"""The settings of `adapt`, and its presets."""

from typing import Annotated

from pydantic import Field, PositiveInt

from raydal.adaptation.adda import CNNSettings, MLPSettings, OrthogonalSettings
from raydal.adaptation.classifier import ClassifierSettings
from raydal.adaptation.maps import MapSettings
from raydal.adaptation.network import NetworkSettings
from raydal.adaptation.womp import WompSettings
from raydal.data.limits import FEWEST_ROWS
from raydal.data.pixels import LARGEST_SIDE
from raydal.jobs.job import JobSettings
from raydal.nn.divergence import DivergenceSettings

QUICK_PROBE = DivergenceSettings(steps=300, width=64, batch=64, lr=1e-3, rows=2000, patience=100)


class AdaptSettings(JobSettings):
    seeds: PositiveInt | None = None
    """Members a family. Unset: 5 for the matched families, 16 for ADDA, 8 resamples for `map`."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] | None = None
    """The most rows of each domain to train on."""
    features: str = "pixels"
    """What models read of images: `pixels`, or the embedding of this pretrained timm model."""
    image_size: Annotated[int, Field(ge=8)] = LARGEST_SIDE
    """The longer side to which larger image files are reduced, for `pixels`."""
    encoder: str | None = None
    """The encoder of the family `own`, as `module:function`."""
    network: NetworkSettings = NetworkSettings()
    rounds: PositiveInt | None = None
    """Of self-training. Unset, 3 for tables and 2 for images."""
    map: MapSettings = MapSettings(mixtures=1)
    orthogonal: OrthogonalSettings
    mlp: MLPSettings
    cnn: CNNSettings
    classifier: ClassifierSettings = ClassifierSettings()
    divergence: DivergenceSettings = DivergenceSettings()
    womp: WompSettings = WompSettings()


def quick(source: str, target: str) -> AdaptSettings:
    """Smaller batches and discriminators, and fewer, bolder steps."""
    vectors = {
        "steps": 3000,
        "batch": 128,
        "encoder_lr": 1e-3,
        "classifier_lr": 1e-3,
        "discriminator_lr": 2e-3,
        "discriminator_width": 128,
        "gradient_penalty": 10,
        "classifier_decay": 1e-3,
        "discriminator_decay": 1e-4,
    }
    return AdaptSettings(
        orthogonal=OrthogonalSettings.model_validate(vectors),
        mlp=MLPSettings.model_validate(vectors | {"encoder_lr": 3e-4, "gradient_penalty": 1}),
        cnn=CNNSettings(
            steps=3000,
            batch=32,
            encoder_lr=1e-4,
            classifier_lr=1e-3,
            discriminator_lr=1e-3,
            discriminator_width=64,
            gradient_penalty=1,
            classifier_decay=1e-2,
            discriminator_decay=1e-3,
            reframe=True,
        ),
        divergence=QUICK_PROBE,
        womp=WompSettings(steps=2000, batch=256, lr=2e-3, anneal=True, calibrate=True),
    )


def paper(source: str, target: str) -> AdaptSettings:
    """B.2 to B.4, which treat MNIST and USPS apart from the other experiments."""
    settings = AdaptSettings(
        orthogonal=OrthogonalSettings(
            steps=40_000,
            encoder_lr=1e-3,
            classifier_lr=1e-3,
            discriminator_lr=1e-3,
            gradient_penalty=10,
        ),
        mlp=MLPSettings(
            steps=20_000,
            encoder_lr=1e-4,
            classifier_lr=1e-4,
            discriminator_lr=1e-3,
            gradient_penalty=10,
        ),
        cnn=CNNSettings(
            steps=10_000,
            encoder_lr=1e-5,
            classifier_lr=1e-4,
            discriminator_lr=1e-4,
            gradient_penalty=1,
        ),
    )
    if {name.partition(":")[0] for name in (source, target)} != {"mnist", "usps"}:
        return settings
    decays = {
        f"{family}.{player}_decay": 1e-3
        for family in ("orthogonal", "mlp", "cnn")
        for player in ("classifier", "discriminator")
    }
    unwhitened = {"orthogonal.whiten": False, "mlp.whiten": False}
    return settings.changed({"rows": 1800, **unwhitened, **decays, "cnn.classifier_decay": 1e-2})


PRESETS = {"quick": quick, "paper": paper}
