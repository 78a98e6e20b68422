"""Read the labels that a user gives for some of the target's rows, and catch mistakes in them."""

import collections
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import OSA

from raydal.data.columns import Column, as_cells, column_beside
from raydal.data.frames import frame_sheet
from raydal.data.identifiers import RowIds
from raydal.data.labels import codes, label_key, label_texts, labels_of
from raydal.data.limits import FEWEST_TARGET_LABELS, MOST_CLASSES, MOST_TARGET_LABELS, check_count
from raydal.data.matching import places
from raydal.data.quantities import quantities, slips, without_codes
from raydal.data.readers import read_sheet
from raydal.data.roles import Request, find
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

_NAME = "the target labels"
_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".jsonl", ".xlsx", ".parquet")
_MOST_MISMATCHES = 0.1
"""The most cells that may differ from the target's, relative to rows that are paired at random."""
_ROUNDING = 0.01
"""The tolerance for numbers, in standard deviations. A spreadsheet saves only the digits shown."""


class TargetLabels(NamedTuple):
    """The indices of the target's labelled rows, in order, and their labels."""

    rows: np.ndarray
    labels: list[object]

    def table(self) -> pa.Table:
        """Return the labels as the table that a run stores."""
        return pa.table({"row": self.rows, "label": pa.array(map(str, self.labels), pa.string())})

    def coded(self, classes: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """Return each label's class index, and the source's `classes` followed by any new ones."""
        labels = pa.array(map(str, self.labels), pa.string())
        lacking = labels.filter(codes(labels, classes) == len(classes)).to_pylist()
        new = list({label_key(label): label for label in reversed(lacking)}.values())[::-1]
        if len(lacking) == len(labels):
            raise InputError(
                f"no target label is a class of the source: they are {listed(new)}, and its "
                f"classes are {listed(classes.to_pylist())}"
            )
        try:
            every = pa.concat_arrays([classes, pa.array(new, pa.string()).cast(classes.type)])
        except pa.ArrowInvalid:
            raise InputError(
                f"the target labels {listed(new)} are not among the source's classes, and cannot "
                f"join them, since those are not text: {listed(classes.to_pylist())}"
            ) from None
        return codes(labels, every), every


class _Label(NamedTuple):
    row: int
    text: str
    where: Callable[[], str]
    """Describes the label's file and line, for a message."""


def read_target_labels(
    given: object,
    target: Rows,
    classes: Sequence[str],
    request: Request,
    earlier: pa.Table | None,
) -> TargetLabels | None:
    """Combine the `earlier` labels of a run with those `given` now, which override them.

    `given` is one or more tables of ids and labels, a mapping from ids to labels, or a label for
    each row. `classes` are the source's, and any that the user has declared new. The result is None
    if there are no labels at all.
    """
    labels = {each["row"]: each["label"] for each in earlier.to_pylist()} if earlier else {}
    if given is not None:
        known = list(dict.fromkeys([*classes, *labels.values()])) if classes else []
        labels |= labels_by_row(given, target, known, request)
    elif not labels:
        return None
    if len(labels) < FEWEST_TARGET_LABELS:
        raise InputError(
            f"{_NAME} cover {len(labels)} rows, and at least {FEWEST_TARGET_LABELS} are needed: "
            'fill in the column "label"'
        )
    check_count(_NAME, len(labels), MOST_TARGET_LABELS, "rows")
    rows = sorted(labels)
    return TargetLabels(rows=np.array(rows), labels=[labels[row] for row in rows])


def labels_by_row(
    given: object, target: Rows, classes: Sequence[str], request: Request
) -> dict[int, str]:
    """Map row indices to the labels `given`, and refuse a row that is given two different ones."""
    found: dict[int, _Label] = {}
    ids = RowIds(target.ids, len(target))
    tables = isinstance(given, list | tuple) and given and all(map(_is_table, given))
    for part in given if tables and isinstance(given, Sequence) else [given]:
        for label in _labelled_rows(part, target, ids, classes, request):
            first = found.setdefault(label.row, label)
            if label_key(first.text) != label_key(label.text):
                both = listed([first.text, label.text])
                raise InputError(f'{_NAME} give the id "{ids.texts[label.row]}" two labels: {both}')
    if classes:
        _check_spelling(list(found.values()), classes, ids)
    return {row: label.text for row, label in found.items()}


def _check_spelling(labels: list[_Label], classes: Sequence[str], ids: RowIds) -> None:
    """Refuse a label that looks like a typo for a class, or for a commoner new label."""
    known, keys = list(classes), {*map(label_key, classes)}
    for text, _ in collections.Counter(label.text for label in labels).most_common():
        if label_key(text) in keys or len(known) > MOST_CLASSES:
            continue
        if likely := likely_class(text, known):
            label = next(label for label in labels if label.text == text)
            raise InputError(
                f'{label.where()} (id {ids.texts[label.row]}): "{text}" is not a class, and is '
                f'probably a misspelling of "{likely}". Correct it, or if it is a new class pass '
                f'--new-class "{text}"'
            )
        known.append(text)
        keys.add(label_key(text))


def _texts(column: Column, classes: Sequence[str]) -> list[str | None]:
    """Return each row's label as text. A known class keeps its spelling, even NA or 1.10.

    Without `classes`, the labels are numbers.
    """
    labels = labels_of(column)
    if not classes:
        values = np.asarray(quantities(_NAME, labels, column.mark), float)
        values = without_codes(values)[0]
        if len(odd := slips(values)):
            cause = f"{values[odd[0]]:.12g} is so far from the other labels that it seems mistyped"
            raise column.refusal(int(odd[0]), f"{cause}: correct it, or leave it empty")
        return [None if np.isnan(each) else repr(each) for each in values.tolist()]
    read = [None if label is None else str(label) for label in labels.to_pylist()]
    if not column.is_string:
        return read
    known = set(classes)
    spellings = zip(column.cells.to_pylist(), label_texts(column).to_pylist(), read, strict=True)
    return [next((each for each in some if each in known), some[-1]) for some in spellings]


def _is_table(given: object) -> bool:
    """Whether an item of a list is a table or a file's name, and not a label."""
    named = isinstance(given, str) and given.lower().endswith(_SUFFIXES)
    return named or isinstance(given, os.PathLike) or hasattr(given, "columns")


def _row(ids: RowIds, given: object, column: Column, line: int) -> int:
    if (row := ids.find(given)) is not None:
        return row
    text = "" if given is None else str(given).strip()
    cause = (
        f'the id "{text}" does not name one of the target\'s rows' if text else "a label has no id"
    )
    raise InputError(
        f"{column.where(line)}: {cause}. If a spreadsheet changed it, label an .xlsx sample"
    )


def _labelled_rows(
    given: Any, target: Rows, ids: RowIds, classes: Sequence[str], request: Request
) -> Iterator[_Label]:
    """Yield the labels in one table, mapping or sequence."""
    request, label_name = request.for_files(), request.label
    if isinstance(given, Mapping) and not any(
        np.ndim(v) or isinstance(v, Mapping) for v in given.values()
    ):
        given = pa.table({"id": as_cells([*given]), "label": as_cells([*given.values()])})
    if not (isinstance(given, str | os.PathLike) or frame_sheet(_NAME, given, request)):
        if np.ndim(given) == 1 and len(given) != len(target):
            raise InputError(
                f"{target.name} has {len(target):,} rows but {len(given):,} labels: give None for "
                "each row without one, or a mapping from ids to labels"
            )
        texts = _texts(column_beside(target.name, "labels", given, len(target)), classes)
        for row, text in enumerate(texts):
            if text is not None:
                yield _Label(row=row, text=text, where=partial("{}, row {}".format, _NAME, row))
        return
    sheet, table = read_sheet(given, _NAME, request)
    columns = sheet.columns(table)
    own = {each.kind: each.name for each in target.layout.columns} if target.layout else {}
    id_column = _column(sheet.name, columns, ["id", own.get("id")])
    label_column = _column(sheet.name, columns, ["label", own.get("label"), label_name])
    texts, names = _texts(label_column, classes), id_column.cells.to_pylist()
    lines = [line for line, text in enumerate(texts) if text is not None]
    rows = [_row(ids, names[line], id_column, line) for line in lines]
    others = [each for each in columns if each is not id_column and each is not label_column]
    _check_not_predictions(sheet.name, [each.name for each in others], target)
    _check_cells(sheet.name, others, np.array(lines, np.int64), np.array(rows, np.int64), target)
    for row, line in zip(rows, lines, strict=True):
        yield _Label(row=row, text=str(texts[line]), where=partial(label_column.where, line))


def _column(table: str, columns: list[Column], wanted: Sequence[str | None]) -> Column:
    names = [column.name for column in columns]
    for name in filter(None, wanted):
        if (place := find(name, names)) is not None:
            return columns[place]
    raise InputError(f'{table} has no column "{wanted[0]}": it has {listed(names)}')


def _check_not_predictions(table: str, columns: list[str], target: Rows) -> None:
    """Refuse a table with the columns that only raydal's predictions have."""
    added = set(columns) - set(target.names)
    of_classes = "confidence" in added and any(name.startswith("p_") for name in added)
    if of_classes or {"prediction", "low", "high"} <= added:
        raise InputError(
            f"{table} holds a model's predictions, which cannot measure it, even if some were "
            "corrected: have a person label the rows that raydal sample draws"
        )


def _check_cells(
    table: str, columns: list[Column], lines: np.ndarray, rows: np.ndarray, target: Rows
) -> None:
    """Refuse a table of labels whose other columns do not match the target's rows of those ids.

    `lines` are the table's labelled rows, and `rows` are the target's rows with their ids. Each
    column's mismatches are compared with those of rows paired at random. One good match is enough.
    """
    counts = []
    for column, at in zip(columns, places([c.name for c in columns], target.names), strict=True):
        if at is None or target.kinds[at] not in ("number", "category") or not len(rows):
            continue
        theirs, within = target.x[rows, at].astype(float), 0.0
        if target.kinds[at] == "number":
            ours, within = column.numbers()[lines], _ROUNDING * np.nan_to_num(theirs).std()
        else:
            levels = {level: number for number, level in enumerate(target.levels_at(at))}
            ours = np.array(
                [levels.get(v) for v in column.categories.take(lines).to_pylist()], float
            )
        known = ~np.isnan(ours)
        counts.append(
            [(np.abs(ours - x)[known] > within).sum() for x in (theirs, np.roll(theirs, 1))]
        )
    if counts:
        counts.append(np.sum(counts, 0).tolist())
    fewest = max(FEWEST_TARGET_LABELS, len(rows) / 2)
    mismatches = [
        differences / by_chance for differences, by_chance in counts if by_chance >= fewest
    ]
    if min(mismatches, default=0) > _MOST_MISMATCHES:
        raise InputError(
            f"the rows of {table} are not those that have their ids in {target.name}: give the "
            "target that they were drawn from, in the same order"
        )


_LONG_FROM = 8
"""The length from which a class's name may have two typos: wrong, lost, added or swapped
letters."""
_LONGEST_SUFFIX = 2
_MARKUP = re.compile(r"</?\w+>|[*`!?\"]|^['_]+|['_]+$")
_REMARK = re.compile(r"(?s)(?<=\w)(\s*[(,;/\n\t]| - ).*")


def likely_class(label: str, classes: Sequence[str]) -> str | None:
    """Return the class that `label` is probably a typo for, or None if it is a new class.

    "Yse", "Y" and "yes (unsure)" are typos for "yes". "Type C" is not one for "type A", nor is 4
    for 3.
    """
    text, bare = (str(label_key(each)) for each in (label, _REMARK.sub("", _MARKUP.sub("", label))))
    if same := [each for each in classes if str(label_key(each)) == bare]:
        return same[0]
    typos = {each: _typos(text, str(label_key(each))) for each in classes}
    fewest = min((count for count in typos.values() if count is not None), default=None)
    nearest = [each for each in classes if fewest is not None and typos[each] == fewest]
    # A label that is as near to several classes, and only in its end, continues their series.
    in_series = len(nearest) > 1 and all(str(label_key(n))[:-1] == text[:-1] for n in nearest)
    return nearest[0] if nearest and not in_series else None


def _typos(text: str, known: str) -> int | None:
    """Count the typos that turn `known` into `text`, or return None if the difference is meant."""
    if text == known * 2:
        return 1
    if re.findall(r"\d+", text) != re.findall(r"\d+", known) and re.search(r"\d", known):
        return None
    if len(known) == 1 or not any(map(str.isalpha, known)):
        return None
    words, known_words = (re.split(r"[\s_-]+", each) for each in (text, known))
    if len(words) == len(known_words) > 1:
        differing = [
            theirs for ours, theirs in zip(words, known_words, strict=True) if ours != theirs
        ]
        if len(differing) == 1 and len(differing[0]) <= _LONGEST_SUFFIX:
            return None
    if known.startswith(text):
        return 1
    most = 2 if len(known) >= _LONG_FROM else 1
    return distance if (distance := OSA.distance(text, known)) <= most else None
