"""Cut the data of `certify` into independent splits, or make those by deforming it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from raydal.data.deform import deform
from raydal.data.domain import Domain
from raydal.errors import InputError
from raydal.identifiability.certificate import split_count, split_rows
from raydal.identifiability.settings import CertifySettings
from raydal.nn.training import stream
from raydal.runs.summaries import Notice
from raydal.seeds import derive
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


def _groups(domain: Domain) -> Tensor:
    if domain.groups is None:
        return torch.arange(len(domain))
    numbers = domain.groups.cast(pa.string()).dictionary_encode().indices
    return torch.tensor(numbers.to_numpy(), dtype=torch.int64)


def _check_size(name: str, rows: int, smallest: int, settings: CertifySettings) -> None:
    count, fewest = split_count(settings.delta), max(_FEWEST_ROWS, 2 * (settings.dim or 0))
    if smallest < fewest:
        raise InputError(
            f"{name} has too few rows: {count} splits need {fewest} each, "
            f"and the smallest split of its {rows:,} has {smallest}"
        )


def cut(domain: Domain, settings: CertifySettings) -> list[Split]:
    count, groups = split_count(settings.delta), _groups(domain)
    if domain.groups is not None and (total := int(groups.max()) + 1) < count:
        raise InputError(f"{domain.name} has too few groups: {total}, for {count} splits")
    parts = split_rows(groups, count, stream(derive(settings.seed, "splits")))
    _check_size(domain.name, len(domain), min(map(len, parts)), settings)
    splits = []
    for rows in parts:
        sizes = groups[rows].unique_consecutive(return_counts=True)[1]
        splits.append(
            Split(torch.from_numpy(domain.x[rows.numpy()]), rows, sizes.cumsum(0) - sizes)
        )
    return splits


def check_deformable(domain: Domain, rows: int, settings: CertifySettings) -> None:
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


def deformed(domain: Domain, rows: int, settings: CertifySettings, each: Each) -> list[Split]:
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


def repeated_rows(domain: Domain) -> list[Notice]:
    """A warning if rows repeat, unless their groups keep them together."""
    repeats = domain.repeats()
    message = (
        f"{repeats:,} of {len(domain):,} rows repeat an earlier row. If they are copies and not "
        "independent draws, the result is about this sample and not its source: remove them, or "
        "keep related rows together with --group"
    )
    return [Notice(code="repeated-rows", message=message)] if repeats else []
