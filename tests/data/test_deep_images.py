"""Images of more than 8 bits a channel."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import adapt, read

import raydal
from raydal.data.pixels import FULL_WINDOW, as_pixels, merged

PIXELS = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3))
PIXELS[::2] //= 2


def save_colour(x, path):
    """As a PNG of 16-bit colour, which Pillow cannot write."""

    def chunk(kind, content):
        return struct.pack(
            f">I4s{len(content)}sI", len(content), kind, content, zlib.crc32(kind + content)
        )

    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in x.astype(">u2")))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def folder(images, suffix="png", name="scans"):
    for number, x in enumerate(images):
        path = Path(name, "bright" if number % 2 else "dark", f"{number:02}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        save_colour(x, path) if x.ndim == 3 else Image.fromarray(x).save(path)
    return name


def decoded(name):
    domain = as_pixels(read(name))
    order = np.argsort([Path(each).name for each in domain.ids.to_pylist()])
    return domain.x[order].transpose(0, 2, 3, 1).squeeze()


@pytest.mark.parametrize(("low", "step"), [(0, 1), (0, 16), (30_000, 1), (0, 257)])
@pytest.mark.parametrize("kind", ["png", "tif", "colour"])
def test_any_range_of_16_bits_gives_the_image_of_8(kind, low, step):
    expected = PIXELS if kind == "colour" else PIXELS[..., 0]
    name = folder((low + step * expected).astype(np.uint16), kind.replace("colour", "png"))
    np.testing.assert_array_equal(decoded(name), expected)


def test_floats_are_read_and_a_hot_pixel_darkens_nothing():
    x = PIXELS[..., 0].astype(np.float32) / 64 - 1
    x[0, 0, 0] = 1e4
    np.testing.assert_array_equal(decoded(folder(x, "tif"))[1:], PIXELS[1:, ..., 0])


def test_one_new_image_is_read_through_the_runs_window():
    x = (PIXELS[..., 0] + 900).astype(np.uint16)
    result = adapt(folder(x), "scans", "source-only", seeds=1)
    found = raydal.predict(result, folder(x[:1], name="new")).predictions
    own = result.predictions["id"].to_pylist().index("dark/00.png")
    assert found["p_dark"][0].as_py() == pytest.approx(
        result.predictions["p_dark"][own].as_py(), abs=1e-5
    )


def test_domains_share_a_window_only_if_theirs_are_alike():
    assert merged([(0, 250), FULL_WINDOW, (10, 300)]) == ((0, 300), FULL_WINDOW)
