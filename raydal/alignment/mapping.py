"""Apply a saved map to new rows, without PyTorch, and notice rows from another space."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydal.alignment.inputs import check_vectors
from raydal.arrays import Arrays
from raydal.data.readers import batches
from raydal.data.roles import Request
from raydal.features.scaling import Scaling
from raydal.models.drift import SPACE_ROWS, TargetSpace
from raydal.models.new_rows import like_the_run
from raydal.models.predictor import loaded_whole, stored_whole
from raydal.records import Notice, notices
from raydal.runs.folder import Run

_VALUES_A_BATCH = 1 << 22
_NOVELTIES = ":novelties"
_FEWEST_ROWS_TO_FIT, _FEWEST_ROWS_TO_JUDGE = 40, 10
_USUAL_NOVELTY = (0.01, 0.9)
"""The quantiles between which a row is like the first space's. Other models' rows lie above."""


def space_arrays(x: np.ndarray) -> Arrays:
    """What a run keeps of the shuffled rows of its first space, to tell other vectors from them.

    That is their principal axes, and the usual range of the novelty of rows that were held out.
    """
    if len(x := x[:SPACE_ROWS]) < _FEWEST_ROWS_TO_FIT:
        return {}
    one_unit = np.full(x.shape[1], np.sqrt(x.var(0).mean()) or 1.0)
    space = TargetSpace.fit(x, Scaling(x[::2].mean(0), one_unit))
    usual = np.quantile(space.signals(x[1::2])[:, -1], _USUAL_NOVELTY)
    return stored_whole(space) | {_NOVELTIES: usual}


class MapJob:
    """Maps batches of new rows, and counts those that are unlike the first space's."""

    def __init__(self, run: Run) -> None:
        assert run.predictor
        self._record, self._arrays = run.predictor, run.weights["map"]
        self._space = loaded_whole(TargetSpace, self._arrays)
        self.rows = self._unusual = 0

    def batches(self, data: object, request: Request, folder: Path) -> Iterator[np.ndarray]:
        """The rows of `data` in the other space, in float32."""
        coding = self._record.reading.coding
        assert coding
        mean, matrix, offset = (self._arrays[name] for name in ("mean", "matrix", "offset"))
        request = like_the_run(self._record, request, _VALUES_A_BATCH // max(matrix.shape))
        for domain in batches(data, "the rows", request, folder):
            if domain.images or domain.gaps[coding.places(domain)].any():
                check_vectors(domain)
            x = coding(domain).x
            self.rows += len(x)
            if space := self._space:
                novelty, (low, high) = space.signals(x)[:, -1], self._arrays[_NOVELTIES]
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
