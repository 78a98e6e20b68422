"""Parse text cells as numbers: decimal commas, thousands separators, signs and units."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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


OneColon = Literal["h:mm", "m:ss"]
"""What a duration with one colon, such as 43:53, counts."""

_AMOUNT = r"\d+(?:\.\d+)?"
_UNITS = {"w(?:eeks?)?": 604_800, "d(?:ays?)?": 86_400, "h(?:ours?|rs?)?": 3600}
_UNITS |= {"m(?:inutes?|ins?)?": 60, "s(?:econds?|ecs?)?": 1}
_IN_WORDS = "".join(rf"(?:(?P<u{n}>{_AMOUNT}) ?{unit},? ?)?" for n, unit in enumerate(_UNITS))
_ISO_8601 = r"^P(?:(\d+D)|)T((?:[\d.]+[HMS])+)$|^P(\d+D)$"
_CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-?)"
    r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?$"
)


def parse_durations(cells: pa.Array, one_colon: OneColon) -> NDArray[np.float64]:
    """The seconds of each cell, and NaN for one that is no duration."""
    parts = pc.extract_regex(cells, _CLOCK).flatten()
    days, first, second, third, fraction = (_amounts(parts[n]) for n in (0, 2, 3, 4, 5))
    negative, one = (
        pc.equal(parts[n], text).fill_null(False).to_numpy(zero_copy_only=False)
        for n, text in [(1, "-"), (4, "")]
    )
    clock = 3600 * first + 60 * second + third
    clock = np.where(one & (one_colon == "m:ss"), clock / 60, clock) + fraction
    on_clock = 86_400 * days + np.where(negative, -clock, clock)

    iso = pc.ascii_lower(pc.replace_substring_regex(cells, _ISO_8601, r"\1\2\3"))
    worded = pc.if_else(pc.match_substring_regex(cells, _ISO_8601), iso, cells)
    amounts = pc.extract_regex(worded, f"^{_IN_WORDS}$").flatten()
    in_words = sum(_amounts(a) * size for a, size in zip(amounts, _UNITS.values(), strict=True))
    return np.where(np.isnan(on_clock), in_words, on_clock)


def one_colon_of(cells: pa.Array) -> OneColon:
    """Minutes and seconds if longer cells have two colons, or if there are fractions."""
    in_minutes = pc.match_substring_regex(cells, r":\d\d:|:\d\d\.\d").true_count
    one_colon = pc.match_substring_regex(cells, r"^-?\d+:\d\d(\.\d+)?$").true_count
    return "m:ss" if in_minutes and one_colon else "h:mm"


def _amounts(texts: pa.Array) -> NDArray[np.float64]:
    """0 for a part that a duration lacks, and NaN where the cell is no duration."""
    numbers = pc.utf8_lpad(texts, 1, "0").cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|None|null"
_WRAPPERS = [
    (r"^(?:array|tensor)\((\[[^\]]*\])[^\]]*\)$", r"\1"),
    (r"np\.\w+\(([^)]*)\)", r"\1"),
    (r"^\(([^\[\]]*, [^\[\]]*)\)$", r"[\1]"),  # Not (6,792.50), which is an accountant's minus.
    (r"^\{([^\[\]]*)\}$", r"[\1]"),
]
"""What NumPy, PyTorch, a tuple and PostgreSQL put around the numbers."""
_LIST = rf"^\[\s*(?:{_NUMBER})(?:[,;\s]+(?:{_NUMBER}))*[,\s]*\]$"
SHORTENED = r"^(?:array\(|tensor\()?\[[-+\d.eE,\s]+\.\.\.[-+\d.eE,\s]+\]"
"""A long array as NumPy prints it, with dots in place of most numbers."""


def parse_lists(cells: pa.Array) -> pa.Array:
    """Text as lists of floats, with null for a cell that is no such list."""
    for pattern, replacement in _WRAPPERS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    lists = pc.if_else(pc.match_substring_regex(cells, _LIST), cells, None)
    spaced = pc.replace_substring_regex(pc.utf8_trim(lists, "[], \t\n"), "None|null", "nan")
    return pc.split_pattern_regex(spaced, r"[,;\s]+").cast(pa.list_(pa.float64()))


_CODE = re.compile(r"-1|-9|-?9{2,}(\.9+)?|-?9{2,}[678]|-?(7{3,}|8{3,})|-(77|88|9[78])|-32768")
_USUAL_CODES = (-999.0, -9999.0)
"""Codes that new rows may bring, though the rows of training had none."""
_FEWEST_VALUES_OF_A_MEASURE = 10


def number_codes(domains: Sequence[NDArray[np.float64]]) -> tuple[float, ...]:
    """The codes for a missing value in one column, from its values in each domain.

    A code is spelled like one, lies outside the other values in every domain, and stands apart
    from them in one: far beyond their range, or as the only negative value of a measure.
    """
    parts = [_peeled(values) for values in domains]
    rests = [rest for rest, _ in parts if len(rest) and np.isfinite(rest).all()]
    candidates = {*_USUAL_CODES, *itertools.chain(*(codes for _, codes in parts))}
    return tuple(
        code
        for code in sorted(candidates)
        if all(not rest[0] <= code <= rest[-1] for rest in rests)
        and any(_stands_apart(code, rest) for rest in rests)
    )


def _is_spelled_as_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.10f}".rstrip("0").rstrip(".")))


def _peeled(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], list[float]]:
    """The sorted values without any codes at either end, and those codes.

    Where neither end is spelled like a code, the two ends stand for all values.
    """
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if np.isnan(ends[0]) or not any(map(_is_spelled_as_code, ends)):
        return ends[~np.isnan(ends)], []
    distinct = np.unique(values[~np.isnan(values)])
    low = [*itertools.takewhile(_is_spelled_as_code, distinct)]
    high = [*itertools.takewhile(_is_spelled_as_code, distinct[len(low) :][::-1])]
    return distinct[len(low) : len(distinct) - len(high)], [*map(float, low + high)]


def _stands_apart(code: float, rest: NDArray[np.float64]) -> bool:
    many, spread = len(rest) >= _FEWEST_VALUES_OF_A_MEASURE, rest[-1] - rest[0]
    if code == -1:  # It is as often a true value, beside 0 and 1 or on a scale.
        return bool(many and rest[0] >= 1)
    if code < 0 <= rest[0]:
        return bool(spread)
    # Among a few values, such as the prices 9, 19 and 99, a wide step is nothing unusual.
    nearest = rest[0] if code < 0 else rest[-1]
    far = abs(code - nearest) > spread * (1 if many else 10) > 0
    return bool(far and abs(code) > 2 * abs(nearest))
