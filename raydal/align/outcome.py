"""The settings of `align`, and what either way of aligning gives."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt

from raydal.align.methods import Affine
from raydal.align.summary import AlignVerdict, Method
from raydal.settings import JobSettings


class AlignSettings(JobSettings):
    rows: Annotated[int, Field(ge=100)] = 40_000
    """The most rows of each space to use, beside those that are paired."""
    restarts: PositiveInt = 128
    """Restarts of the search by moments."""


class Outcome(NamedTuple):
    verdict: AlignVerdict
    reason: str
    pairs_needed: int | None
    method: Method
    map: Affine | None = None
    figures: Mapping[str, Any] = {}
    """More fields of the summary."""
