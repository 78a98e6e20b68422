"""Make the independent samples, or *splits*, that Algorithm 1 compares.

`related` finds the rows that must stay together, such as duplicates or stretches of a time series,
and `cut` deals them to the splits. Alternatively, `deformed` draws each split anew from randomly
deformed images.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certification.certificate import split_count, split_rows
from raydal.certification.settings import CertifySettings
from raydal.data.dependence import related_notices, with_related_rows
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.nn.checkpoints import Tensors
from raydal.nn.training import stream
from raydal.records import Notice
from raydal.sampling import derive
from raydal.units import Unit

_FEWEST_ROWS = 10
_VALUES_A_UNIT = 1 << 24
_VALUES_A_CHUNK = 1 << 18
RunEach = Callable[[Sequence[Unit[Tensors]]], Iterable[tuple[int, Tensors]]]
"""A function that runs units, and yields each one's number and result as it finishes."""

_KNOTS = 5
_FIELD = 0.07
"""The deviation of the displacement field at its knots, in half image sides: a pixel of MNIST."""
_SHIFT = 0.07
_THICKNESS = 0.3


class Split(NamedTuple):
    """One of the independent samples of Algorithm 1."""

    x: Tensor
    origins: Tensor
    """(rows,): for each row of `x`, the row of the data that it is or was made from."""
    independent: Tensor
    """The positions in `x` of rows that are independent of each other, such as one of each
    group."""


def related(domain: Rows, settings: CertifySettings) -> Rows:
    """The rows with groups for those that are related, unless the settings rule that out."""
    if settings.augment or not settings.check_order:
        return domain
    return with_related_rows([domain], split_count(settings.delta))[0]


def _group_numbers(domain: Rows, count: int) -> Tensor:
    """Number each row's group from 0. Too few groups for `count` splits are refused if given."""
    if domain.groups is not None:
        numbers = domain.groups.cast(pa.string()).dictionary_encode().indices.to_numpy()
        if (total := int(numbers.max()) + 1) >= count:
            return torch.tensor(numbers, dtype=torch.int64)
        if not domain.relation:
            raise InputError(f"{domain.name} has too few groups: {total}, for {count} splits")
    return torch.arange(len(domain))


def _fewest_rows(settings: CertifySettings) -> int:
    return max(_FEWEST_ROWS, 2 * (settings.dim or 0))


def _check_size(name: str, rows: int, smallest: int, settings: CertifySettings) -> None:
    count, fewest = split_count(settings.delta), _fewest_rows(settings)
    if smallest < fewest:
        raise InputError(
            f"{name} has too few rows: {count} splits need {fewest} each, "
            f"and the smallest split of its {rows:,} has {smallest}"
        )


def cut(domain: Rows, settings: CertifySettings) -> tuple[list[Split], bool]:
    """Deal the groups to the splits at random, and refuse splits that are too small.

    Also return whether the splits still depend on each other, so that no certificate holds. That
    is so if inferred groups are too few to fill the splits, or are the blocks of a short series.
    """
    count, relation = split_count(settings.delta), domain.relation

    def deal(groups: Tensor) -> list[Tensor]:
        return split_rows(groups, count, stream(derive(settings.seed, "splits")))

    parts = deal(groups := _group_numbers(domain, count))
    if relation and min(map(len, parts)) < _fewest_rows(settings):
        parts = deal(groups := torch.arange(len(domain)))
    _check_size(domain.name, len(domain), min(map(len, parts)), settings)
    ungrouped = int(groups.max()) + 1 == len(domain)
    dependent = relation is not None and (relation.blocks_related or ungrouped)
    spacing = relation.spacing if relation and not dependent else None
    splits = []
    for rows in parts:
        sizes = groups[rows].unique_consecutive(return_counts=True)[1]
        independent = torch.arange(0, len(rows), spacing) if spacing else sizes.cumsum(0) - sizes
        splits.append(
            Split(x=torch.from_numpy(domain.x[rows.numpy()]), origins=rows, independent=independent)
        )
    return splits, dependent


def independent_rows(splits: Sequence[Split], most: int) -> Tensor:
    """Up to `most` rows that are independent of each other, from all the splits."""
    return torch.cat([split.x[split.independent[: most // len(splits)]] for split in splits])


def check_deformable(domain: Rows, rows: int, settings: CertifySettings) -> None:
    """Refuse data from which `deformed` cannot draw splits of `rows` rows in all."""
    if not domain.images:
        raise InputError(f"augment deforms images, and {domain.name} is a table")
    if domain.groups is not None:
        raise InputError("augment draws every row independently, so it takes no group")
    _check_size("the augmented data", rows, rows // split_count(settings.delta), settings)


def deformed_rows(images: Tensor, rows: int, seed: int) -> Tensors:
    """The unit that draws `rows` of the images with replacement, and deforms each."""
    generator = stream(seed)
    origins = torch.randint(len(images), (rows,), generator=generator)
    chunks = origins.split(max(1, _VALUES_A_CHUNK // images[0].numel()))
    return {"x": torch.cat([deform(images[c], generator) for c in chunks]), "origins": origins}


def deformed(domain: Rows, rows: int, settings: CertifySettings, each: RunEach) -> list[Split]:
    """Splits of `rows` independent draws in all, each a random image that is randomly deformed."""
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
        Split(x=images, origins=sources, independent=every_row)
        for images, sources in zip(x.chunk(count), origins.chunk(count), strict=True)
    ]


def dependence_notices(domain: Rows) -> list[Notice]:
    """Say which rows were found to be related, or else warn of repeats that no group holds."""
    if domain.relation:
        return related_notices([domain])
    repeats = domain.repeats()
    message = (
        f"{repeats:,} of {len(domain):,} rows repeat an earlier row. If they are copies and not "
        "independent draws, the result is about this sample and not its source: remove them, or "
        "keep related rows together with --group"
    )
    return [Notice(code="repeated-rows", message=message)] if repeats else []


def deform(images: Tensor, generator: Generator) -> Tensor:
    """Warp each image by a smooth random field, shift it, and thicken or thin its strokes.

    This follows InfiMNIST (Loosli, Canu and Bottou 2007). `images` is (rows, channels, height,
    width), and keeps its shape and type. Every deformation is as likely as its mirror image, so a
    mirror symmetry of the data survives.
    """
    rows, _, height, width = images.shape
    knots = torch.randn(rows, 2, _KNOTS, _KNOTS, generator=generator).to(images.device)
    uniform = (2 * torch.rand(rows, 3, 1, 1, generator=generator) - 1).to(images.device)
    shift, thickness = uniform[:, :2] * _SHIFT, uniform[:, 2:] * _THICKNESS

    field = F.interpolate(knots * _FIELD, (height, width), mode="bicubic", align_corners=True)
    identity = torch.eye(2, 3, device=images.device)[None]
    grid = F.affine_grid(identity, [1, 1, height, width], align_corners=False)
    grid = grid + (field + shift).permute(0, 2, 3, 1)
    warped = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)

    # Thickening moves towards the brightest neighbour, and thinning towards the darkest.
    sign = thickness.sign()
    warped = warped.lerp(sign * F.max_pool2d(sign * warped, 3, 1, 1), thickness.abs())
    return (warped if images.is_floating_point() else warped.round()).to(images.dtype)
