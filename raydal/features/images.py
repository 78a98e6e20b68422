"""Bring the images of several domains to one size, range of values and framing."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

_OTHER_UNITS, _BRIGHTER = 8, 2
"""Domains whose largest values differ by more than `_OTHER_UNITS` times have different pixel
scales. New images may be up to `_BRIGHTER` times as bright as the scale that fits them."""


class Format(NamedTuple):
    """A conversion of images: divide by `scale`, and resize to `shape`.

    The shape is (channels, height, width). A single channel is repeated as often as needed.
    """

    scale: float
    shape: tuple[int, ...]

    def __call__(self, images: Tensor) -> Tensor:
        images = (images / self.scale).float()
        if images.shape[2:] != self.shape[1:]:
            smaller = self.shape[1] < images.shape[2] or self.shape[2] < images.shape[3]
            images = F.interpolate(images, self.shape[1:], mode="bilinear", antialias=smaller)
        return images.expand(-1, *self.shape).contiguous()


def largest_value(images: Tensor | NDArray[Any]) -> float:
    """Return the largest absolute pixel value."""
    return max(float(images.max()), -float(images.min()))


def common_formats(source: Tensor, target: Tensor) -> tuple[Format, Format]:
    """Return a format for each domain, with values within ±1 and the larger of the two sizes."""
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
    """Return the distinct pixel scales, such as 255 and 1, from each domain's `largest` value.

    The scales come largest first, and differ enough for the values of new images to show which one
    they use.
    """
    scales: list[float] = []
    for value in sorted(largest, reverse=True):
        if not scales or value * _OTHER_UNITS < scales[-1]:
            scales.append(value)
    return scales


def fitting_scale(largest: float, scales: Sequence[float]) -> float:
    """Choose the smallest of the `scales` that fits images with this `largest` value."""
    return min((scale for scale in scales if largest <= _BRIGHTER * scale), default=max(scales))


def _extent(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and spread of the region where images vary, as (x, y) from −1 to 1."""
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
    """The affine map, of shape (2, 3), as `affine_grid` takes it."""
    background: Tensor
    """The value that pads the images, of shape (channels, 1, 1)."""

    @classmethod
    def of(cls, images: Tensor, like: Tensor) -> "Framing":
        """Fit the framing that gives `images` the average position and size of the images `like`.

        Photos vary all over the frame, so they barely move.
        """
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
