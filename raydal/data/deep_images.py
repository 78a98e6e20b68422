"""Images of more than 8 bits a channel, and the window of their values that becomes 0 to 255.

Scanners and microscopes often use a small part of the 16 bits. All images of a domain share one
window, so that a brighter image stays brighter.
"""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Window = tuple[float, float]
"""The values that become black and white."""

FULL_WINDOW: Window = (0, 65_535)

_PIXELS_AN_IMAGE = 10_000
_WIDE_FROM = 1 / 4
"""A window that fills so much of another gains too little from being kept apart."""
_OUTLIERS_FROM = 3
"""Hot pixels lie this many times the range of the central 99% outside that range."""


def deep_values(file: Image.Image, content: bytes) -> NDArray[Any] | None:
    """The pixels of an opened file with more than 8 bits a channel, or else None."""
    if file.mode.startswith(("I", "F")):
        return np.nan_to_num(np.asarray(file), posinf=0, neginf=0)
    tiles = getattr(file, "tile", [])
    layouts = [
        tile.args if isinstance(tile.args, str) else (tile.args or [""])[0] for tile in tiles
    ]
    if not (layouts and str(layouts[0]).startswith(("RGB;16", "RGBA;16"))):
        return None
    # Pillow keeps only the high byte of 16-bit colour. The other byte order gives the low one.
    again: Any = Image.open(io.BytesIO(content))
    swapped = layouts[0][:-1] + ("L" if layouts[0].endswith("B") else "B")
    again.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in again.tile
    ]
    return np.asarray(file)[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]


def windows_of(images: Iterable[NDArray[Any]]) -> tuple[Window, ...]:
    """The one window of these images' values, or none if there are no images."""
    samples = [x.ravel()[:: 1 + x.size // _PIXELS_AN_IMAGE] for x in images]
    if not samples:
        return ()
    values = np.concatenate(samples)
    low, high = np.quantile(values, [0.005, 0.995])
    reach = _OUTLIERS_FROM * (high - low) or np.inf
    usual = values[(values >= low - reach) & (values <= high + reach)]
    window = float(usual.min()), float(usual.max())
    wide = values.dtype == np.uint16 and _width(window) >= _WIDE_FROM * _width(FULL_WINDOW)
    return (FULL_WINDOW if wide else window,)


def merged(windows: Iterable[Window]) -> tuple[Window, ...]:
    """The windows of several domains, with those that are alike as one."""
    found: list[Window] = []
    for window in sorted(windows, key=_width):
        for at, other in enumerate(found):
            both = min(window[0], other[0]), max(window[1], other[1])
            if _width(other) >= _WIDE_FROM * _width(both):
                found[at] = both
                break
        else:
            found.append(window)
    return tuple(found)


def as_bytes(values: NDArray[Any], windows: Sequence[Window]) -> NDArray[np.uint8]:
    """The values through the narrowest window that holds nearly all of them, or else the widest."""
    *narrower, widest = sorted(windows or [FULL_WINDOW], key=_width)
    holding = (w for w in narrower if ((values >= w[0]) & (values <= w[1])).mean() > 0.95)
    low, high = next(holding, widest)
    return ((values.astype(float) - low) * 255 / (high - low or 1)).clip(0, 255).astype(np.uint8)


def _width(window: Window) -> float:
    return window[1] - window[0]
