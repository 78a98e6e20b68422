"""The encoders of `invariant`. Each ends in a linear layer, whose outputs are the features."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from raydal.nn.networks import LARGEST_FINE_SIDE, block, mlp, stem

_SLOPE = 0.1
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_block = partial(block, slope=_SLOPE)


def _pool() -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=True)


def _averaged(layers: Sequence[nn.Module], channels: int, width: int) -> nn.Module:
    network = nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, width)
    )
    return network.to(memory_format=torch.channels_last)


def table_mlp(shape: Sequence[int], width: int) -> nn.Module:
    return nn.Sequential(mlp(shape, 2 * width), nn.Linear(2 * width, width))


def cnn(shape: Sequence[int], width: int) -> nn.Module:
    layers = stem(shape, 16, _SLOPE)
    layers += [*_block(16, 32), _pool(), *_block(32, 64), _pool(), *_block(64, 64)]
    return _averaged(layers, 64, width)


def conv_large(shape: Sequence[int], width: int) -> nn.Module:
    """Miyato et al. (2018), with whole channels dropped."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((shape[0], 128), (128, 256)):
        layers += [*_block(inputs, outputs), *_block(outputs, outputs), *_block(outputs, outputs)]
        layers += [_pool(), nn.Dropout2d(0.5)]
    layers += [*_block(256, 512), *_block(512, 256, 1), *_block(256, 128, 1)]
    return _averaged(layers, 128, width)


def resnet18(shape: Sequence[int], width: int, start: Mapping[str, Tensor] = {}) -> nn.Module:
    """He et al. (2016), from the weights `start`. Small images get a new 3 × 3 first layer."""
    import torchvision  # slow to import

    network: nn.Module = torchvision.models.resnet18(num_classes=width)
    network.load_state_dict({**network.state_dict(), **start})
    if max(shape[1:]) <= LARGEST_FINE_SIDE:
        network.conv1 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
    elif shape[0] != 3:
        network.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)
    return network.to(memory_format=torch.channels_last)


class _Normalisation(nn.Module):
    """From pixels of 0 to 1 to those that ImageNet's models read. Grey ones get three channels."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(_IMAGENET_MEAN)[:, None, None])
        self.deviation = nn.Buffer(torch.tensor(_IMAGENET_DEVIATION)[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


def imagenet_resnet18(
    shape: Sequence[int], width: int, start: Mapping[str, Tensor] = {}
) -> nn.Module:
    """`resnet18` on pixels that are normalised as they were in its pretraining."""
    return nn.Sequential(_Normalisation(), resnet18((3, *shape[1:]), width, start))


BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "mlp": table_mlp,
    "cnn": cnn,
    "conv-large": conv_large,
    "resnet18": resnet18,
}
"""From a row's shape and the number of features to an encoder."""
NORMALISED = "imagenet-resnet18"
STORED: dict[str, Callable[..., nn.Module]] = BACKBONES | {NORMALISED: imagenet_resnet18}
"""All that a predictor may name."""
