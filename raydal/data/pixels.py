"""Decode image files to arrays of pixels, and encode arrays as files.

Scanners and microscopes write more than 8 bits a channel, and often use a small part of that range.
Such "deep" images are mapped to 0 to 255 through a window of values. All images of a domain share
one window, so that a brighter image stays brighter.
"""

import io
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from raydal.data.limits import check_size
from raydal.data.roles import Window
from raydal.data.rows import Files, Rows
from raydal.errors import InputError

# The readers of tables import this module, and the serving install has no Pillow.
if TYPE_CHECKING:
    from PIL import Image

LARGEST_SIDE = 64
"""The side in pixels that larger image files are reduced to, unless a setting says otherwise."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ORIENTATION, _FIRST_SIDEWAYS = 0x0112, 5
"""The EXIF tag for the orientation, and its first value that swaps height and width."""


@contextmanager
def _opened(name: str, content: bytes) -> Iterator["Image.Image"]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            yield Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: {error}") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError(f"{name} is cut off, or is not an image: remove it") from None


def deep_windows(name: str, files: Files) -> tuple[Window, ...]:
    """Return the one window of the deep images among `files`, or no window if there are none."""

    def deep_images() -> Iterator[np.ndarray]:
        for path, content in files:
            with _opened(f"{name}/{path}", content) as file:
                if (values := _deep_values(file, content)) is not None:
                    yield values

    return _windows_of(deep_images())


def decode(
    name: str, content: bytes, least_side: int, windows: Sequence[Window] = ()
) -> "Image.Image":
    """Decode an image upright, in RGB and on a white background.

    For speed, a large JPEG may be reduced, but not below twice `least_side`.
    """
    from PIL import Image, ImageOps

    with _opened(name, content) as file:
        file.draft("RGB", (2 * least_side, 2 * least_side))
        image: Image.Image = file
        # For colour over the full range, the high bytes that Pillow reads are already right.
        plain_colour = file.mode.startswith("RGB") and set(windows) <= {FULL_WINDOW}
        if not plain_colour and (values := _deep_values(file, content)) is not None:
            image = Image.fromarray(_as_bytes(values, windows))
            image.getexif()[_ORIENTATION] = file.getexif().get(_ORIENTATION, 1)
        image = ImageOps.exif_transpose(image)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def _sizes(domain: Rows) -> Counter[tuple[int, int]]:
    """Count the files of each (height, width), and refuse a file that is not an image."""
    assert domain.files
    found = Counter[tuple[int, int]]()
    for path, content in domain.files:
        with _opened(f"{domain.name}/{path}", content) as file:
            sideways = file.getexif().get(_ORIENTATION, 1) >= _FIRST_SIDEWAYS
            found[file.size if sideways else (file.height, file.width)] += 1
    return found


def image_size(domain: Rows, side: int) -> tuple[int, ...]:
    """Return the images' height and width. For files, this is the usual size, capped at `side`."""
    if domain.files is None:
        return domain.x.shape[2:]
    found = _sizes(domain)
    (usual, count), *_ = found.most_common(1)
    if 2 * count <= len(domain):
        usual = (int(np.median([max(each) for each in found.elements()])),) * 2
    return tuple(max(1, round(length * min(1, side / max(usual)))) for length in usual)


def as_pixels(domain: Rows, side: int = LARGEST_SIDE, shape: tuple[int, ...] = ()) -> Rows:
    """Decode the rows' image files to uint8 arrays of a `shape`, by default their `image_size`.

    If the shape gives no channels, the images have one channel if all files are grey, and otherwise
    three.
    """
    if domain.files is None:
        return domain
    notes, channels, size = domain.notes, shape[:-2], shape[-2:] or image_size(domain, side)
    if not channels and (resized := len(domain) - _sizes(domain)[size[0], size[1]]):
        notes += (f"{domain.name}: {resized:,} images are resized to {size[0]} × {size[1]}",)
    mode = "L" if channels == (1,) else "RGB"
    check_size(domain.name, (len(domain), 3, *size), 1)
    x = np.empty((len(domain), 3, *size), np.uint8)
    for row, (path, content) in zip(x, domain.files, strict=True):
        image = decode(f"{domain.name}/{path}", content, max(size), domain.windows)
        image = image.resize((size[1], size[0]))
        row[:] = np.atleast_3d(np.asarray(image.convert(mode))).transpose(2, 0, 1)
    grey = mode == "L" if channels else (x[:, :1] == x[:, 1:]).all()
    return replace(domain, x=x[:, :1].copy() if grey else x, files=None, notes=notes)


def as_files(domain: Rows) -> Rows:
    """Encode image arrays, with values from 0 to 1 or from 0 to 255, as PNG files."""
    if domain.files:
        return domain
    x = domain.x
    if not domain.images or x.shape[1] not in (1, 3) or x.min() < 0 or x.max() > 255:
        raise InputError(
            f"{domain.name}: pretrained features need grey or RGB images, from 0 to 1 or to 255"
        )
    scale = 255 if x.dtype != np.uint8 and x.max() <= 1 else 1

    def png(row: int) -> bytes:
        from PIL import Image

        pixels = np.rint(x[row] * scale).astype(np.uint8).transpose(1, 2, 0)
        image = Image.fromarray(pixels if x.shape[1] == 3 else pixels[..., 0])
        image.save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue()

    rows = range(len(x))
    paths = tuple(f"row {row}" for row in rows)
    files = Files(paths=paths, readers=tuple(partial(png, row) for row in rows))
    return replace(domain, x=files.hashes(), files=files)


FULL_WINDOW: Window = (0, 65_535)

_PIXELS_AN_IMAGE = 10_000
_WIDE_FROM = 1 / 4
"""A window that fills this fraction of a wider one is replaced by the wider one."""
_OUTLIERS_FROM = 3
"""A pixel is an outlier if it lies this many times the central 99%'s range outside that range."""


def _deep_values(file: "Image.Image", content: bytes) -> NDArray[Any] | None:
    """Return the pixels of an opened image of more than 8 bits a channel, or else None."""
    from PIL import Image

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


def _windows_of(images: Iterable[NDArray[Any]]) -> tuple[Window, ...]:
    """Return the range of the images' values without outliers, or no window for no images."""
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
    """Merge the windows of several domains, where they are of similar position and width."""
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


def _as_bytes(values: NDArray[Any], windows: Sequence[Window]) -> NDArray[np.uint8]:
    """Map values to 0 to 255 by the narrowest window that holds nearly all, or by the widest."""
    *narrower, widest = sorted(windows or [FULL_WINDOW], key=_width)
    holding = (w for w in narrower if ((values >= w[0]) & (values <= w[1])).mean() > 0.95)
    low, high = next(holding, widest)
    return ((values.astype(float) - low) * 255 / (high - low or 1)).clip(0, 255).astype(np.uint8)


def _width(window: Window) -> float:
    return window[1] - window[0]
