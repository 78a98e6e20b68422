"""Read a column as labels, and compare labels that are spelled in different ways."""

import collections
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal.data.columns import INTEGER, Column, all_match, as_integers
from raydal.data.limits import FEWEST_ROWS_A_VALUE, MOST_CLASSES
from raydal.data.numbers import MISSING_MARKS, SPREADSHEET_ERRORS, blanked, normalised, parse
from raydal.errors import listed

FORMULA = r"^'*[=+\-@\t\r]"
"""The regular expression for text that a spreadsheet would run as a formula. In a CSV file, raydal
writes one more apostrophe before such text."""

_GUARDED = f"^'({FORMULA[1:]})"
_NO_LABEL_IN_FRAMES = ("", "?", "nan", "<NA>", *map(str.upper, SPREADSHEET_ERRORS))
_NO_LABEL = (*_NO_LABEL_IN_FRAMES, *MISSING_MARKS, *map(str.upper, MISSING_MARKS), "NaN", "Null")
"""The texts that mark a missing label in a text file. Letter case matters: "Na" is sodium."""
_DECIMAL = r"^-?(0|[1-9]\d*)?([.,]\d+([eE][-+]\d+)?)?$"
_INNER_CAPITAL = re.compile("[a-z][A-Z]")
_LONGEST_SYMBOL, _TYPOS_UP_TO = 2, 0.02


def labels_of(column: Column) -> pa.Array:
    """Read a column as labels, with null for a missing one. Labels such as 3.0 become integers."""
    labels = _from_text(column) if column.is_string else column.cells.combine_chunks()
    if pa.types.is_floating(labels.type):
        labels = labels.cast(pa.float64())
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    if pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type):
        try:
            return labels.cast(pa.int64())
        except pa.ArrowInvalid:
            return labels.cast(pa.float64())
    if pa.types.is_integer(labels.type) or pa.types.is_boolean(labels.type):
        return labels
    try:
        return labels.cast(pa.string())
    except pa.ArrowException:
        raise column.refusal(0, "a label must be one number or one text") from None


def label_texts(column: Column) -> pa.Array:
    """Return the cells as trimmed text, without the apostrophe that guards a `FORMULA`."""
    cells = normalised(blanked(column.cells.combine_chunks(), ("",)), "NFC")
    return cells if column.has_nulls else pc.replace_substring_regex(cells, _GUARDED, r"\1")


def _from_text(column: Column) -> pa.Array:
    cells = label_texts(column)
    missing = pa.array(_NO_LABEL_IN_FRAMES if column.has_nulls else _NO_LABEL)
    cells = pc.if_else(pc.is_in(cells, missing), None, cells)
    distinct = cells.unique()
    if all_match(distinct, INTEGER) or not all_match(distinct, _DECIMAL):
        return as_integers(cells)
    numbers = parse(cells, column.mark).numbers
    # 3 and 3.0 are one label, but 1.1 and 1.10 are two.
    distinct = pc.replace_substring_regex(distinct, r"[.,]0+$", "").unique()
    lossless = len(numbers.unique()) == len(distinct) and numbers.null_count == cells.null_count
    return numbers if lossless else cells


def is_continuous(column: Column) -> bool:
    """Whether a column cannot be classes, because it holds fractions, lists or bytes."""
    kind = column.cells.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return True
    return bool(pa.types.is_floating(labels_of(column).type))


def holds_classes(column: Column) -> bool:
    """Whether a column looks like classes: two or more values, each in two rows on average."""
    if is_continuous(column):
        return False
    labels = labels_of(column).drop_null()
    return 2 <= len(labels.unique()) <= min(len(labels) / 2, MOST_CLASSES)


def label_key(label: object) -> str | Decimal:
    """Normalise a label for comparison: "Cat." equals "cat", and "+1" equals 1.0 and true."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    text = re.sub(_GUARDED, r"\1", text.removesuffix(".") or text)
    text = {"true": "1", "false": "0"}.get(text, text)
    return Decimal(text) if re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]\d\d)?", text) else text


def codes(labels: pa.Array, classes: pa.Array) -> NDArray[np.int64]:
    """Return each label's index in `classes`: -1 if missing, len(classes) if not among them."""
    exact = {str(label): place for place, label in enumerate(classes.to_pylist())}
    near = {label_key(label): place for label, place in exact.items()}
    coded = labels.dictionary_encode()
    found = [
        exact.get(str(v), near.get(label_key(v), len(exact))) for v in coded.dictionary.to_pylist()
    ]
    return np.array([*found, -1])[coded.indices.fill_null(-1).to_numpy()]


def named_if_common(labels: pa.Array) -> str:
    """List the common labels in brackets, for a message. A rare label may identify a person."""
    counts = labels.value_counts().to_pylist()
    common = [each["values"] for each in counts if each["counts"] >= FEWEST_ROWS_A_VALUE]
    return f" ({listed(common)})" if common else ""


def in_one_spelling(labels: pa.Array) -> pa.Array:
    """Replace variants of a label, such as "yes", "Yes" and "YES.", with the commonest one.

    In a symbol of one or two letters, as in the genotypes AA and Aa, the letter case may tell
    classes apart. Such symbols are joined only if one is very rare, or if longer labels vary in the
    same way.
    """
    if labels.type != pa.string() or len(distinct := labels.unique()) > 10 * MOST_CLASSES:
        return labels
    counts = {each["values"]: each["counts"] for each in labels.value_counts().to_pylist()}
    spellings: dict[object, list[str]] = collections.defaultdict(list)
    for label in sorted(filter(None, counts), key=counts.__getitem__, reverse=True):
        if any(map(str.isalpha, label)):
            spellings[label_key(label)].append(label)
    # In AaBb the case is plainly meant.
    spellings = {
        key: each for key, each in spellings.items() if not any(map(_INNER_CAPITAL.search, each))
    }
    careless = any(len(each) > 1 and len(each[0]) > _LONGEST_SYMBOL for each in spellings.values())
    usual = {
        label: first
        for first, *others in spellings.values()
        for label in others
        if careless or counts[label] <= _TYPOS_UP_TO * counts[first]
    }
    joined = pa.array([usual.get(label, label) for label in distinct.to_pylist()], pa.string())
    return joined.take(pc.index_in(labels, distinct))
