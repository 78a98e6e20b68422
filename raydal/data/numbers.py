"""Parse text cells as numbers: decimal commas, thousands separators, signs and units."""

import re
import unicodedata
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Mark = Literal[".", ","]

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
SPREADSHEET_ERRORS = (
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#n/a"),
    *("#spill!", "#calc!", "#error!"),
)
GAPS_AMONG_NUMBERS = (
    *GAPS,
    *SPREADSHEET_ERRORS,
    *("none", "missing", "-", "--", "–", "—", ".", "\\n", "n.a.", "-nan"),
    *("unknown", "unk", "not known", "not available", "not recorded", "n.d.", "nat"),
)

_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_RESPELLINGS = [
    ("[−–]", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"^(?i:true|yes)$", "1"),
    (r"^(?i:false|no)$", "0"),
]
_MULTIPLES = [(r"(\d) ?[kK]$", r"\1e3"), (r"(\d) ?M$", r"\1e6"), (r"(\d)( B| ?bn)$", r"\1e9")]
_SYMBOL = "[%$€£¥°]"
_WITH_UNIT = (
    r"^(?P<sign>[-+]?)(?P<before>[$€£¥]?) ?(?P<number>[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)"
    rf"(?P<after> ?{_SYMBOL}[CF]?| [^\d\s]\S{{0,9}}|)$"
)


class Parsed(NamedTuple):
    numbers: pa.Array
    """Null where a cell is missing, or is no number."""
    unit: str = ""
    """What was taken off the numbers, such as "kg"."""
    multiple: bool = False
    """Whether a suffix, such as K or M, was read as a power of ten."""
    doubtful: str | None = None
    """A cell whose comma may mark either decimals or thousands."""


def blanked(cells: pa.Array, gaps: tuple[str, ...] = GAPS_AMONG_NUMBERS) -> pa.Array:
    """Trimmed text, with null for the `gaps` in any letter case."""
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells.cast(pa.string())), "\0")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(gaps)), None, cells)


def normalised(cells: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Text in a normal form of Unicode. Before version 26, Arrow's own leaves accents apart."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is not False:
        return cells
    coded = cells.dictionary_encode()
    distinct = [unicodedata.normalize(form, text) for text in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)


def with_plain_digits(cells: pa.Array) -> pa.Array:
    """Text with the digits of any script, such as ４ or ٤, as 0 to 9."""
    cells = normalised(cells, "NFKC")
    if not pc.match_substring_regex(cells, r"[^\PN0-9]").true_count:
        return cells

    def plain(text: str) -> str:
        digits = re.sub(r"\d", lambda found: str(int(found[0])), text)
        return digits.replace("٫", ".").replace("٬", "")

    return pa.array([text and plain(text) for text in cells.to_pylist()], pa.string())


def parse(cells: pa.Array, usual: Mark | None, *, multiples: bool = True) -> Parsed:
    """The `blanked` cells as floats. `usual` is the decimal mark where they show none."""
    bare, unit = _bare(cells, multiples)
    mark = _commoner_mark(bare) or usual
    doubtful = None if mark else _first(cells, bare, rf"^{_grouped(',')}(e\d)?$")
    multiple = multiples and _first(cells, cells, "|".join(dict(_MULTIPLES))) is not None
    mark = mark or "."
    plain = pc.replace_substring(pc.replace_substring(bare, _OTHER[mark], ""), mark, ".")
    numbers = pc.if_else(_spelled(bare, mark), plain, None).cast(pa.float64())
    if unit == "%":
        percent = pc.match_substring_regex(cells, "[%％]")
        numbers = pc.if_else(percent, pc.divide(numbers, 100), numbers)
    return Parsed(numbers, unit, multiple, doubtful)


def _first(cells: pa.Array, forms: pa.Array, pattern: str) -> str | None:
    """The first of the `cells` whose form matches."""
    found = cells.filter(pc.match_substring_regex(forms, pattern))
    return str(found[0]) if len(found) else None


def decimal_mark(cells: pa.Array) -> Mark | None:
    """The decimal mark that more of the cells use, or None for a tie."""
    return _commoner_mark(_bare(cells)[0])


def look_like_numbers(cells: pa.Array) -> pa.Array:
    """A mask of the cells that are numbers, with either decimal mark and any unit."""
    bare = _bare(cells, any_unit=True)[0]
    return pc.or_(_spelled(bare, "."), _spelled(bare, ",")).fill_null(False)


def _grouped(mark: Mark) -> str:
    """The pattern of a whole number with `mark` between its thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}(\d{{0,2}}{re.escape(mark)}\d{{2,3}})*{re.escape(mark)}\d{{3}}"


def _spelled(cells: pa.Array, mark: Mark) -> pa.Array:
    """A mask of the cells that are numbers if `mark` is the decimal mark."""
    point = re.escape(mark)
    digits = rf"[-+]?(\d+{point}?\d*|{point}\d+)|{_grouped(_OTHER[mark])}({point}\d*)?"
    return pc.match_substring_regex(cells, rf"^(({digits})([eE][-+]?\d+)?|[-+]?(?i:inf|infinity))$")


def _bare(
    cells: pa.Array, multiples: bool = True, *, any_unit: bool = False
) -> tuple[pa.Array, str]:
    """The cells with plain signs and digits, and their common unit.

    A word on only some of the numbers may change their size, so it is no common unit.
    """
    cells = with_plain_digits(cells)
    for pattern, replacement in _MULTIPLES * multiples + _RESPELLINGS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    parts = pc.extract_regex(cells, _WITH_UNIT)
    sign, before, number, after = (pc.struct_field(parts, index) for index in range(4))
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))
    found = set(units.drop_null().unique().to_pylist())
    unit = max(found, default="")
    if not (any_unit or found == {unit} or (found == {unit, ""} and re.match(_SYMBOL, unit))):
        return cells, ""
    return pc.coalesce(pc.binary_join_element_wise(sign, number, ""), cells), unit


def _commoner_mark(bare: pa.Array) -> Mark | None:
    point, comma = (_spelled(bare, mark).true_count for mark in _OTHER)
    return None if point == comma else "." if point > comma else ","
