"""Parse text cells as numbers: decimal commas, thousands separators, signs and units."""

import re
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Mark = Literal[".", ","]

NO_LABEL = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
NO_VALUE = (
    *NO_LABEL,
    *("none", "missing", "-", "--", "–", "—", ".", "\\n", "n.a.", "-nan"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)

_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_EXPONENT = r"([eE][-+]?\d+)?"
_RESPELLINGS = [
    ("[−–]", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"^(?i:true|yes)$", "1"),
    (r"^(?i:false|no)$", "0"),
]
_WITH_UNIT = (
    r"^(?P<sign>[-+]?)(?P<before>[$€£¥]?) ?(?P<number>[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)"
    r"(?P<after> ?[%$€£¥°][CF]?| [^\d\s]\S{0,9}|)$"
)


def blanked(cells: pa.Array, missing: tuple[str, ...] = NO_VALUE) -> pa.Array:
    """Trimmed text, with null for the spellings of a missing value."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(missing)), None, cells)


def _grouped(mark: Mark) -> str:
    """The pattern of a whole number with `mark` between its thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}(\d{{0,2}}{re.escape(mark)}\d{{2,3}})*{re.escape(mark)}\d{{3}}"


def _spelled(cells: pa.Array, mark: Mark) -> pa.Array:
    """Which cells are numbers if `mark` is the decimal mark."""
    point = re.escape(mark)
    plain = rf"[-+]?(\d+{point}?\d*|{point}\d+){_EXPONENT}"
    grouped = rf"{_grouped(_OTHER[mark])}({point}\d*)?"
    return pc.match_substring_regex(cells, rf"^({plain}|{grouped}|[-+]?(?i:inf|infinity))$")


def _bare(cells: pa.Array) -> tuple[pa.Array, str]:
    """The cells with plain signs and digits, and without their unit if there is only one."""
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in _RESPELLINGS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    parts = pc.extract_regex(cells, _WITH_UNIT)
    sign, before, number, after = (pc.struct_field(parts, index) for index in range(4))
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))
    found = set(units.drop_null().unique().to_pylist()) - {""}
    if len(found) != 1:
        return cells, ""
    return pc.coalesce(pc.binary_join_element_wise(sign, number, ""), cells), found.pop()


def _marks(bare: pa.Array) -> dict[Mark, int]:
    """For each decimal mark, how many cells are numbers under it alone."""
    spelled = {mark: _spelled(bare, mark) for mark in _OTHER}
    return {m: pc.and_not(spelled[m], spelled[other]).true_count for m, other in _OTHER.items()}


def decimal_mark(cells: pa.Array) -> Mark | None:
    """The decimal mark that more of the cells use, or None for a tie."""
    return _commoner(_marks(_bare(cells)[0]))


def _commoner(counts: dict[Mark, int]) -> Mark | None:
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def look_like_numbers(cells: pa.Array) -> pa.Array:
    """A mask of the cells that are numbers, with either decimal mark and any unit."""
    bare = _bare(cells)[0]
    return pc.or_(_spelled(bare, "."), _spelled(bare, ",")).fill_null(False)


class Parsed(NamedTuple):
    numbers: pa.Array
    """Null where a cell is missing, or is no number."""
    doubtful: int | None = None
    """The first row whose comma may mark either decimals or thousands."""


def parse(cells: pa.Array, usual: Mark | None) -> Parsed:
    """The `blanked` cells as floats. `usual` is the decimal mark where they show none."""
    if usual != ",":
        try:
            return Parsed(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    # Whatever is slow here runs once for each distinct cell.
    coded = cells.dictionary_encode()
    bare, unit = _bare(coded.dictionary)
    mark = _commoner(_marks(bare)) or usual
    either = pc.match_substring_regex(bare, f"^{_grouped(',')}$").take(coded.indices)
    doubtful = pc.index(either, True).as_py() if mark is None and either.true_count else None
    mark = mark or "."
    plain = pc.replace_substring(pc.replace_substring(bare, _OTHER[mark], ""), mark, ".")
    numbers = pc.if_else(_spelled(bare, mark), plain, None).cast(pa.float64())
    if unit == "%":
        percent = pc.match_substring_regex(coded.dictionary, "[%％]")
        numbers = pc.if_else(percent, pc.divide(numbers, 100), numbers)
    return Parsed(numbers.take(coded.indices), doubtful)
