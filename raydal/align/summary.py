"""The fields of `align`'s `summary.json`."""

from collections.abc import Sequence
from typing import Literal

from raydal.records import Figure, Record
from raydal.runs.summaries import Summary

AlignVerdict = Literal["aligned", "approximate", "ambiguous", "failed"]
Method = Literal["procrustes", "least-squares", "grown", "unpaired"]


class MethodFigures(Record):
    """A way to fit the map, measured on pairs that it was not fitted to."""

    method: Method
    stretch: float
    """The factor on the mapped rows' distance from their mean."""
    found_first: float
    """The share of rows whose counterpart is the nearest of B's rows."""
    found_near: float
    """The share whose counterpart is among the nearest 1%."""
    error: float
    """The root-mean-square distance to the counterparts, over B's spread."""


class AlignSummary(Summary):
    job: Literal["align"] = "align"
    source: str
    target: str
    widths: tuple[int, int]
    """The number of values in a row of each space."""
    rows: tuple[int, int]
    """Of each space, as far as they were used."""
    pairs: int
    verdict: AlignVerdict
    reason: str
    pairs_needed: int | None
    """How many pairs to bring, unless the verdict is `aligned` or more would not help."""
    method: Method
    found_first: Figure = None
    """That of the `method`, which made the saved map. Null without pairs."""
    found_first_interval: tuple[float, float] | None = None
    """At confidence 0.95, for pairs that are a random sample."""
    methods: Sequence[MethodFigures] = ()
    separation: Figure = None
    """How often a mapped row can be told from B's, where 0.5 is never. Null with pairs."""
    agreement: Figure = None
    """The least share of rows that another map of equal fit takes to the same place."""

    def _files(self) -> list[str]:
        return ["map.safetensors", "predictor.json"]
