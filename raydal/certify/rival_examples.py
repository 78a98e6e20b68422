"""What a run keeps of a rival map: its weights, and what it does to some examples.

Each example is the mean of a few similar rows, so that a run shows no row's own cells or image.
"""

import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from raydal.certify.features import Features
from raydal.certify.rival import Rival
from raydal.certify.splits import Split
from raydal.data.limits import FEWEST_ROWS_A_VALUE
from raydal.nn.neighbours import local_means
from raydal.tensors import as_arrays

_PICTURED, _PICTURE_ROW_PIXELS = 12, 84
_EXAMPLE_ROWS, _EXAMPLE_COLUMNS, _ROWS_TO_RANK_BY = 6, 5, 1000


def weights(rival: Rival, features: Features) -> dict[str, np.ndarray]:
    """The tensors of x ↦ offset + (x − mean) · read · write, on flattened rows."""
    parts = {
        "mean": rival.read.mean,
        "read": rival.read.matrix,
        "write": features.kept.colouring().T,
        "offset": features.kept.mean,
    }
    return as_arrays(parts)


def _before_and_after(rival: Rival, features: Features, x: Tensor) -> list[Tensor]:
    kept = features.kept
    reads = kept.whitening(), rival.read
    return [(kept.mean + read(x) @ kept.colouring().T).view_as(x) for read in reads]


def examples(
    rival: Rival, features: Features, split: Split, names: Sequence[str] | None
) -> pa.Table:
    """A few examples, in the columns that the map moves most against their own spread."""
    x = split.x[:_ROWS_TO_RANK_BY].double()
    before, after = _before_and_after(rival, features, x)
    moved = ((after - before).std(0) / before.std(0)).nan_to_num(0, 0)
    columns = moved.argsort(descending=True, stable=True)[:_EXAMPLE_COLUMNS].tolist()
    before, after = _before_and_after(
        rival, features, local_means(x, _EXAMPLE_ROWS, FEWEST_ROWS_A_VALUE)
    )
    cells = [
        {
            "row": row,
            "column": names[column] if names else str(column),
            "before": float(before[row, column]),
            "after": float(after[row, column]),
        }
        for row in range(len(before))
        for column in columns
    ]
    return pa.Table.from_pylist(cells)


def picture(rival: Rival, features: Features, images: Tensor) -> bytes:
    """A PNG of three rows: some images, what the features keep of them, and the rival map's."""
    images = local_means(images[:_ROWS_TO_RANK_BY].double(), _PICTURED, FEWEST_ROWS_A_VALUE)
    rebuilt = _before_and_after(rival, features, images)
    grid = (torch.stack([images, *rebuilt]) - images.min()) / (images.max() - images.min())
    grid = torch.nn.functional.pad(grid.clamp(0, 1), (1, 1, 1, 1), value=0.5)
    if grid.shape[2] != 3:
        grid = grid.amax(2, keepdim=True).expand(-1, -1, 3, -1, -1)
    pixels = (grid.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2) * 255).byte()
    image = Image.fromarray(pixels.contiguous().numpy())
    zoom = max(1, _PICTURE_ROW_PIXELS // images.shape[2])
    file = io.BytesIO()
    image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST).save(
        file, "PNG"
    )
    return file.getvalue()
