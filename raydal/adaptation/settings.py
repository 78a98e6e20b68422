"""The settings of `adapt` that do not belong to one family."""

from typing import Annotated

from pydantic import Field, PositiveInt

from raydal.adaptation.classifier import ClassifierSettings
from raydal.adaptation.network import NetworkSettings
from raydal.data.limits import FEWEST_ROWS
from raydal.data.pixels import LARGEST_SIDE
from raydal.ensemble.womp import WompSettings
from raydal.nn.divergence import QUICK_PROBE, DivergenceSettings
from raydal.runs.summaries import Metric
from raydal.settings import JobSettings


class AdaptSettings(JobSettings):
    """The defaults are those of the preset `quick`."""

    seeds: PositiveInt | None = None
    """Members per family. Unset, 1 for the classical ones, 5 for the other matched ones (3 from
    20,000 images on), 16 for ADDA, and 8 resamples for `map`."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] | None = None
    """The most rows of each domain to train on."""
    adda: bool = False
    """Whether the automatic families are the paper's ADDA ones, in place of those that suit."""
    features: str = "pixels"
    """`pixels`, or the pretrained timm or sentence model whose embeddings replace images or
    texts."""
    image_size: Annotated[int, Field(ge=8)] = LARGEST_SIDE
    """The longer side to which larger image files are reduced, for `pixels`."""
    encoder: str | None = None
    """The encoder of the family `own`, as `module:function`."""
    metric: Metric = "accuracy"
    """What the labels are chosen for."""
    network: NetworkSettings = NetworkSettings()
    rounds: PositiveInt | None = None
    """Rounds of self-training. Unset, 5 for logistic regression; for networks, 3 for tables and 2
    for images, where all networks but the last take up to 500 steps."""
    classifier: ClassifierSettings = ClassifierSettings()
    divergence: DivergenceSettings = QUICK_PROBE
    womp: WompSettings = WompSettings(steps=2000, batch=256, lr=2e-3, anneal=True, calibrate=True)
