"""The settings of `invariant`, and its presets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from raydal.data.limits import FEWEST_ROWS
from raydal.invariance.batches import AugmentSettings
from raydal.invariance.training import Objective, VATSettings
from raydal.nn.critics import CriticSettings
from raydal.settings import Settings, SplittingSettings

FEWEST_HELD_OUT = 4
"""A distance compares two halves of the held-out rows, and each half needs two rows."""
_VAT_RADIUS, _VAT_XI = 0.56, 2.2
"""The authors' 2.5 and 10, converted from ImageNet's standard deviations to pixels of 0 to 1."""


def _numbers(given: object) -> object:
    return given.split(",") if isinstance(given, str) else given


class FineTuneSettings(Settings):
    epochs: NonNegativeInt = 0
    """The number of further epochs without a critic. 0 turns fine-tuning off."""
    weights: Annotated[tuple[NonNegativeFloat, ...] | None, BeforeValidator(_numbers)] = None
    """The weights of the domains' losses, such as `0.25,0.75`. Unset, half of the weight is shared
    evenly, and half by the error that the model expects in each domain."""


class InvariantSettings(SplittingSettings, Objective):
    seeds: PositiveInt = 1
    """The number of models to train for each critic."""
    labels: PositiveInt | None = None
    """Hide all but this many of each domain's training labels."""
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """The share of each domain's rows that only measure the result."""
    held_out_rows: Annotated[int, Field(ge=FEWEST_HELD_OUT)] = 2000
    """The limit on a domain's held-out rows. It applies separately to labelled and unlabelled
    rows."""
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The share of the training labels that is set aside, so that a sweep can score the model."""
    transport_rows: Annotated[int, Field(ge=FEWEST_HELD_OUT)] = 1000
    """The limit on the held-out rows of a domain that enter a Wasserstein distance."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] = 100_000
    """The limit on each domain's training rows. Labelled rows are kept first."""
    image_size: Annotated[int, Field(ge=8)] | None = None
    """The side of the square that images are resized to. Unset, the largest domain's, up to 64."""
    encoder: str | None = None
    """`mlp`, `cnn`, `conv-large`, `resnet18` or `module:function`. Unset, `mlp` for tables and
    `cnn` for images."""
    features: str = "pixels"
    """`pixels`, or the name of a pretrained model. Its frozen embeddings of the images or texts are
    then used as a table."""
    pretrained: bool = False
    """Whether `resnet18` starts from timm's `resnet18.a1_in1k`, and normalises pixels as that does.
    It needs the extra `features`."""
    width: PositiveInt = 256
    """The number of features, for the built-in encoders."""
    hidden: PositiveInt = 128
    """Width of the classifier's hidden layer."""
    epochs: PositiveInt | None = None
    """Passes over the largest domain."""
    steps: PositiveInt | None = None
    """Training steps, in place of `epochs`. With neither, 40 epochs, but 1,000 to 3,000 steps for
    tables and 1,000 to 8,000 for images. The upper limit falls with more domains or losses."""
    augment: AugmentSettings = AugmentSettings()
    fine_tune: FineTuneSettings = FineTuneSettings()
    umap: bool = True
    """Whether to embed the features by UMAP, before and after training."""

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Apply the `changes`. Choosing another encoder turns a preset's pretrained weights off."""
        other = changes.get("encoder", "resnet18") != "resnet18"
        return super().changed({"pretrained": False, **changes} if other else changes)


def quick(names: Sequence[str], images: bool) -> InvariantSettings:
    """The default preset: a small encoder, small batches, and a critic that learns fast."""
    return InvariantSettings(
        critic=CriticSettings(
            weight=0.6 if images else None,
            width=128,
            lr=1e-2,
            momentum=0,
            balance=True,
            labelled=True,
        ),
        # Without batch norm, a table's features would outrun the critic.
        lr=3e-3 if images else 2e-4,
        anneal=True,
        ramp=0.3,
        batch=32,
        labelled_batch=16,
        width=64,
        augment=AugmentSettings(operations=2 if _are_pacs(names) else 0),
    )


def table_1(names: Sequence[str], images: bool) -> InvariantSettings:
    """The paper's Table 1: MNIST and SVHN with a pretrained ResNet-18."""
    return InvariantSettings(labels=3000, encoder="resnet18", pretrained=True, epochs=30)


def table_2(names: Sequence[str], images: bool) -> InvariantSettings:
    """The paper's Table 2: Conv-Large with entropy minimisation, VAT and fine-tuning."""
    sets = [name.partition(":")[0] for name in names]
    weights = {"mnist": 0.25, "svhn": 0.75}
    return InvariantSettings(
        labels=3000,
        encoder="conv-large",
        epochs=30,
        entropy=1,
        vat=VATSettings(weight=1, radius=_VAT_RADIUS, xi=_VAT_XI),
        fine_tune=FineTuneSettings(
            epochs=1,
            weights=tuple(map(weights.__getitem__, sets)) if sorted(sets) == [*weights] else None,
        ),
    )


def table_3(names: Sequence[str], images: bool) -> InvariantSettings:
    """The paper's Table 3: PACS with a pretrained ResNet-18, VAT and RandAugment."""
    changes = {"labels": 500, "image_size": 224, "vat.weight": 1, "vat.xi": _VAT_XI}
    augment = {"augment.operations": 2, "augment.shift": 0, "augment.jitter": 0}
    return table_1(names, images).changed(changes | augment | {"augment.tint": False})


def paper(names: Sequence[str], images: bool) -> InvariantSettings:
    """Table 3 for PACS, and Table 1 otherwise. Only the paper's own data have labels hidden."""
    if _are_pacs(names):
        return table_3(names, images)
    settings = table_1(names, images)
    if {name.partition(":")[0] for name in names} != {"mnist", "svhn"}:
        settings = settings.changed({"labels": None})
    return settings if images else settings.changed({"encoder": None})


def _are_pacs(names: Sequence[str]) -> bool:
    return all(name.startswith("pacs:") for name in names)


PRESETS = {
    "quick": quick,
    "paper": paper,
    "table-1": table_1,
    "table-2": table_2,
    "table-3": table_3,
}


def resolved(
    preset: Callable[[Sequence[str], bool], InvariantSettings],
    names: Sequence[str],
    images: bool,
    changes: Mapping[str, object],
) -> InvariantSettings:
    """The preset for these domains, with the `changes`. Embedded images count as tables."""
    embedded = changes.get("features", "pixels") != "pixels"
    settings = preset(names, images and not embedded)
    return settings.changed({"encoder": None, **changes} if embedded else changes)
