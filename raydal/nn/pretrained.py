"""Pretrained image models from timm, which is an optional dependency."""

import difflib
from collections.abc import Iterable, Mapping
from types import ModuleType

import torch
from PIL import Image
from torch import Tensor

from raydal.errors import InputError

_IMAGES_A_BATCH = 16


def _timm() -> ModuleType:
    try:
        import timm
    except ImportError:
        raise InputError("pretrained models need timm: pip install timm") from None
    return timm


def pretrained_weights(name: str) -> dict[str, Tensor]:
    """The weights without their classifier. timm downloads them once, and keeps them."""
    timm = _timm()
    known = timm.list_pretrained()
    if name not in known and not any(other.startswith(f"{name}.") for other in known):
        close = difflib.get_close_matches(name, ["pixels", *known], n=1)
        nearest = f'; the nearest is "{close[0]}"' if close else ""
        raise InputError(f'the features must be pixels or a timm model, not "{name}"{nearest}')
    try:
        return dict(timm.create_model(name, pretrained=True, num_classes=0).state_dict())
    except Exception as error:
        # The hub's client raises many kinds, which change with its version.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot fetch the weights of {name}: {cause}") from None


class Embedding:
    """A model with the resizing, cropping and normalisation that it was trained with."""

    def __init__(self, name: str, weights: Mapping[str, Tensor]) -> None:
        timm = _timm()
        self._device = next(iter(weights.values())).device
        with torch.random.fork_rng([]):
            self._model = timm.create_model(name, num_classes=0)
        self._model.load_state_dict(weights)
        self._model.to(self._device).eval()
        config = timm.data.resolve_model_data_config(self._model)
        self._prepare = timm.data.create_transform(**config)
        self.side: int = max(config["input_size"][1:])

    @torch.no_grad()
    def __call__(self, images: Iterable[Image.Image]) -> Tensor:
        """(images, features)."""
        x = torch.stack([self._prepare(image) for image in images]).to(self._device)
        x = x.contiguous(memory_format=torch.channels_last)
        return torch.cat([self._model(batch) for batch in x.split(_IMAGES_A_BATCH)]).flatten(1)
