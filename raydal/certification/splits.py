"""Make the independent samples, or *splits*, that Algorithm 1 compares.

`grouping` finds the rows that must stay together, such as duplicates or stretches of a time series,
and `cut` deals them to the splits. Alternatively, `deformed` draws each split anew from randomly
deformed images.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.fft
import scipy.stats
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.certification.certificate import split_count, split_rows
from raydal.certification.settings import CertifySettings
from raydal.data.dependence import copied_share
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.nn.checkpoints import Tensors
from raydal.nn.training import stream
from raydal.records import Notice, notices
from raydal.sampling import assign_folds, derive
from raydal.units import Unit

_FEWEST_ROWS = 10
_LAGS_A_BLOCK = 10
"""A block of a series is this many correlation lengths long, so that its ends matter little."""
_FEWEST_BLOCKS_A_SPLIT = 3
"""With fewer blocks in a split, the series is too short to show its correlation length."""
_VALUES_A_UNIT = 1 << 24
_VALUES_A_CHUNK = 1 << 18
RunEach = Callable[[Sequence[Unit[Tensors]]], Iterable[tuple[int, Tensors]]]
"""A function that runs units, and yields each one's number and result as it finishes."""

_SERIES_ROWS, _SERIES_COLUMNS = 100_000, 48
_INDEPENDENT_BELOW = 0.05
"""Rows count as independent at the lag where their autocorrelation falls below this."""
_SORTED_FROM = 0.8
"""A column is sorted if the signs of its steps have this mean: nine in ten go the same way."""
_FEWEST_BLOCKS = 50
"""The fewest blocks from which the variance of block means is estimated."""
_CLIPPED_AT = 4.0
"""The squared step between block means is clipped at this value: two standard deviations."""
_STANDARD_ERRORS = 5.0
"""The threshold of the test for dependence. It is high because up to a hundred signals are tested,
each at several block lengths."""
_LEAST_EXCESS = 0.2
"""The least excess variance of block means that counts. A correlation of 0.1 between neighbours
gives about this much, and would not affect a certificate."""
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


class Grouping(NamedTuple):
    """Which rows must stay in one split."""

    groups: Tensor
    """The number of each row's group, from 0."""
    spacing: int | None = None
    """The distance at which rows within a block of a series are independent. None for other
    groups."""
    notices: Sequence[Notice] = ()
    dependent: bool = False
    """Whether the groups still depend on each other, so that no certificate holds."""


def grouping(domain: Rows, settings: CertifySettings) -> Grouping:
    """Group the rows by the user's groups, or else in blocks of a series, or else by duplicates."""
    count = split_count(settings.delta)
    if domain.groups is not None:
        numbers = domain.groups.cast(pa.string()).dictionary_encode().indices.to_numpy()
        if (total := int(numbers.max()) + 1) < count:
            raise InputError(f"{domain.name} has too few groups: {total}, for {count} splits")
        return Grouping(torch.tensor(numbers, dtype=torch.int64), notices=_repeated_rows(domain))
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
    lag = correlation_length(distinct.x, labels) if settings.check_order else 1
    if lag == 1:
        return Grouping(torch.from_numpy(groups), notices=found or _repeated_rows(domain))
    per_split = len(distinct) // (count * _LAGS_A_BLOCK * lag)
    dependent = per_split < _FEWEST_BLOCKS_A_SPLIT
    blocks = count * max(per_split, _FEWEST_BLOCKS_A_SPLIT)
    consequence = (
        "the splits are not independent"
        if dependent
        else f"they are split in blocks of {len(distinct) // blocks:,}"
    )
    message = (
        f"rows up to {lag:,} apart are alike, as in a time series, so {consequence}. If they are "
        "independent and only sorted, pass --set check_order=false"
    )
    return Grouping(
        groups=torch.from_numpy(assign_folds(groups, blocks, consecutive=True)),
        spacing=None if dependent else math.ceil(lag * len(domain) / len(distinct)),
        notices=[*found, Notice(code="ordered-rows", message=message)],
        dependent=dependent,
    )


def _check_size(name: str, rows: int, smallest: int, settings: CertifySettings) -> None:
    count, fewest = split_count(settings.delta), max(_FEWEST_ROWS, 2 * (settings.dim or 0))
    if smallest < fewest:
        raise InputError(
            f"{name} has too few rows: {count} splits need {fewest} each, "
            f"and the smallest split of its {rows:,} has {smallest}"
        )


def cut(domain: Rows, settings: CertifySettings, grouped: Grouping) -> list[Split]:
    """Deal the groups to the splits at random, and refuse splits that are too small."""
    groups, spacing, count = grouped.groups, grouped.spacing, split_count(settings.delta)
    parts = split_rows(groups, count, stream(derive(settings.seed, "splits")))
    _check_size(domain.name, len(domain), min(map(len, parts)), settings)
    splits = []
    for rows in parts:
        sizes = groups[rows].unique_consecutive(return_counts=True)[1]
        independent = torch.arange(0, len(rows), spacing) if spacing else sizes.cumsum(0) - sizes
        splits.append(
            Split(x=torch.from_numpy(domain.x[rows.numpy()]), origins=rows, independent=independent)
        )
    return splits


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


def _repeated_rows(domain: Rows) -> list[Notice]:
    """A warning if rows repeat, unless their groups keep them together."""
    repeats = domain.repeats()
    message = (
        f"{repeats:,} of {len(domain):,} rows repeat an earlier row. If they are copies and not "
        "independent draws, the result is about this sample and not its source: remove them, or "
        "keep related rows together with --group"
    )
    return [Notice(code="repeated-rows", message=message)] if repeats else []


def correlation_length(x: np.ndarray, labels: np.ndarray) -> int:
    """The lag at which the rows of `x` are no longer autocorrelated: 1 if they are independent.

    Sorting alone does not count as dependence, whether by the `labels`, by a column, or into a few
    long runs.
    """
    signals = _signals(
        x[:_SERIES_ROWS].reshape(min(len(x), _SERIES_ROWS), -1), labels[:_SERIES_ROWS]
    )
    signals = signals[_persistent(signals)]
    if not len(signals):
        return 1
    rows = signals.shape[1]
    power = np.abs(scipy.fft.rfft(signals, 2 * rows)) ** 2
    covariances = scipy.fft.irfft(power)[:, :rows]
    uncorrelated = covariances < _INDEPENDENT_BELOW * covariances[:, :1]
    return max(2, int(uncorrelated.argmax(1).max()))


def _signals(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The (signals, rows) series to test: the ranks of unsorted columns, and their extremeness."""
    varying = np.flatnonzero(x.min(0) < x.max(0))
    columns = x[:, varying[:: 1 + len(varying) // _SERIES_COLUMNS]].T.astype(float)
    steps = np.sign(np.diff(columns))
    columns = columns[np.abs(steps.sum(1)) < _SORTED_FROM * np.abs(steps).sum(1)]
    starts = np.flatnonzero(np.diff(labels)) + 1
    by_class = len(starts) < len(np.unique(labels))
    runs = np.split(columns, starts if by_class else [], axis=1)
    return np.hstack([_centred_ranks(run) for run in runs])


def _centred_ranks(columns: np.ndarray) -> np.ndarray:
    """Each column's ranks and their distances from the middle rank, all with a mean of 0."""
    ranks = scipy.stats.rankdata(columns, axis=1) / (columns.shape[1] + 1)
    both = np.vstack([ranks, np.abs(ranks - 0.5)])
    return np.asarray(both - both.mean(1, keepdims=True))


def _persistent(signals: np.ndarray) -> np.ndarray:
    """A mask of the signals whose successive block means differ more than independence allows."""
    count, rows = signals.shape
    variances = (np.diff(signals) ** 2).mean(1, keepdims=True).clip(min=1e-12)
    found, size = np.zeros(count, bool), 4
    while (blocks := rows // size) >= _FEWEST_BLOCKS:
        means = signals[:, : blocks * size].reshape(count, blocks, size).mean(2)
        # Clipped, the few steps between a sorted file's runs count for little.
        ratios = (size * np.diff(means) ** 2 / variances).clip(max=_CLIPPED_AT).mean(1)
        found |= ratios > 1 + max(_LEAST_EXCESS, _STANDARD_ERRORS / np.sqrt(blocks))
        size *= 4
    return found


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
