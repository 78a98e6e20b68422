"""Prepare the domains for `invariant`: one input format, held-out rows, and hidden labels.

Which rows are held out depends on whether they have a label, but not on its value. The one
exception is that labels show when rows are alike only because they are of one class.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from raydal.data.dependence import related_notices, with_related_rows
from raydal.data.labels import codes, label_key, named_if_common
from raydal.data.limits import FEWEST_ROWS, MOST_CLASSES
from raydal.data.pixels import LARGEST_SIDE, as_pixels, image_size
from raydal.data.roles import ColumnType
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.features.coding_choice import pool
from raydal.features.images import Format, fitting_scale, largest_value, pixel_units
from raydal.features.scaling import Scaling
from raydal.invariance.model import DomainRows
from raydal.invariance.settings import FEWEST_HELD_OUT, InvariantSettings
from raydal.nn.training import stream
from raydal.records import Notice, data_notices
from raydal.runs.predictor import Embedder, ImageFormat, Reading
from raydal.sampling import derive

_SCALING_ROWS = 20_000


class Split(NamedTuple):
    """How a domain's rows are used. Each field holds row numbers, in random order."""

    train: Tensor
    shown: Tensor
    """The rows of `train` whose labels training sees."""
    held_out: Tensor
    """The rows that only measure the result, labelled ones first."""
    validation: Tensor
    """Labelled rows that were taken out of `train`, so that a sweep can score the model."""
    repeats: Tensor
    """Copies of held-out rows, and other rows of their groups. They are not trained on, since that
    would hide those rows' errors."""


def draw_splits(domains: Sequence[Rows], settings: InvariantSettings) -> list[Split]:
    """Split every domain at random, and keep each group of related rows on one side.

    No domain trains on a copy of any domain's held-out row, or on a row of a held-out subject.
    """
    seeds = (derive(settings.seed, "split", number) for number in range(len(domains)))
    orders = [
        (domain, torch.randperm(len(domain), generator=stream(seed)))
        for domain, seed in zip(domains, seeds, strict=True)
    ]
    held_out = [_held_out(*order, settings) for order in orders]
    taken = [domain.take(rows.numpy()) for domain, rows in zip(domains, held_out, strict=True)]
    fingerprints = np.hstack([each.fingerprints for each in taken])
    subjects = pa.chunked_array([_group_names(d) for d in taken if d.has_subjects], pa.string())
    splits = []
    for (domain, order), rows in zip(orders, held_out, strict=True):
        related = np.isin(domain.fingerprints, fingerprints) & domain.varied
        if domain.has_subjects:
            related |= pc.is_in(_group_names(domain), subjects).to_numpy(zero_copy_only=False)
        elif domain.groups is not None:
            related |= np.isin(units := domain.independent_units(), units[rows.numpy()])
        splits.append(_split(domain, order, rows, torch.from_numpy(related), settings))
    return splits


def _has_label(domain: Rows) -> Tensor:
    if domain.labels is None:
        return torch.zeros(len(domain), dtype=torch.bool)
    return torch.from_numpy(domain.labels.is_valid().to_numpy(zero_copy_only=False))


def _group_names(domain: Rows) -> pa.Array:
    assert domain.groups is not None
    return domain.groups.cast(pa.string())


def _first_groups(domain: Rows, rows: Tensor, count: int, seed: int) -> Tensor:
    """Take `count` of the `rows`, from as few random groups as possible, and keep their order.

    A group's turn depends only on its name and the `seed`, so that domains that share a subject
    hold it out together.
    """
    if domain.groups is None or not count:
        return rows[:count]
    coded = _group_names(domain).take(rows.numpy()).dictionary_encode()
    turns = np.array([derive(seed, "groups", name) for name in coded.dictionary.to_pylist()])
    return rows[np.sort(turns[coded.indices.to_numpy()].argsort(kind="stable")[:count])]


def _held_out(domain: Rows, order: Tensor, settings: InvariantSettings) -> Tensor:
    """Choose the rows to hold out from the start of `order`, labelled and unlabelled separately.

    Among duplicates only one row may be chosen: the first that has a label.
    """
    known = _has_label(domain)
    preferred = (~known).argsort(stable=True).numpy()
    distinct = preferred[np.unique(domain.copies()[preferred], return_index=True)[1]]
    order = order[torch.isin(order, torch.from_numpy(distinct))]

    def some(rows: Tensor, fewest: int = 0) -> Tensor:
        count = max(int(settings.held_out * len(rows)), fewest)
        return _first_groups(domain, rows, count, settings.seed)[: settings.held_out_rows]

    labelled, rest = some(order[known[order]]), order[~known[order]]
    if len(rest) < FEWEST_HELD_OUT - len(labelled):
        labelled = some(order[known[order]], FEWEST_HELD_OUT)
    return torch.cat([labelled, some(rest, FEWEST_HELD_OUT - len(labelled))])


def _split(
    domain: Rows, order: Tensor, held_out: Tensor, related: Tensor, settings: InvariantSettings
) -> Split:
    """Divide the rows that are not held out. `related` masks those that would give them away."""
    order = order[~torch.isin(order, held_out)]
    train = order[~related[order]]
    if not len(train) and domain.groups is not None:
        raise InputError(f"{domain.name} has too few groups: none is left beside the held-out ones")
    if not len(train):
        raise InputError(f"{domain.name}: every row is a copy of a held-out one: lower held_out")
    shown = train[_has_label(domain)[train]][: settings.labels][: settings.rows]
    count = int(settings.validation * len(shown))
    validation = _first_groups(domain, shown, count, settings.seed)[: settings.held_out_rows]
    units = torch.from_numpy(domain.independent_units())
    if torch.isin(units[shown], units[validation]).all():
        units = torch.from_numpy(domain.copies())  # One group holds all the labels.
    train, shown = (rows[~torch.isin(units[rows], units[validation])] for rows in (train, shown))
    unshown = ~torch.isin(train, shown)
    kept = ~unshown | (unshown.cumsum(0) <= settings.rows - len(shown))
    return Split(
        train=train[kept],
        shown=shown,
        held_out=held_out,
        validation=validation,
        repeats=order[related[order]],
    )


@dataclass(frozen=True)
class Problem:
    """The domains in one format, with their splits and what a predictor needs to read new rows."""

    domains: list[Rows]
    splits: list[Split]
    classes: pa.Array
    """The classes that training sees."""
    shape: tuple[int, ...]
    """The shape of a row that a network reads."""
    scales: list[float | None]
    """The number by which each domain's pixels are divided. None for tables."""
    scaling: Scaling | None
    """The standardisation that all tables share. None for images."""
    reading: Reading
    protocol: str
    """A description of the input, for the summary."""
    columns: list[ColumnType]
    notices: list[Notice]

    def labels(self, domain: int, rows: Tensor) -> Tensor:
        """The class numbers of `rows`. −1 is no label, and `len(classes)` is an unseen class."""
        return torch.from_numpy(self.domains[domain].codes(self.classes))[rows]

    def format(self, domain: int) -> Format | None:
        """The conversion from a domain's stored images to network input. None for tables."""
        scale = self.scales[domain]
        return None if scale is None else Format(scale, self.shape)

    def rows(self, domain: int, rows: Tensor) -> DomainRows:
        """Select rows of a domain, with their labels. Tables are standardised here."""
        x = self.domains[domain].x[rows.numpy()]
        return DomainRows(
            x=torch.from_numpy(self.scaling(x) if self.scaling else x),
            labels=self.labels(domain, rows),
            format=self.format(domain),
        )

    def training_rows(self, domain: int) -> DomainRows:
        """The rows to train on, with only the labels that training may see."""
        split = self.splits[domain]
        rows = self.rows(domain, split.train)
        return rows._replace(labels=rows.labels.where(torch.isin(split.train, split.shown), -1))


def with_distinct_names(domains: Sequence[Rows]) -> list[Rows]:
    """The domains, numbered where their names repeat: two files may both be data.csv."""
    counts = Counter(domain.name for domain in domains)
    return [
        replace(domain, name=f"{domain.name} ({number})") if counts[domain.name] > 1 else domain
        for number, domain in enumerate(domains, 1)
    ]


def check(domains: Sequence[Rows]) -> None:
    """Refuse domains that are too small, that mix images with tables, or that have no classes."""
    for domain in domains:
        if len(domain) < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few rows: {len(domain)}, and at least {FEWEST_ROWS} are "
                "needed"
            )
        if domain.images != domains[0].images:
            images, table = sorted((domain, domains[0]), key=lambda each: not each.images)
            raise InputError(f"{images.name} holds images, and {table.name} a table")
    for domain in [each for each in domains if each.labels is not None] or domains:
        domain.classes()


def prepare(
    domains: Sequence[Rows], settings: InvariantSettings, embedder: Embedder | None = None
) -> Problem:
    """Bring the domains into one format, split their rows, and find the classes.

    If the domains hold the embeddings of a pretrained model, `embedder` names that model.
    """
    lead = max(domains, key=lambda d: (d.named, bool(d.layout and d.layout.role("label"))))
    scales: list[float | None] = [None] * len(domains)
    columns: list[ColumnType] = []
    if lead.images:
        domains, format = _in_one_format(domains, settings.image_size)
        domains = _with_groups(domains, settings)
        units = [format.scale, *format.smaller_scales]
        scales = [fitting_scale(largest_value(domain.x), units) for domain in domains]
        reading = Reading(pixels=format.shape, format=format, windows=lead.windows)
        shape = format.shape
        protocol = "images of {} × {} × {}".format(*shape)
    else:
        domains, (coding,), columns, _ = pool(_with_groups(domains, settings), lead)
        domains = list(map(coding, domains))
        reading = Reading(
            layout=lead.layout, embedder=embedder, coding=coding, windows=lead.windows
        )
        shape = domains[0].x.shape[1:]
        protocol = f"features of {embedder.name}; " if embedder else ""
        protocol += f"{shape[0]:,} columns, standardised over all domains together"

    notices = data_notices(*(each.notes for each in domains))
    try:
        classes = _classes(domains, splits := draw_splits(domains, settings))
        notices += related_notices(domains)
    except InputError:
        # Groups that were only inferred must not make a job fail.
        if not (names := [each.name for each in domains if each.relation]):
            raise
        domains = [replace(d, groups=None, relation=None) if d.relation else d for d in domains]
        classes = _classes(domains, splits := draw_splits(domains, settings))
        message = (
            f"the rows of {listed(names)} are related, but their groups are too few to hold some "
            "out, so the accuracy may be too high: add rows or labels of other subjects"
        )
        notices.append(Notice(code="related-rows", message=message))
    if settings.labels:
        protocol += f"; all but {settings.labels:,} labels a domain hidden"
    scaling = None if lead.images else _scaling(domains, splits)
    problem = Problem(
        domains=domains,
        splits=splits,
        classes=classes,
        shape=shape,
        scales=scales,
        scaling=scaling,
        reading=reading,
        protocol=protocol,
        columns=columns,
        notices=notices,
    )
    return replace(problem, notices=notices + _notices(problem, settings.labels))


def _with_groups(domains: Sequence[Rows], settings: InvariantSettings) -> list[Rows]:
    return with_related_rows(domains) if settings.check_order else list(domains)


def _in_one_format(domains: Sequence[Rows], side: int | None) -> tuple[list[Rows], ImageFormat]:
    """Decode the images, and choose one size, number of channels and pixel scale for them all."""
    sizes = (image_size(domain, LARGEST_SIDE) for domain in domains)
    size = (side, side) if side else tuple(map(max, *sizes))
    # Files go straight to that size, as they will when the run predicts.
    decoded = [as_pixels(domain, shape=size) for domain in domains]
    channels = max(domain.x.shape[1] for domain in decoded)
    for domain in decoded:
        if domain.x.shape[1] not in (1, channels):
            raise InputError(
                f"the domains' channels do not match: {domain.name} has {domain.x.shape[1]}, "
                f"and another has {channels}"
            )
    scale, *smaller = pixel_units(largest_value(domain.x) or 1.0 for domain in decoded)
    return decoded, ImageFormat(
        scale=scale,
        smaller_scales=tuple(smaller),
        shape=(channels, *size),
        in_bytes=any(domain.x.dtype == np.uint8 for domain in decoded),
    )


def _classes(domains: Sequence[Rows], splits: Sequence[Split]) -> pa.Array:
    """The training classes in order of appearance, spelt as in the first domain that has them."""
    found: list[object] = []
    for domain, split in zip(domains, splits, strict=True):
        if domain.labels is not None:
            labels = domain.labels.take(split.shown.numpy()).unique()
            known = pa.array([str(label) for label in found], pa.string())
            found += labels.filter(codes(labels, known) == len(known)).to_pylist()
    shown = sum(len(split.shown) for split in splits)
    if len(found) < 2:
        raise InputError(
            f"the {shown:,} labels to train on hold {listed(found) or 'no class'}: "
            "it takes two classes or more"
        )
    if len(found) > min(max(shown / 2, FEWEST_ROWS), MOST_CLASSES):
        raise InputError(
            f"the domains have {len(found):,} different labels in {shown:,} rows: raydal takes up "
            f"to {MOST_CLASSES:,} classes, with two rows or more a class, and no continuous label"
        )
    return pa.array(found if len(set(map(type, found))) == 1 else list(map(str, found)))


def _scaling(domains: Sequence[Rows], splits: Sequence[Split]) -> Scaling:
    """One standardisation, in which each domain counts equally. It leaves the shift in place."""
    samples = [
        domain.x[split.train[:_SCALING_ROWS].numpy()].astype(float)
        for domain, split in zip(domains, splits, strict=True)
    ]
    weights = np.hstack([np.full(len(x), 1 / len(x)) for x in samples])
    scaling = Scaling.fit(np.vstack(samples), weights)
    if np.isinf(scaling.deviation).all():
        raise InputError("all training rows are the same: check how the data were saved")
    return scaling


def _notices(problem: Problem, wanted: int | None) -> list[Notice]:
    """Warnings about each domain's labels. `wanted` is the setting `labels`."""
    notices = []

    def warn(code: str, message: str) -> None:
        notices.append(Notice(code=code, message=message))

    if len(problem.classes) > 2 and label_key(-1) in map(label_key, problem.classes.to_pylist()):
        warn("data", "the label -1 counts as a class: for a row without a label, leave it empty")
    for number, (domain, split) in enumerate(zip(problem.domains, problem.splits, strict=True)):
        counts = problem.labels(number, split.shown).bincount(minlength=len(problem.classes))
        if not len(split.shown):
            warn(
                "unlabelled-domain",
                f"{domain.name} has no labels, so nothing shows whether its classes were matched "
                "to the right ones: label a few of its rows",
            )
        elif absent := problem.classes.filter((counts == 0).numpy()).to_pylist():
            warn(
                "absent-classes",
                f"{domain.name} has no training label of {listed(absent)}: add some if it has "
                "such rows",
            )
        if wanted and 0 < len(split.shown) + len(split.validation) < wanted:
            warn("data", f"{domain.name} has only {len(split.shown):,} labels to train on")
        if (repeats := len(split.repeats)) and domain.groups is None:
            warn("data", f"{domain.name}: {repeats:,} copies of held-out rows are not trained on")
        unknown = split.held_out[problem.labels(number, split.held_out) == len(problem.classes)]
        if len(unknown) and domain.labels is not None:
            names = named_if_common(domain.labels.take(unknown.numpy()))
            warn(
                "unseen-classes",
                f"{len(unknown):,} held-out rows of {domain.name} have a label that no training "
                f"row has{names}, and count as errors",
            )
    return notices
