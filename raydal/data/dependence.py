"""Find the rows that depend on each other, so that every split can keep them together.

A model that is tested on a patient's third visit, after training on the first two, looks better
than it is on a new patient. `with_related_rows` gives such rows `Rows.groups`, from the first of
these that it finds: a column of repeated ids, a series, near-copies, or exact copies.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydal import stats
from raydal.data import near_copies
from raydal.data.identifiers import FEWEST_SUBJECTS, names_ids, names_subjects, names_times, row_ids
from raydal.data.roles import find
from raydal.data.rows import Relation, Rows
from raydal.data.series import correlation_length
from raydal.records import Notice
from raydal.sampling import FOLDS

_SAMPLE_ROWS = 20_000
_REPEATS_FROM = 0.05
"""The fraction of repeated rows from which they matter. Fewer barely change the sampling error."""
_OVER_CHANCE = 20
"""Repeats count as copies if they are this many times as common as with each column shuffled.
Correlated categories alone give a factor of several."""
_MOST_MATCHED_COLUMNS = 100
"""Rows with more columns than this hardly agree by chance."""
_SHARED_FROM = 0.5
"""If this fraction of the other domains' rows have a domain's ids or lie in its clumps, then those
are features that a model should learn, such as products or subtypes."""
_FOREIGN_BELOW = 0.1
"""A category holds ids, whatever its name, if less of the other domains' rows have its values."""
_FEWEST_CLUMPS, _CLUMPS_A_CLASS = 20, 2
"""With fewer clumps than either of these, they are clusters or classes, and not near-copies."""
_LAGS_A_BLOCK = 10
"""A block of a series is this many correlation lengths long, so that its ends matter little."""
_FEWEST_BLOCKS_A_SPLIT = 3
"""With fewer blocks in a split, the series is too short to show its correlation length."""
_MOST_ORDERS, _MOST_SERIES_ROWS, _MOST_SERIES_COLUMNS = 3, 100_000, 400


class _Found(NamedTuple):
    groups: np.ndarray | pa.Array
    relation: Relation


def with_related_rows(domains: Sequence[Rows], splits: int = FOLDS) -> list[Rows]:
    """Return the domains of one job, with groups for those whose rows are related.

    A domain that has groups already, or whose rows seem independent, is returned as it is. The
    others get `groups` and a `relation` that says why. The result depends on no seed.

    Args:
        domains: Typed tables or decoded images. Labels only serve to tell classes from related
            rows, so remove those that the job must not see.
        splits: The number of parts into which the job will split each domain.

    Examples:
        >>> from raydal.data.rows import make_rows
        >>> rng = np.random.default_rng(0)
        >>> visits = rng.normal(size=(100, 6))[rng.permutation(500) % 100]
        >>> (rows,) = with_related_rows([make_rows("a", visits + rng.normal(0, 0.01, (500, 6)))])
        >>> rows.relation.kind, len(rows.groups.unique())
        ('copies', 100)
    """
    found: dict[int, _Found | None] = {}
    clumped: dict[int, _Found] = {}
    clustered = False
    for number, domain in enumerate(domains):
        if domain.groups is not None:
            continue
        others = [*domains[:number], *domains[number + 1 :]]
        copies = domain.originals() if _has_copies(domain) else None
        by_ids = _by_ids(domain, others, copies)
        if by_ids and _repeated_share(by_ids.groups) >= _REPEATS_FROM:
            found[number] = by_ids
        elif (series := _as_series(domain, copies, splits)) and not (
            domain.labels is None and any(map(_only_sorted_by_class, others))
        ):
            found[number] = series
        else:
            found[number] = by_ids or _as_copies(copies)
            near, are_clusters = _as_near_copies(domain, others, copies)
            clustered |= are_clusters
            if near:
                clumped[number] = near
    # One domain's labels may show that the clumps of all domains are classes.
    if not clustered:
        found |= clumped
    return [
        replace(domain, groups=pa.array(own.groups), relation=own.relation)
        if (own := found.get(number))
        else domain
        for number, domain in enumerate(domains)
    ]


def related_notices(domains: Sequence[Rows], *, takes_group: bool = True) -> list[Notice]:
    """A notice for each domain whose groups were inferred: what was found, and how to overrule it.

    `takes_group` says whether the job has the option --group.
    """
    advice = "If the rows are independent, pass --set check_order=false"
    if takes_group:
        advice = f"To choose the groups yourself, pass --group. {advice}"
    return [
        Notice(code="related-rows", message=f"{domain.name}: {domain.relation.finding}. {advice}")
        for domain in domains
        if domain.relation
    ]


def independent_rows(domain: Rows, rows: np.ndarray) -> float:
    """The number of independent rows that some `rows` of a domain are worth, at the least.

    A group counts as one row, but a block of a series holds one for each correlation length.
    """
    if domain.groups is None or not len(rows):
        return len(rows)
    groups = domain.independent_units()
    count = stats.effective_rows(groups[rows])
    if domain.relation and domain.relation.spacing:
        spanned = np.isin(groups, groups[rows]).sum() / domain.relation.spacing
        count = max(count, float(1 / (1 / spanned + 1 / len(rows))))
    return count


def _repeated_share(groups: np.ndarray | pa.Array) -> float:
    """The fraction of rows whose group an earlier row has too."""
    return 1 - len(pa.array(groups).unique()) / len(groups)


def _with_copies(groups: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    """Merge the groups that hold copies of the same row."""
    groups = np.unique(groups, return_inverse=True)[1]
    if copies is None:
        return groups
    pairs = np.column_stack([groups, groups[copies]])
    return near_copies.connected(groups.max() + 1, pairs)[groups]


def _by_ids(domain: Rows, others: Sequence[Rows], copies: np.ndarray | None) -> _Found | None:
    """Group the rows by a column of repeated ids, if there is one.

    A column that names people comes first. Among the rest the one with the fewest values is taken,
    since a patient's id holds together all that a visit's id does.
    """
    candidates = []
    for name, cells, fewest in _id_columns(domain, others):
        codes = cells.dictionary_encode().indices.fill_null(-1).to_numpy()
        count = int(codes.max()) + 1
        if fewest <= count < np.count_nonzero(codes >= 0):
            # A row without an id is a group of its own.
            groups = np.where(codes < 0, count + np.arange(len(codes)), codes)
            rare = _repeated_share(groups) < _REPEATS_FROM
            candidates.append(((rare, not names_subjects(name), count), name, cells, groups))
    if not candidates:
        return None
    (_, _, count), name, cells, groups = min(candidates, key=lambda each: each[0])
    finding = (
        f'"{name}" has {count:,} different ids in {len(domain):,} rows, so the rows of one id are '
        "kept together in every split"
    )
    # Groups are named by their ids, so that a job can tell when two domains share one.
    _, firsts, numbers = np.unique(
        _with_copies(groups, copies), return_index=True, return_inverse=True
    )
    names = row_ids(cells.take(firsts).cast(pa.string()), len(firsts))
    return _Found(names.take(numbers), Relation(kind="ids", finding=finding))


def _known_ids(domain: Rows) -> dict[str, pa.Array]:
    """The columns that the reader took for ids, by name."""
    unused = domain.unused_ids or pa.table({})
    found = {name: unused[name].combine_chunks() for name in unused.column_names}
    if domain.ids is not None:
        found[(domain.layout and domain.layout.role("id")) or "id"] = domain.ids
    return found


def _id_columns(domain: Rows, others: Sequence[Rows]) -> Iterator[tuple[str, pa.Array, int]]:
    """Yield each column that may hold ids: its name, its cells, and the fewest values it needs."""
    for name, cells in _known_ids(domain).items():
        yield name, cells, FOLDS
    for at, name in enumerate(domain.columns or ()):
        kind, named = domain.kinds[at], names_ids(name) or names_subjects(name)
        if domain.is_forced(at) or not (kind == "category" or (named and kind != "date")):
            continue
        if kind == "number" and (domain.values(at) % 1).any():
            continue
        shared = _shared_share(domain, at, others)
        foreign = shared is not None and shared < (_SHARED_FROM if named else _FOREIGN_BELOW)
        if foreign or names_subjects(name) or (named and shared is None):
            cells = pa.array(domain.x[:, at], from_pandas=True)
            if kind != "number":
                cells = pa.array(domain.levels_at(at), pa.string()).take(cells.cast(pa.int64()))
            yield name, cells, FOLDS if named and foreign else FEWEST_SUBJECTS


def _shared_share(domain: Rows, at: int, others: Sequence[Rows]) -> float | None:
    """The fraction of the others' cells that the column `at` has too. None if none has it."""
    known = []
    for other in others:
        place = find(domain.names[at], other.columns or ())
        if place is None or other.kinds[place] != domain.kinds[at] or other.is_empty(place):
            continue
        if domain.kinds[at] == "number":
            known.append(np.isin(other.values(place), domain.values(at)))
        else:
            # Tables that were cut from one file list the same levels, whichever they use.
            ours = {domain.levels_at(at)[int(code)] for code in np.unique(domain.values(at))}
            is_ours = np.array([level in ours for level in other.levels_at(place)])
            known.append(is_ours[other.values(place).astype(int)])
    return float(np.hstack(known).mean()) if known else None


def _as_series(domain: Rows, copies: np.ndarray | None, splits: int) -> _Found | None:
    """Cut the rows into blocks, if they are a series in the file's order or in that of a column."""
    columns = _numeric_columns(domain)
    if not len(columns):
        return None
    columns = columns[:: 1 + len(columns) // _MOST_SERIES_COLUMNS]
    originals = np.arange(len(domain)) if copies is None else copies
    x, labels = domain.x.reshape(len(domain), -1), _class_numbers(domain)
    for where, order in _orders(domain):
        order = order[originals[order] == order]
        first = order[:_MOST_SERIES_ROWS]
        if (lag := correlation_length(_imputed(x[np.ix_(first, columns)]), labels[first])) == 1:
            continue
        per_split = len(order) // (splits * _LAGS_A_BLOCK * lag)
        blocks = splits * max(per_split, _FEWEST_BLOCKS_A_SPLIT)
        block_of_row = np.zeros(len(domain), np.int64)
        block_of_row[order] = _blocks(labels[order], blocks)
        relation = Relation(
            kind="series",
            finding=f"rows up to {lag:,} apart{where} are alike, as in a time series, so blocks of "
            f"{len(order) // blocks:,} rows are kept together in every split",
            spacing=math.ceil(lag * len(domain) / len(order)),
            blocks_related=per_split < _FEWEST_BLOCKS_A_SPLIT,
        )
        return _Found(block_of_row[originals], relation)
    return None


def _blocks(labels: np.ndarray, count: int) -> np.ndarray:
    """The block of each row of a series, given the rows' `labels` in the series' order.

    If the classes come one after the other, holding out a stretch of rows would hold out whole
    classes. A block then takes a stretch from each class.
    """
    runs = np.split(labels, np.flatnonzero(np.diff(labels)) + 1)
    if len(runs) > len(np.unique(labels)):
        runs = [labels]
    return np.hstack([np.arange(len(run)) * count // len(run) for run in runs])


def _only_sorted_by_class(domain: Rows) -> bool:
    """Whether the rows would pass for a series, if their labels did not explain the order.

    A domain without labels that looks like a series is then taken to be sorted in the same way.
    """
    if domain.labels is None or _as_series(domain, None, FOLDS):
        return False
    return _as_series(replace(domain, labels=None), None, FOLDS) is not None


def _orders(domain: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the orders in which the rows may be a series, each with its words for a message."""
    yield "", np.arange(len(domain))
    keys = {
        name: domain.x[:, at]
        for at, name in enumerate(domain.columns or ())
        if domain.kinds[at] == "date" or (domain.kinds[at] == "number" and names_times(name))
    }
    for name, cells in _known_ids(domain).items():
        if pa.types.is_integer(cells.type):
            keys[name] = cells.to_numpy(zero_copy_only=False)
    unsorted = [name for name in keys if (keys[name][1:] < keys[name][:-1]).any()]
    for name in unsorted[:_MOST_ORDERS]:
        yield f' in the order of "{name}"', keys[name].argsort(kind="stable")


def _numeric_columns(domain: Rows) -> np.ndarray:
    if domain.files is not None:
        return np.arange(0)
    if domain.columns is None:
        return np.arange(domain.width)
    return np.flatnonzero([kind == "number" for kind in domain.kinds])


def _class_numbers(domain: Rows) -> np.ndarray:
    """Each row's class number or decile, or the same number for all if there are no labels."""
    if domain.labels is None or domain.labels.null_count == len(domain):
        return np.zeros(len(domain), np.int64)
    return domain.strata()


def _imputed(x: np.ndarray) -> np.ndarray:
    """Fill each column's missing values with its mean."""
    if not (missing := np.isnan(x)).any():
        return x
    return np.where(missing, np.nansum(x, 0) / (~missing).sum(0).clip(min=1), x)


def _as_near_copies(
    domain: Rows, others: Sequence[Rows], copies: np.ndarray | None
) -> tuple[_Found | None, bool]:
    """Group the near-copies. Also say whether the rows clump for another reason, as classes do."""
    x, rng = domain.x.reshape(len(domain), -1), np.random.default_rng(0)
    space = near_copies.Space.fit(x, _numeric_columns(domain))
    if space is None or not (clumps := near_copies.find_clumps(z := space(x, rng), rng)):
        return None, False
    classes = len(np.unique(_class_numbers(domain)))
    if len(z) / clumps.size < max(_FEWEST_CLUMPS, _CLUMPS_A_CLASS * classes):
        return None, True
    theirs = [space(rows, rng) for other in others if len(rows := _rows_like(domain, other))]
    if theirs and near_copies.share_within(np.vstack(theirs), z, clumps.radius) >= _SHARED_FROM:
        return None, False
    groups = _with_copies(near_copies.link(z, clumps, rng), copies)
    sizes = np.bincount(groups)
    finding = (
        f"{sizes[sizes > 1].sum() / len(z):.0%} of the rows are copies or near-copies of others, "
        f"so each of {(sizes > 1).sum():,} sets of them is kept together in every split"
    )
    return _Found(groups, Relation(kind="copies", finding=finding)), False


def _rows_like(domain: Rows, other: Rows) -> np.ndarray:
    """Some rows of `other` with the columns of `domain`, or none if it lacks a numeric one."""
    x = other.x[:: 1 + len(other) // _SAMPLE_ROWS]
    if domain.columns is None or other.columns is None:
        return x.reshape(len(x), -1) if x.shape[1:] == domain.x.shape[1:] else x[:0]
    places = {name: at for at, name in enumerate(other.columns)}
    if any(domain.columns[at] not in places for at in _numeric_columns(domain)):
        return x[:0]
    return x[:, [places.get(name, 0) for name in domain.columns]]


def _as_copies(copies: np.ndarray | None) -> _Found | None:
    if copies is None:
        return None
    finding = (
        f"{_repeated_share(copies):.0%} of the rows repeat another, so the copies of a row are "
        "kept together in every split"
    )
    return _Found(copies, Relation(kind="copies", finding=finding))


def _has_copies(domain: Rows) -> bool:
    """Whether many rows repeat another, and not just because the columns have few values."""
    rng = np.random.default_rng(0)
    sample = domain.take(rng.permutation(len(domain))[:_SAMPLE_ROWS])
    if (repeats := sample.repeats()) < _REPEATS_FROM * len(sample) or not domain.varied:
        return False
    if repeats <= _OVER_CHANCE * replace(sample, x=rng.permuted(sample.x, axis=0)).repeats():
        return False
    return not 1 < domain.width <= _MOST_MATCHED_COLUMNS or not _has_near_misses(sample)


def _has_near_misses(domain: Rows) -> bool:
    """Whether most repeated rows differ from some other row in just one column.

    That is so where rows agree by chance, however strongly their columns are correlated.
    """
    firsts, counts = np.unique(domain.originals(), return_counts=True)
    columns = domain.x.reshape(len(domain), -1)[firsts].T
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in columns])
    hashes = np.random.default_rng(0).integers(2**50, size=(len(codes), codes.max() + 1))
    hashes = np.take_along_axis(hashes, codes, axis=1)
    missed = np.zeros(len(firsts), bool)
    for without_one in hashes.sum(0) - hashes:
        _, kinds, sizes = np.unique(without_one, return_inverse=True, return_counts=True)
        missed |= sizes[kinds] > 1
    return bool(np.average(missed, weights=counts - 1) > 1 / 2)
