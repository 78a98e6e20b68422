"""From a source and a target to the problem that `adapt` gives its families."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Generator, Tensor

from raydal.adaptation.problem import Problem, Side
from raydal.adaptation.settings import AdaptSettings
from raydal.data.dependence import dependence_notices
from raydal.data.labels import label_key
from raydal.data.limits import FEWEST_ROWS, MOST_CLASSES
from raydal.data.pixels import as_pixels
from raydal.data.roles import ColumnType
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.features.coding_choice import Coded, pair
from raydal.features.images import common_formats
from raydal.nn.training import stream
from raydal.records import Notice, data_notices
from raydal.runs.predictor import ImageFormat, Reading
from raydal.sampling import FOLDS, derive

_SAMPLE_ROWS = (5000, 100_000)
_SAMPLE_VALUES, _SAMPLE_PROBABILITIES = 60_000_000, 2_000_000
_SAMPLE_FEATURES = 16_000_000
"""The values of a sample that its coding widens, so that a small file needs little memory."""
_MOST_SPARE_ROWS = 10_000
"""They measure a share among the rows outside the sample to within about 0.01."""


class Prepared(NamedTuple):
    """A problem, and what a run must know of how it was made."""

    problem: Problem
    rows: Tensor
    """Which of the target's rows the problem holds."""
    classes: pa.Array
    protocol: str
    reading: Reading
    columns: list[ColumnType]
    notices: list[Notice]


def check(source: Rows, target: Rows) -> None:
    """Refuse too few rows, and labels that are not classes."""
    classes = source.classes()
    labelled = int((source.codes(classes) >= 0).sum())
    if len(classes) == 1:
        raise InputError(f'{source.name} has one class only, "{classes[0]}": it needs two or more')
    for domain, rows, kind in [(source, labelled, "labelled rows"), (target, len(target), "rows")]:
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few {kind}: {rows}, where {FEWEST_ROWS} are the fewest"
            )
    if len(classes) > min(labelled / 2, MOST_CLASSES):
        raise InputError(
            f"{source.name} has {len(classes):,} different labels in {labelled:,} rows: raydal "
            f"takes up to {MOST_CLASSES:,} classes, with two rows or more a class on average, "
            "and no continuous label"
        )


def prepare(
    source: Rows, target: Rows, settings: AdaptSettings, labelled: np.ndarray | None = None
) -> Prepared:
    """Pair the domains' columns or formats, draw a sample of each, and assign its folds.

    The target's sample holds its `labelled` rows.
    """
    source, target = (as_pixels(domain, settings.image_size) for domain in (source, target))
    pixels = target.x.shape[1:] if target.images else None
    reading = Reading(layout=target.layout, windows=target.windows, pixels=pixels)
    coded = Coded([source, target], [], [])
    if not (source.images and target.images):
        coded = pair(source, target)
        reading = reading.model_copy(update={"coding": coded.codings[1]})
    (source, target), codings, columns, match = coded

    classes, generator = source.classes(), stream(derive(settings.seed, "samples"))
    labels = torch.from_numpy(source.codes(classes))
    coded_width = max((len(each.features) for each in codings), default=0)
    most = _sample_size(max(source.width, target.width), coded_width, len(classes))
    drawn = _sample(labels, most, generator)
    spare = min(most // FOLDS, _MOST_SPARE_ROWS)
    rows = drawn, torch.randperm(len(target), generator=generator)[: most + spare]
    if labelled is not None:
        _include(rows[1], torch.from_numpy(labelled), most)
    samples = source.take(rows[0].numpy()), target.take(rows[1].numpy())
    numeric = [coding(each) for coding, each in zip(codings, samples, strict=False)] or samples
    x = [torch.from_numpy(sample.x) for sample in numeric]

    steps = []
    if not codings:
        formats = common_formats(*x)
        x = [format(images) for format, images in zip(formats, x, strict=True)]
        match = "place" if x[0].shape[1:] == x[1].shape[1:] else None
        saved = ImageFormat(**formats[1]._asdict(), in_bytes=target.x.dtype == np.uint8)
        reading = reading.model_copy(update={"format": saved})
        steps = ["each domain's pixels divided by their largest value"] + [
            f"{domain.name} enlarged to {saved.shape[1]} × {saved.shape[2]}"
            for domain in (source, target)
            if domain.x.shape[2:] != saved.shape[1:]
        ]
    elif match:
        count = len(codings[0].inputs)
        steps = [f"{count:,} column{'s' * (count > 1)} paired by {match}"]

    folds = _source_folds(samples[0], labels[rows[0]]), _target_folds(samples[1])
    sides = [Side(x[n], folds[n], settings.rows, group_numbers(samples[n])) for n in (0, 1)]
    sides[1] = sides[1]._replace(spare=spare * (len(rows[1]) < len(target)))
    for domain, side in zip((source, target), sides, strict=True):
        if (side.x[side.train()] == side.x[side.train()[0]]).all():
            raise InputError(f"{domain.name}: all training rows are the same")
    steps.append(f"members see {len(x[0]):,} and {len(sides[1].known):,} rows")
    if settings.rows:
        steps[-1] += f", and train on at most {settings.rows:,} of each"
    notices = data_notices(source.notes, target.notes) + _notices(source, labels, classes)
    notices += dependence_notices(source, labels.numpy())
    order = torch.tensor(pc.sort_indices(classes).to_pylist())
    typed = coded._replace(domains=list(samples)) if codings else None
    problem = Problem(sides[0], labels[rows[0]], sides[1], order, match, settings, typed=typed)
    return Prepared(problem, rows[1], classes, "; ".join(steps), reading, columns, notices)


def _sample_size(width: int, coded_width: int, classes: int) -> int:
    """The most rows of a domain. More would cost each worker memory, and barely change a member."""
    fewest, most = _SAMPLE_ROWS
    if coded_width > width:
        most = min(most, _SAMPLE_FEATURES // coded_width)
    return max(fewest, min(most, _SAMPLE_VALUES // width, _SAMPLE_PROBABILITIES // classes))


def _sample(labels: Tensor, most: int, generator: Generator) -> Tensor:
    """Labelled rows in random order: `most` of them, and a few more where a class has too few."""
    order = torch.randperm(len(labels), generator=generator)
    order = order[labels[order] >= 0]
    taken = torch.arange(len(order)) < most
    counts = labels[order[:most]].bincount(minlength=int(labels.max()) + 1)
    for rare in (counts < FOLDS).nonzero()[:, 0]:
        taken[(labels[order] == rare).nonzero()[:FOLDS, 0]] = True
    return order[taken]


def _include(sample: Tensor, rows: Tensor, known: int) -> None:
    """Put those of the `rows` that the `sample` lacks in place of its last `known` ones."""
    lacking, free = rows[~torch.isin(rows, sample)], (~torch.isin(sample[:known], rows)).nonzero()
    sample[free.flip(0)[: len(lacking), 0]] = lacking


def group_numbers(domain: Rows) -> Tensor | None:
    """A number for each row's group, if it has groups."""
    return None if domain.groups is None else torch.from_numpy(domain.independent_units())


def _source_folds(sample: Rows, labels: Tensor) -> Tensor:
    units = torch.from_numpy(sample.independent_units())
    folds = _folds(units, labels)
    if sample.groups is not None and not _can_hold_out(folds):
        raise InputError(
            f"{sample.name} has too few groups: {len(units.unique())}, for {FOLDS} folds of "
            f"{FEWEST_ROWS // FOLDS} rows or more"
        )
    return folds


def _target_folds(sample: Rows) -> Tensor:
    """By groups if there are enough. The target may well be a single one."""
    rows, groups = torch.arange(len(sample)), group_numbers(sample)
    folds = _folds(rows if groups is None else groups, torch.zeros_like(rows))
    return folds if _can_hold_out(folds) else rows % FOLDS


def _can_hold_out(folds: Tensor) -> bool:
    return bool(folds.bincount(minlength=FOLDS).min() >= FEWEST_ROWS // FOLDS)


def _folds(units: Tensor, labels: Tensor) -> Tensor:
    """Stratified folds. The rows of a unit, a group or copies of a row, would hide its errors."""
    distinct = units.unique()
    folds = torch.empty_like(labels)
    folds[distinct[labels[distinct].argsort(stable=True)]] = torch.arange(len(distinct)) % FOLDS
    return folds[units]


def _notices(source: Rows, labels: Tensor, classes: pa.Array) -> list[Notice]:
    notices = []
    if unused := int((labels < 0).sum()):
        message = (
            f"{unused:,} rows of {source.name} have no label, and are unused: if they are rows to "
            "label, move them to the target"
        )
        notices.append(Notice(code="unlabelled-source-rows", message=message))
    rare = classes.filter((labels[labels >= 0].bincount() < FOLDS).numpy()).to_pylist()
    if rare:
        message = (
            f"{source.name} has under {FOLDS} rows, too few to learn from, of {listed(rare)}: add "
            "rows, or merge such classes"
        )
        notices.append(Notice(code="rare-classes", message=message))
    spellings = Counter(map(label_key, classes.to_pylist()))
    if alike := [label for label in classes.to_pylist() if spellings[label_key(label)] > 1]:
        message = f"{source.name}: these labels differ only in spelling, and are separate classes"
        notices.append(Notice(code="data", message=f"{message}: {listed(alike)}"))
    return notices
