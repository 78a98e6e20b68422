"""The target labels that a run has been given, which no later result in its folder may drop."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from raydal.errors import InputError


def check_keeps_labels(
    folder: Path, earlier: Mapping[str, pa.Table], later: Mapping[str, pa.Table]
) -> None:
    """Refuse the `later` tables of a run if they lack labels that the `earlier` ones had."""
    if lost := _labelled_rows(earlier) - _labelled_rows(later):
        raise InputError(
            f"{folder} has learnt from {len(lost):,} target labels that this result lacks: give "
            "them again with --target-labels, or choose another folder"
        )


def _labelled_rows(tables: Mapping[str, pa.Table]) -> set[int]:
    """Format 2 stored no labels, but marked their rows in the order of drawing."""
    rows = set(tables["labels"]["row"].to_pylist()) if "labels" in tables else set()
    if order := tables.get("sample"):
        rows.update(order["row"].filter(order["labelled"]).to_pylist())
    return rows
