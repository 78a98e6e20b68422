"""Apply a saved map to new rows, without PyTorch, and notice rows from another space."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydal.align.vectors import check_vectors
from raydal.arrays import prefixed, under
from raydal.constants import Space
from raydal.data.readers import batches
from raydal.data.roles import Request
from raydal.fitted.space import TargetSpace
from raydal.jobs.predict import like_the_run
from raydal.records import Notice, notices
from raydal.runs.folder import Run

_VALUES_A_BATCH = 1 << 22
_SPACE, _NOVELTIES = ":space.", ":novelties"
_FEWEST_ROWS_TO_FIT, _FEWEST_ROWS_TO_JUDGE = 40, 10
_USUAL_NOVELTY = (0.01, 0.9)
"""The quantiles between which a row is like the first space's. Other models' rows lie above."""


def space_arrays(x: np.ndarray) -> dict[str, np.ndarray]:
    """What a run keeps of the shuffled rows of its first space, to tell other vectors from them.

    That is their principal axes, and the usual range of the novelty of rows that were held out.
    """
    if len(x := x[: 2 * Space.MOST_ROWS]) < _FEWEST_ROWS_TO_FIT:
        return {}
    width, mean = x.shape[1], x[::2].mean(0)
    units = np.full(width, np.sqrt(x.var(0).mean()) or 1.0)
    blank = TargetSpace(mean, units, np.full(width, -1), np.empty(0), np.empty(0))
    rows = blank.scaled(x[::2])
    axes = np.linalg.svd(rows, full_matrices=False)[2][: min(Space.MOST_AXES, len(rows) // 2)].T
    along = np.square(rows @ axes).mean(0)
    rest = max(0, np.square(rows).mean(0).sum() - along.sum())
    space = blank._replace(axes=np.ascontiguousarray(axes), variances=np.append(along, rest))
    usual = np.quantile(space.novelty(space.scaled(x[1::2])), _USUAL_NOVELTY)
    return prefixed(_SPACE, space._asdict()) | {_NOVELTIES: usual}


class MapJob:
    def __init__(self, run: Run) -> None:
        assert run.predictor
        self._reading, self._arrays = run.predictor.reading, run.weights["map"]
        space = under(_SPACE, self._arrays)
        self._space = TargetSpace(**space) if space else None
        self.rows = self._unusual = 0

    def batches(self, data: object, request: Request, folder: Path) -> Iterator[np.ndarray]:
        """The rows of `data` in the other space, in float32."""
        coding = self._reading.coding
        assert coding
        mean, matrix, offset = (self._arrays[name] for name in ("mean", "matrix", "offset"))
        request = like_the_run(self._reading, request, _VALUES_A_BATCH // max(matrix.shape))
        for domain in batches(data, "the rows", request, folder):
            if domain.images or domain.gaps[coding.places(domain)].any():
                check_vectors(domain)
            x = coding(domain).x
            self.rows += len(x)
            if space := self._space:
                novelty, (low, high) = space.novelty(space.scaled(x)), self._arrays[_NOVELTIES]
                self._unusual += int(((novelty < low) | (novelty > high)).sum())
            yield (offset + (x - mean) @ matrix).astype(np.float32)

    @property
    def drifted(self) -> bool | None:
        """Whether most rows so far are unlike those of the first space. None if that is unknown."""
        if not self._space or self.rows < _FEWEST_ROWS_TO_JUDGE:
            return None
        return 2 * self._unusual > self.rows

    def notices(self) -> list[Notice]:
        message = self.drifted and (
            f"{self._unusual:,} of {self.rows:,} rows are unlike the vectors that the map was "
            "fitted on. Check that they come from the first model, and not from another. If they "
            "are other kinds of item, align again with some of them"
        )
        return notices({"drift": message})
