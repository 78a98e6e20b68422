"""Bring domains' images to one format and framing. PyTorch is imported only to resample them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from raydal.arrays import in_chunks
from raydal.model import Model

if TYPE_CHECKING:
    from torch import Tensor

_VALUES_A_CHUNK = 1 << 18
HEADROOM = 2.0
"""New images may be this many times as bright as a domain's, and still be in its units."""
_OTHER_UNITS = 8
"""Two domains' pixels are in other units if their largest values differ by more than this."""


class Format(NamedTuple):
    """Divide images by `scale`, resize them to `shape`, and repeat a single channel as needed."""

    scale: float
    shape: tuple[int, ...]
    """Channels, height and width."""

    def __call__(self, images: "Tensor") -> "Tensor":
        from torch.nn.functional import interpolate

        images = (images / self.scale).float()
        if images.shape[2:] != self.shape[1:]:
            smaller = self.shape[1] < images.shape[2] or self.shape[2] < images.shape[3]
            images = interpolate(images, self.shape[1:], mode="bilinear", antialias=smaller)
        return images.expand(-1, *self.shape).contiguous()

    def on_array(self, images: np.ndarray) -> np.ndarray:
        import torch

        return in_chunks(lambda some: self(torch.tensor(some)).numpy(), images, _VALUES_A_CHUNK)


def largest_value(images: "Tensor | np.ndarray") -> float:
    """The largest absolute value of any pixel."""
    return max(float(images.max()), -float(images.min()))


def common_formats(*domains: np.ndarray) -> list[Format]:
    """Each domain's format: its values scaled to within ±1, at the largest of their sizes."""
    channels, *size = map(max, *(x.shape[1:] for x in domains))
    return [
        Format(largest_value(x) or 1.0, (channels if x.shape[1] == 1 else x.shape[1], *size))
        for x in domains
    ]


def pixel_units(largest: Iterable[float]) -> list[float]:
    """The distinct pixel scales of domains with these `largest` values, largest first.

    They differ so much that the scale of new images can be told from their values.
    """
    scales: list[float] = []
    for value in sorted(largest, reverse=True):
        if not scales or value * _OTHER_UNITS < scales[-1]:
            scales.append(value)
    return scales


def fitting_scale(largest: float, scales: Sequence[float], headroom: float = HEADROOM) -> float:
    """The smallest of the `scales` that has room for images with this `largest` value."""
    return min((scale for scale in scales if largest <= headroom * scale), default=max(scales))


@dataclass(frozen=True, eq=False)
class Framing(Model):
    """One zoom and shift for all of a domain's images.

    Convolutions are local, so they cannot undo a difference in size or position themselves.
    """

    tag = "framing"

    frame: np.ndarray
    """(2, 3), as PyTorch's `affine_grid` takes it."""
    background: np.ndarray
    """(channels, 1, 1): the value that pads the images."""

    @classmethod
    def fit(cls, images: np.ndarray, like: np.ndarray) -> Self:
        """Frame `images` as `like` are, on average. Photos vary all over, and so barely move."""
        (centre, spread), (wanted_centre, wanted_spread) = _extent(images), _extent(like)
        zoom = spread / wanted_spread
        frame = np.column_stack([np.diag(zoom), centre - zoom * wanted_centre])
        edges = np.concatenate([images[:, :, [0, -1]], images[..., [0, -1]].swapaxes(2, 3)], 3)
        background = np.quantile(edges, 0.5, axis=(0, 2, 3), method="lower")
        return cls(frame.astype(np.float32), background[:, None, None])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        import torch
        from torch.nn import functional as F

        grid = F.affine_grid(torch.tensor(self.frame)[None], [1, *x.shape[1:]], align_corners=False)
        figures = torch.from_numpy(x - self.background)
        moved = F.grid_sample(figures, grid.expand(len(x), -1, -1, -1), align_corners=False)
        return np.asarray(moved.numpy() + self.background)


def _extent(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and spread, in x and y from −1 to 1, of where the images vary."""
    activity = images.std(0).sum(0, dtype=float) + 1e-12
    centres, spreads = [], []
    for mass in (activity.sum(0), activity.sum(1)):
        places = (np.arange(len(mass)) * 2 + 1) / len(mass) - 1
        centres.append(np.average(places, weights=mass))
        # A pixel is a square, so even one alone has a spread.
        variance = np.average((places - centres[-1]) ** 2, weights=mass) + 1 / (3 * len(mass) ** 2)
        spreads.append(np.sqrt(variance))
    return np.array(centres), np.array(spreads)
