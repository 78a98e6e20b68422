"""`align`: the map from one space of vectors to another."""

from pathlib import Path
from typing import Unpack

from raydal.align.row_pairs import read_row_pairs
from raydal.api import options as shared
from raydal.api.options import Options
from raydal.api.results import Alignment
from raydal.data.readers import read_unrelated
from raydal.data.rows import Rows


def align(a: object, b: object, *, pairs: object = None, **options: Unpack[Options]) -> Alignment:
    """Find the linear map from one space of vectors to another, and say whether to believe it.

    Args:
        a: The vectors to map from: a path, an array, a tensor or a data frame.
        b: Vectors of the space to map into, of any width. They need not be the same items.
        pairs: Rows that are one item in both: a table with the columns `a` and `b`, or a sequence
            of pairs. Each is an id, or a row's number from 0.
        options: Those of every job, as `Options` lists them.

    Returns:
        The `verdict` with its `reason`. Call it on rows like `a`'s to map them.

    Examples:
        >>> result = raydal.align(X_source, X_source[:, ::-1], workers=0)
        >>> result.verdict, result(X_source[:3]).shape
        ('aligned', (3, 4))
    """
    shared.check(options)
    shared.refuse(options, "align reads numbers", ["categorical"])
    request = shared.request(options)

    def read(folder: Path) -> list[Rows]:
        return read_unrelated({"A": a, "B": b}, request, folder)

    with shared.loaded(options, read) as (first, second):
        known = None if pairs is None else read_row_pairs(pairs, first, second, request)

        from raydal.align.job import PRESETS, AlignJob

        settings = shared.preset(PRESETS, options)().changed(shared.changes(options))
        return Alignment._of(
            *shared.run({"": AlignJob(first, second, known, settings)}, options, request.inputs)
        )
