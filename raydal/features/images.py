"""Bring domains' images to one format."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

_OTHER_UNITS, _BRIGHTER = 8, 2


class Format(NamedTuple):
    """Divide by `scale`, resize to `shape`, and repeat a single channel as needed."""

    scale: float
    shape: tuple[int, ...]

    def __call__(self, images: Tensor) -> Tensor:
        images = (images / self.scale).float()
        if images.shape[2:] != self.shape[1:]:
            smaller = self.shape[1] < images.shape[2] or self.shape[2] < images.shape[3]
            images = F.interpolate(images, self.shape[1:], mode="bilinear", antialias=smaller)
        return images.expand(-1, *self.shape).contiguous()


def largest_value(images: Tensor | NDArray[Any]) -> float:
    return max(float(images.max()), -float(images.min()))


def common_formats(source: Tensor, target: Tensor) -> tuple[Format, Format]:
    """Each domain's format: values scaled to within ±1, and the larger of the two sizes."""
    size = tuple(map(max, source.shape[2:], target.shape[2:]))
    most_channels = max(source.shape[1], target.shape[1])
    first, second = (
        Format(
            largest_value(x) or 1.0,
            (most_channels if x.shape[1] == 1 else x.shape[1], *size),
        )
        for x in (source, target)
    )
    return first, second


def pixel_units(largest: Iterable[float]) -> list[float]:
    """The distinct pixel scales of domains with these `largest` values, largest first.

    They differ so much that the scale of new images can be told from their values.
    """
    scales: list[float] = []
    for value in sorted(largest, reverse=True):
        if not scales or value * _OTHER_UNITS < scales[-1]:
            scales.append(value)
    return scales


def fitting_scale(largest: float, scales: Sequence[float]) -> float:
    return min((scale for scale in scales if largest <= _BRIGHTER * scale), default=max(scales))


def _extent(images: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and spread, in x and y from −1 to 1, of where the images vary."""
    activity = images.std(0).sum(0).double() + 1e-12
    centres, spreads = [], []
    for mass in (activity.sum(0), activity.sum(1)):
        mass, places = mass / mass.sum(), (torch.arange(len(mass)) * 2 + 1) / len(mass) - 1
        centres.append((mass * places).sum())
        # A pixel is a square, so even one alone has a spread.
        spreads.append(
            ((mass * (places - centres[-1]) ** 2).sum() + 1 / (3 * len(mass) ** 2)).sqrt()
        )
    return torch.stack(centres), torch.stack(spreads)


class Framing(NamedTuple):
    """One zoom and shift for all of a domain's images.

    Convolutions are local, so they cannot undo a difference in size or position themselves.
    """

    frame: Tensor
    """(2, 3), as `affine_grid` takes it."""
    background: Tensor
    """(channels, 1, 1): the value that pads the images."""

    @classmethod
    def of(cls, images: Tensor, like: Tensor) -> "Framing":
        """Frame `images` as `like` are, on average. Photos vary all over, and so barely move."""
        (centre, spread), (wanted_centre, wanted_spread) = _extent(images), _extent(like)
        zoom = spread / wanted_spread
        frame = torch.cat([zoom.diag(), (centre - zoom * wanted_centre)[:, None]], dim=1)
        edges = [images[:, :, [0, -1]].flatten(2), images[:, :, :, [0, -1]].flatten(2)]
        background = torch.cat(edges, dim=2).transpose(0, 1).flatten(1).median(1).values
        return cls(frame.float(), background[:, None, None])

    def __call__(self, images: Tensor) -> Tensor:
        grid = F.affine_grid(self.frame[None], [1, *images.shape[1:]], align_corners=False)
        grid = grid.expand(len(images), -1, -1, -1)
        return F.grid_sample(images - self.background, grid, align_corners=False) + self.background
