"""From a source and a target to the `Problem` that the families get: coding, samples and folds."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydal.arrays import in_chunks
from raydal.data.dependence import independent_rows, related_notices, with_related_rows
from raydal.data.labels import label_key
from raydal.data.limits import FEWEST_ROWS
from raydal.data.matching import Match
from raydal.data.pixels import as_pixels
from raydal.data.roles import ColumnType
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.families.problem import DomainSample, Problem
from raydal.families.settings import AdaptSettings
from raydal.features.coding_choice import Coded, pair
from raydal.features.images import common_formats
from raydal.features.scaling import FeatureOrigins, moments
from raydal.records import Notice, data_notices, notices
from raydal.runs.predictor import ImageFormat, Reading
from raydal.sampling import FOLDS, assign_folds, generator
from raydal.tasks.choice import task_of
from raydal.tasks.contract import Task

_SAMPLE_ROWS = (5000, 100_000)
"""The limit on a domain's sample lies in this range. More rows would cost each worker memory, and
barely change a member."""
_SAMPLE_VALUES, _SAMPLE_PROBABILITIES = 60_000_000, 2_000_000
_SAMPLE_FEATURES = 16_000_000
"""The values of a sample that its coding widens, so that a small file needs little memory."""
_MOST_FINE_TUNED = 10_000
_MOST_HOLDOUT_ROWS = 10_000
"""They measure a share among the rows outside the sample to within about 0.01."""
_COPY_WITHIN = 0.05
"""The standard deviations by which a copy may differ in each feature, as after rounding."""
_SEARCH_DIMS, _ROWS_FOR_CHANCE, _VALUES_A_CHUNK = 8, 2000, 1 << 20
_FEWEST_COPIES, _LEAST_COPIED = 3, 0.02
"""Fewer matches than these may be coincidences, and could not move an accuracy by much."""


class Prepared(NamedTuple):
    """A problem, and what a run must know of how it was made."""

    problem: Problem
    rows: np.ndarray
    """The numbers of the target's rows that the problem holds."""
    protocol: str
    reading: Reading
    columns: list[ColumnType]
    notices: list[Notice]
    target_groups: pa.Array | None = None
    """The groups of all the target's rows, whether they were given or inferred."""
    clumped: bool = False
    """Whether groups were inferred only because rows are nearly alike."""


def prepare(
    source: Rows, target: Rows, settings: AdaptSettings, labelled: np.ndarray | None = None
) -> Prepared:
    """Pair the domains' columns or formats, draw a sample of each, and assign its folds.

    The target's sample holds its `labelled` rows.
    """
    source, target = (as_pixels(d, settings.image_size) if d.files else d for d in (source, target))
    if settings.check_order:
        source, target = with_related_rows([source, replace(target, labels=None)])
    pixels = target.x.shape[1:] if target.images and not settings.pretrained else None
    reading = Reading(layout=target.layout, windows=target.windows, pixels=pixels)
    coded = None if source.images and target.images else pair(source, target)
    if coded:
        source, target = coded.domains

    task, rng = task_of(source, settings.metric), generator(settings.seed, "samples")
    labels = task.encode(source.labels, len(source))
    limit = sample_size(source, target, coded, task)
    source_rows = labelled_sample(task.strata(labels), limit, rng)
    holdout = min(limit // FOLDS, _MOST_HOLDOUT_ROWS)
    target_rows = rng.permutation(len(target))[: limit + holdout]
    if labelled is not None:
        include(target_rows, labelled, limit)
    samples = [source.take(source_rows), target.take(target_rows)]

    match: Match
    if coded:
        x = [coding(each).x for coding, each in zip(coded.codings, samples, strict=True)]
        reading = reading.model_copy(update={"coding": coded.codings[1]})
        match, count = coded.match, len(coded.codings[0].inputs)
        steps = (
            [f"{count:,} {'column' if count == 1 else 'columns'} paired by {match}"]
            if match
            else []
        )
    elif settings.pretrained:
        x, match, steps = [each.x for each in samples], "place", []
    else:
        formats = common_formats(*(each.x for each in samples))
        x = [format.on_array(each.x) for format, each in zip(formats, samples, strict=True)]
        saved = ImageFormat(**formats[1]._asdict(), in_bytes=target.x.dtype == np.uint8)
        reading = reading.model_copy(update={"format": saved})
        match = "place" if x[0].shape[1:] == x[1].shape[1:] else None
        steps = ["each domain's pixels divided by their largest value"] + [
            f"{domain.name} enlarged to {saved.shape[1]} × {saved.shape[2]}"
            for domain in (source, target)
            if domain.x.shape[2:] != saved.shape[1:]
        ]

    groups = [None if each.groups is None else each.independent_units() for each in samples]
    ours = DomainSample(
        x[0], _source_folds(samples[0], task.strata(labels[source_rows])), settings.rows, groups[0]
    )
    theirs = DomainSample(x[1], _target_folds(len(x[1]), groups[1]), settings.rows, groups[1])
    ours = ours._replace(independent_rows=independent_rows(source, source_rows))
    theirs = theirs._replace(independent_rows=independent_rows(target, target_rows))
    if len(target_rows) < len(target):
        theirs = theirs._replace(holdout=holdout)
    for domain, side in ((source, ours), (target, theirs)):
        if (side.x[side.train()] == side.x[side.train()[0]]).all():
            raise InputError(f"{domain.name}: all training rows are the same")
    steps.append(
        f"the models see {len(ours.x):,} source rows and {len(theirs.x) - theirs.holdout:,} target "
        "rows"
    )
    if settings.rows:
        steps[-1] += f", and train on at most {settings.rows:,} of each"

    typed = coded._replace(domains=samples) if coded else None
    return Prepared(
        problem=Problem(task, ours, labels[source_rows], theirs, match, settings, typed),
        rows=target_rows,
        protocol="; ".join(steps),
        reading=reading,
        columns=coded.columns if coded else [],
        notices=[
            *data_notices(source.notes, target.notes),
            *label_notices(source.name, labels, task),
            *related_notices([source, target]),
        ],
        target_groups=target.groups,
        clumped=any(each.relation and each.relation.kind == "copies" for each in (source, target)),
    )


def sample_size(source: Rows, target: Rows, coded: Coded | None, task: Task) -> int:
    """The most rows of a domain that members see."""
    (fewest, most), width = _SAMPLE_ROWS, max(source.width, target.width)
    if coded and (features := max(len(each.features) for each in coded.codings)) > width:
        most = min(most, _SAMPLE_FEATURES // features)
    return max(
        fewest,
        min(most, _SAMPLE_VALUES // width, _SAMPLE_PROBABILITIES // len(task.coarse.classes)),
    )


def labelled_sample(labels: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Labelled rows in random order: up to `limit`, and a few more where a class has too few."""
    order = rng.permutation(len(labels))
    order = order[labels[order] >= 0]
    taken = np.arange(len(order)) < limit
    counts = np.bincount(labels[order[:limit]], minlength=labels.max() + 1)
    for rare in np.flatnonzero(counts < FOLDS):
        taken[np.flatnonzero(labels[order] == rare)[:FOLDS]] = True
    return order[taken]


def thinned(source: Rows, settings: AdaptSettings) -> Rows:
    """A large source cut to a sample, before its images become a backbone's large feature maps."""
    if len(source) <= _MOST_FINE_TUNED:
        return source
    task, rng = task_of(source, settings.metric), generator(settings.seed, "images to embed")
    strata = task.strata(task.encode(source.labels, len(source)))
    return source.take(np.sort(labelled_sample(strata, _MOST_FINE_TUNED, rng)))


def include(drawn: np.ndarray, rows: np.ndarray, usable: int) -> None:
    """Put the `rows` that were not `drawn` in place of the last `usable` ones that were."""
    lacking, free = rows[~np.isin(rows, drawn)], np.flatnonzero(~np.isin(drawn[:usable], rows))
    drawn[free[::-1][: len(lacking)]] = lacking


def _source_folds(sample: Rows, labels: np.ndarray) -> np.ndarray:
    """Stratified folds. A group, or the copies of a row, would hide its errors if it were split."""
    groups = sample.independent_units()
    folds = assign_folds(groups, strata=labels)
    if sample.relation:
        return usable_folds(folds, sample, labels)
    if sample.groups is not None and not _can_hold_out(folds):
        raise InputError(
            f"{sample.name} has too few groups: {len(np.unique(groups))}, for {FOLDS} folds of "
            f"{FEWEST_ROWS // FOLDS} rows or more"
        )
    return folds


def usable_folds(folds: np.ndarray, sample: Rows, labels: np.ndarray) -> np.ndarray:
    """Split inferred groups as far as training needs it, since they must not make a job fail.

    A class that lies in one fold could not be learnt while that fold is held out.
    """
    by_row = assign_folds(sample.copies(), strata=labels)
    folds_of_class = np.bincount(np.unique(labels * FOLDS + folds) // FOLDS)
    folds = np.where(folds_of_class[labels] > 1, folds, by_row)
    return folds if _can_hold_out(folds) else by_row


def _target_folds(rows: int, groups: np.ndarray | None) -> np.ndarray:
    """Folds of groups, if there are enough of them. The target may well be a single one."""
    if groups is not None and _can_hold_out(folds := assign_folds(groups)):
        return folds
    return assign_folds(np.arange(rows))


def _can_hold_out(folds: np.ndarray) -> bool:
    return bool(np.bincount(folds, minlength=FOLDS).min() >= FEWEST_ROWS // FOLDS)


def label_notices(name: str, labels: np.ndarray, task: Task) -> list[Notice]:
    strata = task.strata(labels)
    unused, counts = int((strata < 0).sum()), np.bincount(strata[strata >= 0])
    rare = [label for label, count in zip(task.classes, counts, strict=False) if count < FOLDS]
    spellings = Counter(map(label_key, task.classes))
    alike = [label for label in task.classes if spellings[label_key(label)] > 1]
    return notices(
        {
            "unlabelled-source-rows": unused
            and f"{unused:,} rows of {name} have no label, and are unused: if they are rows to "
            "label, move them to the target",
            "rare-classes": rare
            and f"in {name}, the classes {listed(rare)} have fewer than {FOLDS} rows each, too few "
            "to learn from: add rows, or merge such classes",
            "data": alike
            and f"{name}: these labels differ only in spelling, and are separate classes: "
            f"{listed(alike)}",
        }
    )


def source_copies(problem: Problem) -> np.ndarray:
    """The mask of the problem's target rows that repeat one of its source rows.

    The models were trained on those rows, so their accuracy there says nothing about any other row.
    In a table of few, coarse columns, rows are equal by coincidence, and new rows will be too. So
    matches count only if they are twice as common as among the source's own rows.
    """
    from scipy.spatial import KDTree  # slow to import

    none = np.zeros(len(problem.target.x), bool)
    if not problem.match:
        return none
    source, target = (x.reshape(len(x), -1) for x in (problem.source.x, _imputed_alike(problem)))
    mean, deviation = moments(source[:_ROWS_FOR_CHANCE])
    units, width = np.where(deviation > 0, deviation, 1), source.shape[1]
    # A random projection keeps a copy nearest to its original, and makes the search fast.
    axes = generator(problem.settings.seed, "copies").normal(size=(width, _SEARCH_DIMS))
    axes /= units[:, None] * math.sqrt(_SEARCH_DIMS * width)

    def projected(x: np.ndarray) -> np.ndarray:
        return in_chunks(lambda rows: (rows - mean) @ axes, x, _VALUES_A_CHUNK)

    def matches(x: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        found = nearest < len(source)
        for rows in np.array_split(np.flatnonzero(found), 1 + x.size // _VALUES_A_CHUNK):
            found[rows] = (np.abs(x[rows] - source[nearest[rows]]) <= _COPY_WITHIN * units).all(1)
        return found

    tree, few = KDTree(projected(source), balanced_tree=False), source[:_ROWS_FOR_CHANCE]
    copies = matches(target, tree.query(projected(target), distance_upper_bound=_COPY_WITHIN)[1])
    first, second = tree.query(projected(few), 2, distance_upper_bound=_COPY_WITHIN)[1].T
    by_chance = matches(few, np.where(first == np.arange(len(few)), second, first)).mean()
    enough = copies.sum() >= _FEWEST_COPIES and copies.mean() >= 2 * by_chance + _LEAST_COPIED
    return copies if enough else none


def _imputed_alike(problem: Problem) -> np.ndarray:
    """The target's features, with missing numbers filled in as the source's were."""
    x, coded = problem.target.x, problem.coded
    if not coded or not coded.domains[1].gaps.any():
        return x
    x, columns = x.copy(), FeatureOrigins.of(coded.codings[1]).column
    for number, (ours, theirs) in enumerate(zip(*(c.inputs for c in coded.codings), strict=True)):
        if theirs.kind == "number":
            missing = np.isnan(coded.domains[1].x[:, theirs.place])
            x[missing, columns.searchsorted(number)] = ours.fill
    return x
