"""Cut the data of `certify` into independent splits, or make those by deforming it."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.certify import series
from raydal.certify.certificate import split_count, split_rows
from raydal.certify.deform import deform
from raydal.certify.settings import CertifySettings
from raydal.constants import Series
from raydal.data.dependence import copied_share
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.nn.training import stream
from raydal.records import Notice, notices
from raydal.sampling import derive
from raydal.tensors import Tensors
from raydal.units import Unit

_FEWEST_ROWS = 10
_VALUES_A_UNIT = 1 << 24
_VALUES_A_CHUNK = 1 << 18
Each = Callable[[Sequence[Unit[Tensors]]], Iterable[tuple[int, Tensors]]]
"""Runs units, and gives each one's number and result as they come."""


class Split(NamedTuple):
    x: Tensor
    origins: Tensor
    """The row of the data that each row is, or was made from."""
    independent: Tensor
    """The numbers of rows that are independent of each other: one of each group."""


class Grouping(NamedTuple):
    """Which rows must stay in one split."""

    groups: Tensor
    """The number of each row's group, from 0."""
    spacing: int | None = None
    """In a block of a series, rows this far apart are independent. In other groups none are."""
    notices: Sequence[Notice] = ()
    withheld: bool = False
    """Whether the groups still depend on each other, so that no certificate holds."""


def grouping(domain: Rows, settings: CertifySettings) -> Grouping:
    """The user's groups, or else blocks of a series, or else the copies of each row."""
    count = split_count(settings.delta)
    if domain.groups is not None:
        numbers = domain.groups.cast(pa.string()).dictionary_encode().indices.to_numpy()
        if (total := int(numbers.max()) + 1) < count:
            raise InputError(f"{domain.name} has too few groups: {total}, for {count} splits")
        return Grouping(torch.tensor(numbers, dtype=torch.int64), None, _repeated_rows(domain))
    firsts, groups = np.arange(len(domain)), np.arange(len(domain))
    if (copied := copied_share(domain)) and domain.varied:
        firsts, groups = np.unique(domain.originals(), return_inverse=True)
    distinct = domain.take(firsts) if len(firsts) < len(domain) else domain
    found = notices(
        {
            "repeated-rows": distinct is not domain
            and f"{copied:.0%} of the rows repeat another, so the copies of a row stay in one "
            "split. If other rows belong together too, name what they share with --group"
        }
    )
    labels = distinct.codes(pa.array([]) if distinct.labels is None else distinct.labels.unique())
    lag = series.memory(distinct.x, labels) if settings.check_order else 1
    if lag == 1:
        return Grouping(torch.from_numpy(groups), None, found or _repeated_rows(domain))
    per_split = len(distinct) // (count * Series.BLOCK * lag)
    withheld = per_split < Series.FEWEST_A_SPLIT
    blocks = count * max(per_split, Series.FEWEST_A_SPLIT)
    done = (
        "the splits are not independent"
        if withheld
        else f"they are split in blocks of {len(distinct) // blocks:,}"
    )
    message = (
        f"rows up to {lag:,} apart are alike, as in a time series, so {done}. If they are "
        "independent and only sorted, pass --set check_order=false"
    )
    return Grouping(
        torch.from_numpy(groups * blocks // len(distinct)),
        None if withheld else math.ceil(lag * len(domain) / len(distinct)),
        [*found, Notice(code="ordered-rows", message=message)],
        withheld,
    )


def _check_size(name: str, rows: int, smallest: int, settings: CertifySettings) -> None:
    count, fewest = split_count(settings.delta), max(_FEWEST_ROWS, 2 * (settings.dim or 0))
    if smallest < fewest:
        raise InputError(
            f"{name} has too few rows: {count} splits need {fewest} each, "
            f"and the smallest split of its {rows:,} has {smallest}"
        )


def cut(domain: Rows, settings: CertifySettings, grouped: Grouping) -> list[Split]:
    groups, spacing, count = grouped.groups, grouped.spacing, split_count(settings.delta)
    parts = split_rows(groups, count, stream(derive(settings.seed, "splits")))
    _check_size(domain.name, len(domain), min(map(len, parts)), settings)
    splits = []
    for rows in parts:
        sizes = groups[rows].unique_consecutive(return_counts=True)[1]
        independent = torch.arange(0, len(rows), spacing) if spacing else sizes.cumsum(0) - sizes
        splits.append(Split(torch.from_numpy(domain.x[rows.numpy()]), rows, independent))
    return splits


def independent_rows(splits: Sequence[Split], most: int) -> Tensor:
    """Up to `most` rows that are independent of each other, from all the splits."""
    return torch.cat([split.x[split.independent[: most // len(splits)]] for split in splits])


def check_deformable(domain: Rows, rows: int, settings: CertifySettings) -> None:
    if not domain.images:
        raise InputError(f"augment deforms images, and {domain.name} is a table")
    if domain.groups is not None:
        raise InputError("augment draws every row independently, so it takes no group")
    _check_size("the augmented data", rows, rows // split_count(settings.delta), settings)


def deformed_rows(images: Tensor, rows: int, seed: int) -> Tensors:
    generator = stream(seed)
    origins = torch.randint(len(images), (rows,), generator=generator)
    chunks = origins.split(max(1, _VALUES_A_CHUNK // images[0].numel()))
    return {"x": torch.cat([deform(images[c], generator) for c in chunks]), "origins": origins}


def deformed(domain: Rows, rows: int, settings: CertifySettings, each: Each) -> list[Split]:
    """Independent draws: each is a random image of the data, randomly deformed."""
    images, count = torch.tensor(domain.x), split_count(settings.delta)
    rows -= rows % count
    x, origins = images.new_empty(rows, *images.shape[1:]), torch.empty(rows, dtype=torch.int64)
    size = max(1, _VALUES_A_UNIT // images[0].numel())
    starts = range(0, rows, size)
    seeds = {start: derive(settings.seed, "deform", start) for start in starts}
    calls = (partial(deformed_rows, images, min(size, rows - at), seeds[at]) for at in starts)
    units = [Unit("deforming images", call, stored=False) for call in calls]
    for number, result in each(units):
        place = slice(starts[number], starts[number] + size)
        x[place], origins[place] = result["x"], result["origins"]
    every_row = torch.arange(rows // count)
    return [
        Split(*pair, every_row) for pair in zip(x.chunk(count), origins.chunk(count), strict=True)
    ]


def _repeated_rows(domain: Rows) -> list[Notice]:
    """A warning if rows repeat, unless their groups keep them together."""
    repeats = domain.repeats()
    message = (
        f"{repeats:,} of {len(domain):,} rows repeat an earlier row. If they are copies and not "
        "independent draws, the result is about this sample and not its source: remove them, or "
        "keep related rows together with --group"
    )
    return [Notice(code="repeated-rows", message=message)] if repeats else []
