"""Digits in colour, like SVHN's, for the response grid of the invariance paper's Figure 4."""

import itertools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

COLOURS = (
    ("#f0f0f0", "#202020"),
    ("#202020", "#e0e0e0"),
    ("#f0f0f0", "#b03030"),
    ("#c03030", "#e0d8c8"),
    ("#f0e060", "#2848a0"),
    ("#207838", "#d8d8d8"),
)
"""Of the figure and its ground."""

_CANVAS = 128


def colored_digits(height: int, width: int) -> NDArray[np.uint8]:
    """(colours, 10, 3, height, width)."""
    font, images = ImageFont.load_default(_CANVAS), []
    for (figure, ground), digit in itertools.product(COLOURS, "0123456789"):
        image = Image.new("RGB", (_CANVAS, _CANVAS), ground)
        middle = _CANVAS / 2, _CANVAS / 2
        ImageDraw.Draw(image).text(middle, digit, figure, font, "mm", stroke_width=3)
        images.append(np.asarray(image.resize((width, height))).transpose(2, 0, 1))
    return np.stack(images).reshape(len(COLOURS), 10, 3, height, width)
