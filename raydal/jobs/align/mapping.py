"""Apply a saved map to new rows, without PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydal.data.readers import batches
from raydal.data.roles import Request
from raydal.data.vectors import check_vectors
from raydal.runs.folder import Run

_VALUES_A_BATCH = 1 << 22


def mapped_batches(
    run: Run, data: object, encoding: str | None, folder: Path
) -> Iterator[np.ndarray]:
    """The rows of `data` in the other space, in float32."""
    assert run.predictor and run.predictor.reading.coding
    coding = run.predictor.reading.coding
    mean, matrix, offset = (run.weights["map"][name] for name in ("mean", "matrix", "offset"))
    size, layout = _VALUES_A_BATCH // max(matrix.shape), run.predictor.reading.layout
    request = Request(encoding=encoding, like=layout, width=coding.width, batch=size)
    for domain in batches(data, "the rows", request, folder):
        if domain.images or domain.gaps[coding.places(domain)].any():
            check_vectors(domain)
        yield (offset + (coding(domain).x - mean) @ matrix).astype(np.float32)
