"""Pretrained image models of timm, an optional dependency, and of torchvision.

A name such as `resnet18.a1_in1k` is timm's. torchvision's are written `torchvision/resnet18`, or
with their weights `torchvision/resnet50.IMAGENET1K_V1`.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from raydal.errors import InputError
from raydal.nn.blocks import split
from raydal.packages import require

_TORCHVISION = "torchvision/"
_IMAGES_A_BATCH = 16


def _timm() -> ModuleType:
    require("this job", "timm")
    import timm

    return timm


def _unknown(name: str, known: Sequence[str]) -> InputError:
    close = difflib.get_close_matches(name, known, n=1)
    nearest = f'; the nearest is "{close[0]}"' if close else ""
    return InputError(f'there is no pretrained timm or torchvision model "{name}"{nearest}')


def _torchvision_weights(name: str) -> Any:
    """torchvision's description of the weights of this name."""
    from torchvision import models  # slow to import

    known = {
        f"{_TORCHVISION}{model}{'' if tag == 'DEFAULT' else f'.{tag}'}": weights
        for model in models.list_models(models)
        for tag, weights in models.get_model_weights(model).__members__.items()
    }
    if name not in known:
        raise _unknown(name, [*known])
    return known[name]


def _torchvision_model(name: str, pretrained: bool) -> nn.Module:
    from torchvision import models

    model_name, weights = name.removeprefix(_TORCHVISION).partition(".")[0], None
    if pretrained:
        weights = _torchvision_weights(name)
    model: Any = models.get_model(model_name, weights=weights, progress=False)
    if hasattr(model, "transform_input"):
        # The Inception networks are built otherwise when they are given weights.
        model.transform_input, model.aux_logits = True, False
        model.aux1 = model.aux2 = model.AuxLogits = None
    if linear := [path for path, each in model.named_modules() if isinstance(each, nn.Linear)]:
        model.set_submodule(linear[-1], nn.Identity())
    return model


def architecture(name: str, *, pretrained: bool = False) -> nn.Module:
    """The model without its classifier, in evaluation mode."""
    with torch.random.fork_rng([]):
        if name.startswith(_TORCHVISION):
            return _torchvision_model(name, pretrained).eval()
        model: nn.Module = _timm().create_model(name, pretrained=pretrained, num_classes=0)
    return model.eval()


def pretrained_weights(name: str) -> dict[str, Tensor]:
    """The weights without their classifier. Their library downloads them once, and keeps them."""
    if name.startswith(_TORCHVISION):
        _torchvision_weights(name)
    else:
        known = _timm().list_pretrained()
        if name not in known and not any(other.startswith(f"{name}.") for other in known):
            raise _unknown(name, known)
    try:
        return dict(architecture(name, pretrained=True).state_dict())
    except Exception as error:
        # The hub's client raises many kinds, which change with its version.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot fetch the weights of {name}: {cause}") from None


def preparation(
    name: str, model: nn.Module, side: int | None
) -> tuple[Callable[[Image.Image], Tensor], int]:
    """The resizing, cropping and normalisation that a model was trained with, and their side.

    Given a `side`, the images come out at that size and not at the model's own.
    """
    if name.startswith(_TORCHVISION):
        transforms = _torchvision_weights(name).transforms
        (crop,), (resize,) = transforms().crop_size, transforms().resize_size
        side = side or crop
        return transforms(crop_size=side, resize_size=round(side * resize / crop)), side
    data = _timm().data
    config = data.resolve_model_data_config(model)
    if side:
        config["input_size"] = (3, side, side)
    return data.create_transform(**config), max(config["input_size"][1:])


class Embedding:
    """A pretrained model as a function of images, or only its `frozen` first blocks."""

    def __init__(
        self,
        name: str,
        weights: Mapping[str, Tensor],
        side: int | None = None,
        frozen: int | None = None,
    ) -> None:
        self._device = next(iter(weights.values())).device
        model = architecture(name)
        model.load_state_dict(weights)
        self._prepare, self.side = preparation(name, model, side)
        self._model = model if frozen is None else split(model, frozen, self.side).front
        self._model.to(self._device)
        self._whole = frozen is None

    @torch.no_grad()
    def __call__(self, images: Iterable[Image.Image]) -> Tensor:
        """(images, features), or from frozen blocks (images, channels, height, width)."""
        x = torch.stack([self._prepare(image) for image in images]).to(self._device)
        x = x.contiguous(memory_format=torch.channels_last)
        outputs = torch.cat([self._model(batch) for batch in x.split(_IMAGES_A_BATCH)])
        return outputs.flatten(1) if self._whole else outputs.contiguous()
