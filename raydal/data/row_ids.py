"""The names by which a user's other tables refer to a domain's rows."""

import collections

import numpy as np
import pyarrow as pa

from raydal.data.labels import label_key


def row_ids(ids: pa.Array | pa.ChunkedArray | None, rows: int) -> pa.Array:
    """0, 1, 2 … or the rows' own ids.

    A row whose id is missing or shared is called "row 7", which no one takes for an id.
    """
    if ids is None:
        return pa.array(np.arange(rows))
    if not ids.null_count and len(ids.unique()) == rows:
        return pa.chunked_array(ids).combine_chunks()
    counts = collections.Counter(own := ids.cast(pa.string()).to_pylist())
    return pa.array(id if id and counts[id] == 1 else f"row {n}" for n, id in enumerate(own))


class RowIds:
    """Finds a row by its id, even as a spreadsheet rewrites it: 007 as 7, or in another case."""

    def __init__(self, ids: pa.Array | None, rows: int) -> None:
        self.texts = [str(each).strip() for each in row_ids(ids, rows).to_pylist()]
        self._exact = {text: row for row, text in enumerate(self.texts)}
        self._near: dict[object, list[int]] = collections.defaultdict(list)

    def find(self, given: object) -> int | None:
        text = "" if given is None else str(given).strip()
        for spelling in (text, text.removeprefix("'")):
            if spelling in self._exact:
                return self._exact[spelling]
        for row, each in enumerate([] if self._near else self.texts):
            self._near[label_key(each)].append(row)
        rows = self._near.get(label_key(text), [])
        return rows[0] if len(rows) == 1 else None
