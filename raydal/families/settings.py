"""The settings of `adapt` and of its built-in families, and the presets."""

from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from raydal.data.limits import FEWEST_ROWS
from raydal.data.pixels import LARGEST_SIDE
from raydal.metrics import MetricSettings
from raydal.nn.settings import QUICK_PROBE, ClassifierSettings, DivergenceSettings, WompSettings
from raydal.settings import Settings, SplittingSettings


class NetworkSettings(Settings):
    """The members of every family that has one network for both domains."""

    steps: PositiveInt | None = None
    """Training steps of a matched family's network. Unset, 15 passes over the source, but 400 to
    3,000 steps for tables and 500 to 1,000 for images; with a pretrained `encoder`, 4 passes, but
    120 to 1,000 steps."""
    batch: Annotated[int, Field(ge=2)] = 64
    """Rows in a step."""
    width: PositiveInt = 128
    """Size of the built-in encoders' latent space."""
    lr: PositiveFloat = 3e-3
    """Adam's highest learning rate, in one cycle."""
    decay: NonNegativeFloat | None = None
    """Adam's weight decay. Unset, 2e-4 for images, and for tables 0.02 c with c = √min(1, columns /
    rows)."""
    perturbation: NonNegativeFloat | None = None
    """The spread of the noise on columns, or the strength of the affine maps on images. Unset,
    min(√(columns / 400), 2 c, 1.5), or 1."""
    adversary: PositiveFloat = 0.3
    """Weight of the discriminator's loss in `shared` and `own`."""
    transfer: NonNegativeFloat = 1.0
    """Weight of the loss on the target's rows in `dann`, `cdan` and `mcc`."""


class BackboneSettings(Settings):
    """The pretrained model that `encoder` names."""

    frozen: int = -1
    """How many of its blocks stay frozen, with all that comes before them. A negative number counts
    from the end, so -1 trains only the last block. With 0, the whole model is trained."""
    side: Annotated[int, Field(ge=8, le=1024)] | None = None
    """The side in pixels of the images that it reads. Unset, the one that it was trained with."""
    lr_factor: NonNegativeFloat = 0.1
    """Its learning rate, as a multiple of `network.lr`."""


class MapSettings(Settings):
    """The moment mapper of `certify`, between the whitened domains."""

    steps: PositiveInt = 30
    """The most steps of an ascent."""
    mixtures: NonNegativeInt | None = 1
    """Gaussian mixtures that are fitted to each sample to refine a map; 0 leaves that out."""
    parts: PositiveInt = 100
    """The most components of a mixture."""
    dim: Annotated[int, Field(gt=0, le=128)] | None = None
    """Principal components to keep. Unset, the rule of `certify` chooses."""
    restarts: PositiveInt = 128
    """Restarts of each search."""


class AddaSettings(Settings):
    """ADDA with a separate encoder for each domain."""

    steps: NonNegativeInt
    """Training steps."""
    batch: PositiveInt = 512
    """Rows of each domain in a step."""
    encoder_lr: PositiveFloat
    """Adam's learning rate for both encoders."""
    classifier_lr: PositiveFloat
    """Adam's learning rate for the classifier."""
    discriminator_lr: PositiveFloat = 1e-3
    """Adam's learning rate for the discriminator."""
    discriminator_width: PositiveInt = 512
    """Width of the discriminator's two hidden layers."""
    gradient_penalty: NonNegativeFloat = 10.0
    """Weight of the discriminator's gradient penalty."""
    classifier_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the classifier."""
    discriminator_decay: NonNegativeFloat = 0.0
    """Adam's weight decay for the discriminator."""


class CNNSettings(AddaSettings):
    """ADDA with convolutional encoders, on pixels."""

    layers: PositiveInt = 2
    """Convolutional layers."""
    reframe: bool = False
    """Whether the target's images are first zoomed and shifted to be framed like the source's."""


class VectorSettings(AddaSettings):
    """ADDA on each domain's own principal components, randomly rotated."""

    dim: PositiveInt = 128
    """The most principal components to keep."""
    whiten: bool = True
    """Whether the components are scaled to unit variance."""
    latent: PositiveInt = 64
    """Size of the latent space."""


class OrthogonalSettings(VectorSettings):
    """Linear encoders that a penalty keeps orthogonal."""


class MLPSettings(VectorSettings):
    """Encoders with one hidden layer."""


_QUICK_VECTORS: dict[str, Any] = {
    "steps": 3000,
    "batch": 128,
    "classifier_lr": 1e-3,
    "discriminator_lr": 2e-3,
    "discriminator_width": 128,
    "classifier_decay": 1e-3,
    "discriminator_decay": 1e-4,
}


class AdaptSettings(MetricSettings, SplittingSettings):
    """The defaults are the preset `quick`: smaller than the paper's, with fewer, bolder steps."""

    seeds: PositiveInt | None = None
    """Members per family. Unset, 1 for the classical ones, 5 for the other matched ones (3 from
    20,000 images on, and 1 with a pretrained `encoder`), 16 for ADDA, and 8 resamples for `map`."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] | None = None
    """The most rows of the source, and of the target, to train on. Several labelled domains count
    as one source."""
    adda: bool = False
    """Whether the automatic families are the paper's ADDA ones, in place of those that suit."""
    features: str = "pixels"
    """`pixels`, or the pretrained timm or sentence model whose embeddings replace images or
    texts."""
    image_size: Annotated[int, Field(ge=8)] = LARGEST_SIDE
    """The longer side to which larger image files are reduced, for `pixels`."""
    encoder: str | None = None
    """A pretrained timm or torchvision model to fine-tune, or as `module:function` the encoder of
    the family `own`."""
    backbone: BackboneSettings = BackboneSettings()
    track_record: str | None = None
    """A file of fitted numbers to use in place of raydal's own. For `benchmark`, it may be a folder
    with such a file for each data set, as NAME.json."""
    network: NetworkSettings = NetworkSettings()
    rounds: PositiveInt | None = None
    """Rounds of self-training. Unset, 5 for logistic regression; for networks, 3 for tables and 2
    for images, where all networks but the last take up to 500 steps."""
    classifier: ClassifierSettings = ClassifierSettings()
    divergence: DivergenceSettings = QUICK_PROBE
    womp: WompSettings = WompSettings(steps=2000, batch=256, lr=2e-3, anneal=True, calibrate=True)
    map: MapSettings = MapSettings()
    cnn: CNNSettings = CNNSettings(
        steps=3000,
        batch=32,
        encoder_lr=1e-4,
        classifier_lr=1e-3,
        discriminator_width=64,
        gradient_penalty=1,
        classifier_decay=1e-2,
        discriminator_decay=1e-3,
        reframe=True,
    )
    orthogonal: OrthogonalSettings = OrthogonalSettings(**_QUICK_VECTORS, encoder_lr=1e-3)
    mlp: MLPSettings = MLPSettings(**_QUICK_VECTORS, encoder_lr=3e-4, gradient_penalty=1)

    @property
    def pretrained(self) -> str | None:
        """The name of the model to fine-tune, if the `encoder` is one."""
        return self.encoder if self.encoder and ":" not in self.encoder else None


def paper(source: str, target: str) -> AdaptSettings:
    """B.2 to B.4 of Gulrajani and Hashimoto (2022), which treat MNIST and USPS apart."""
    settings = AdaptSettings(
        adda=True,
        divergence=DivergenceSettings(),
        womp=WompSettings(),
        cnn=CNNSettings(
            steps=10_000,
            encoder_lr=1e-5,
            classifier_lr=1e-4,
            discriminator_lr=1e-4,
            gradient_penalty=1,
        ),
        orthogonal=OrthogonalSettings(steps=40_000, encoder_lr=1e-3, classifier_lr=1e-3),
        mlp=MLPSettings(steps=20_000, encoder_lr=1e-4, classifier_lr=1e-4),
    )
    if {name.partition(":")[0] for name in (source, target)} != {"mnist", "usps"}:
        return settings
    decays = {
        f"{family}.{network}_decay": 1e-3
        for family in ("orthogonal", "mlp", "cnn")
        for network in ("classifier", "discriminator")
    }
    unwhitened = {"orthogonal.whiten": False, "mlp.whiten": False}
    return settings.changed({"rows": 1800, **unwhitened, **decays, "cnn.classifier_decay": 1e-2})


def figure_2(source: str, target: str) -> AdaptSettings:
    """The paper's experiment from MNIST to USPS, trained to convergence at a size for a CPU.

    The data are prepared as in the paper. The CNNs learn faster than in B.2, whose rates stall at
    small batches.
    """
    vectors: dict[str, object] = {"steps": 10_000, "whiten": False}
    cnn: dict[str, object] = {
        "steps": 12_000,
        "encoder_lr": 3e-4,
        "classifier_lr": 1e-4,
        "discriminator_width": 128,
        "discriminator_decay": 0.0,
        "reframe": False,
    }
    families = {"orthogonal": vectors, "mlp": vectors, "cnn": cnn}
    return AdaptSettings(adda=True, rows=1800).changed(
        {f"{name}.{key}": value for name, own in families.items() for key, value in own.items()}
    )


PRESETS = {"quick": lambda source, target: AdaptSettings(), "paper": paper, "figure-2": figure_2}
"""Each takes the names of the source and the target."""
