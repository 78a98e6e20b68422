"""The pretrained model that an `encoder` names: its weights and its frozen part."""

from typing import TYPE_CHECKING

from raydal.arrays import Arrays
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.families.settings import AdaptSettings
from raydal.runs.predictor import Embedder

if TYPE_CHECKING:
    from raydal.models.embedding import ImageFeatures


def _checked_name(settings: AdaptSettings, *domains: Rows) -> str:
    if not (settings.pretrained and all(each.images for each in domains)):
        raise InputError(
            f'the encoder must be module:function, not "{settings.encoder}": a pretrained model '
            "needs images in both domains"
        )
    if settings.features != "pixels":
        raise InputError(
            "--features keeps a model frozen, and --encoder fine-tunes one: give only one"
        )
    return settings.pretrained


def fetched_weights(settings: AdaptSettings, *domains: Rows) -> Arrays | None:
    """The weights of any model to fine-tune, for jobs that will start on a worker."""
    if not settings.pretrained:
        return None
    from raydal.nn.devices import as_arrays
    from raydal.nn.pretrained import pretrained_weights

    return as_arrays(pretrained_weights(_checked_name(settings, *domains)))


def frozen_blocks(
    settings: AdaptSettings, weights: Arrays | None, *domains: Rows
) -> "ImageFeatures":
    """The frozen part of the model. Its `weights` are fetched unless they are given."""
    from raydal.models.embedding import ImageFeatures
    from raydal.nn.devices import as_tensors

    name, backbone = _checked_name(settings, *domains), settings.backbone
    return ImageFeatures(name, backbone.frozen, backbone.side, as_tensors(weights or {}))


def described(model: Embedder) -> str:
    """What a run's protocol says of a pretrained model."""
    if model.frozen is None:
        return f"features of {model.name}"
    frozen = f"all but {-model.frozen}" if model.frozen < 0 else model.frozen or "none"
    return f"{model.name} at {model.side} pixels, with {frozen} of its blocks frozen"
