"""The fields of `align`'s `summary.json`."""

from collections.abc import Sequence
from typing import Literal

from raydal.records import Figure, Record
from raydal.runs.records import Summary

AlignVerdict = Literal["aligned", "approximate", "ambiguous", "failed"]
Method = Literal["procrustes", "least-squares", "grown", "unpaired"]


class MethodFigures(Record):
    """A method of fitting the map, measured on pairs that it was not fitted to."""

    method: Method
    stretch: float
    """The factor by which the mapped rows are moved away from their mean."""
    found_first: float
    """The share of rows whose counterpart is the nearest of B's rows."""
    found_near: float
    """The share of rows whose counterpart is among the nearest 1% of B's rows."""
    error: float
    """The root-mean-square distance to the counterparts, divided by B's spread."""


class AlignSummary(Summary):
    job: Literal["align"] = "align"
    source: str
    """The name of the space that is mapped."""
    target: str
    """The name of the space that it is mapped onto."""
    widths: tuple[int, int]
    """The number of values in a row of each space."""
    rows: tuple[int, int]
    """The number of rows of each space that were used."""
    pairs: int
    """The number of known pairs of corresponding rows."""
    verdict: AlignVerdict
    reason: str
    """What led to the verdict, in words."""
    pairs_needed: int | None
    """How many pairs to bring, unless the verdict is `aligned` or more would not help."""
    method: Method
    found_first: Figure = None
    """The share of held-out pairs for which the chosen `method` finds the counterpart first. Null
    without pairs."""
    found_first_interval: tuple[float, float] | None = None
    """The 95% confidence interval of `found_first`, if the pairs are a random sample. Null if they
    leave rows `uncovered`."""
    uncovered: Figure = None
    """The share of the first space's rows that are unlike all paired ones, so that the map is
    untested there. It is 0 if the pairs cover the rows as a random sample would."""
    methods: Sequence[MethodFigures] = ()
    separation: Figure = None
    """How often a mapped row can be told from B's, where 0.5 is never. Null with pairs."""
    agreement: Figure = None
    """The share of rows that other maps of equally good fit send to the same place, for the map
    that agrees least."""

    def required_files(self) -> list[str]:
        return ["map.safetensors", "predictor.json"]
