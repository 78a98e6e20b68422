"""The order in which target rows are drawn for labelling.

Every row has the same chance of every place, so any stretch of the order estimates without bias.
Its rows are also spread evenly over the features and the predictions, which serves learning. This
is a spatially balanced design, after Stevens and Olsen (2004).
"""

import pyarrow as pa
import torch
from torch import Generator, Tensor

from raydal.constants import Design
from raydal.data.limits import MOST_TARGET_LABELS


def drawing_order(components: Tensor, probabilities: Tensor, generator: Generator) -> Tensor:
    """The rows' numbers, from their principal `components` and their classes' `probabilities`."""
    common = probabilities.mean(0).topk(min(Design.AXES, probabilities.shape[1])).indices
    places = components[:, : Design.AXES], Design.PREDICTIONS * probabilities[:, common]
    line = _line_up(torch.cat(places, 1), torch.arange(len(components)))
    start = torch.randint(len(line), (), generator=generator)
    return line[(_spread_out(len(line)) + start) % len(line)][:MOST_TARGET_LABELS]


def _line_up(x: Tensor, rows: Tensor) -> Tensor:
    """The `rows`, with like ones near each other: halve them along their first axis, and repeat."""
    if len(rows) <= max(2, len(x) // Design.STRATA):
        return rows
    centred = x[rows] - x[rows].mean(0)
    axis = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    halves = rows[(centred @ axis).argsort(stable=True)].tensor_split(2)
    return torch.cat([_line_up(x, half) for half in halves])


def _spread_out(count: int) -> Tensor:
    """0 … count − 1 in van der Corput's order: each lies in the widest gap that is left."""
    places = torch.zeros(1, dtype=torch.float64)
    while len(places) < count:
        places = torch.cat([places, places + 0.5 / len(places)])
    return torch.tensor(list(dict.fromkeys((places * count).long().tolist())))


def order_table(rows: Tensor) -> pa.Table:
    """`sample.parquet` before any row is drawn."""
    rounds, labelled = pa.nulls(len(rows), pa.int64()), [False] * len(rows)
    return pa.table({"row": rows.numpy(), "round": rounds, "labelled": labelled})
