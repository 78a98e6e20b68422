"""Parse text as numbers, durations or lists of numbers, and find codes for missing numbers.

Numbers may have decimal commas, thousands separators, accountants' signs and units.
"""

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
"""A decimal mark."""

MISSING_MARKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
"""The texts that mark a missing value in any column, in lower case."""
SPREADSHEET_ERRORS = (
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#n/a"),
    *("#spill!", "#calc!", "#error!"),
)
_MISSING_AMONG_NUMBERS = (
    *MISSING_MARKS,
    *SPREADSHEET_ERRORS,
    *("none", "missing", "-", "--", "–", "—", ".", "\\n", "n.a.", "-nan"),
    *("unknown", "unk", "not known", "not available", "not recorded", "n.d.", "nat"),
)
"""The texts that mark a missing number or date. Among categories, "none" or "-" may be a value."""

_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}
_RESPELLINGS = [
    ("[−–]", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"(\d)[ '’](\d{3})\b", r"\1\2"),
    (r"^(?i:true|yes)$", "1"),
    (r"^(?i:false|no)$", "0"),
]
"""Rewrite signs, spaces between thousands and truth values. The rule for spaces comes twice,
because its matches overlap in 1 234 567."""
_MULTIPLES = [(r"(\d) ?[kK]$", r"\1e3"), (r"(\d) ?M$", r"\1e6"), (r"(\d)( B| ?bn)$", r"\1e9")]
_SYMBOL = "[%$€£¥°]"
_WITH_UNIT = (
    r"^(?P<sign>[-+]?)(?P<before>[$€£¥]?) ?(?P<number>[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)"
    rf"(?P<after> ?{_SYMBOL}[CF]?| [^\d\s]\S{{0,9}}|)$"
)


class Parsed(NamedTuple):
    """Cells that were parsed as numbers, and what was found out about their spelling."""

    numbers: pa.Array
    """The values, with null for a cell that is missing or is not a number."""
    unit: str = ""
    """The unit that was stripped from the numbers, such as "kg"."""
    multiple: bool = False
    """Whether a suffix, such as K or M, was read as a power of ten."""
    doubtful: str | None = None
    """The first cell whose comma may mark either decimals or thousands, if nothing settles it."""


def blanked(cells: pa.Array, missing: tuple[str, ...] = _MISSING_AMONG_NUMBERS) -> pa.Array:
    """Trim the cells as text, and replace the `missing` marks, in any letter case, with null."""
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells.cast(pa.string())), "\0")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(missing)), None, cells)


def normalised(cells: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Apply a Unicode normal form. Before version 26, Arrow's own does not compose accents."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is not False:
        return cells
    coded = cells.dictionary_encode()
    distinct = [unicodedata.normalize(form, text) for text in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)


def with_plain_digits(cells: pa.Array) -> pa.Array:
    """Replace the digits of any script, such as ４ or ٤, with 0 to 9."""
    cells = normalised(cells, "NFKC")
    if not pc.match_substring_regex(cells, r"[^\PN0-9]").true_count:
        return cells

    def plain(text: str) -> str:
        digits = re.sub(r"\d", lambda found: str(int(found[0])), text)
        return digits.replace("٫", ".").replace("٬", "")

    return pa.array([text and plain(text) for text in cells.to_pylist()], pa.string())


def parse(cells: pa.Array, usual: Mark | None, *, multiples: bool = True) -> Parsed:
    """Parse `blanked` cells as floats.

    `usual` is the decimal mark to assume if the cells show none. With `multiples`, the suffixes K,
    M and bn multiply a number.
    """
    bare, unit = _without_units(cells, multiples)
    mark = _commoner_mark(bare) or usual
    doubtful = None if mark else _first(cells, bare, rf"^{_grouped(',')}(e\d)?$")
    multiple = multiples and _first(cells, cells, "|".join(dict(_MULTIPLES))) is not None
    mark = mark or "."
    plain = pc.replace_substring(pc.replace_substring(bare, _OTHER_MARK[mark], ""), mark, ".")
    numbers = pc.if_else(_spelled(bare, mark), plain, None).cast(pa.float64())
    if unit == "%":
        percent = pc.match_substring_regex(cells, "[%％]")
        numbers = pc.if_else(percent, pc.divide(numbers, 100), numbers)
    return Parsed(numbers=numbers, unit=unit, multiple=multiple, doubtful=doubtful)


def _first(cells: pa.Array, forms: pa.Array, pattern: str) -> str | None:
    """Return the first of the `cells` whose entry in `forms` matches the `pattern`."""
    found = cells.filter(pc.match_substring_regex(forms, pattern))
    return str(found[0]) if len(found) else None


def decimal_mark(cells: pa.Array) -> Mark | None:
    """Return the decimal mark that more of the cells use, or None for a tie."""
    return _commoner_mark(_without_units(cells)[0])


def look_like_numbers(cells: pa.Array) -> pa.Array:
    """Return a mask of the cells that are numbers, with either decimal mark and any unit."""
    bare = _without_units(cells, any_unit=True)[0]
    return pc.or_(_spelled(bare, "."), _spelled(bare, ",")).fill_null(False)


def _grouped(mark: Mark) -> str:
    """Return the regular expression for an integer with `mark` between its thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}(\d{{0,2}}{re.escape(mark)}\d{{2,3}})*{re.escape(mark)}\d{{3}}"


def _spelled(cells: pa.Array, mark: Mark) -> pa.Array:
    """Return a mask of the cells that are numbers if `mark` is the decimal mark."""
    point = re.escape(mark)
    digits = rf"[-+]?(\d+{point}?\d*|{point}\d+)|{_grouped(_OTHER_MARK[mark])}({point}\d*)?"
    return pc.match_substring_regex(cells, rf"^(({digits})([eE][-+]?\d+)?|[-+]?(?i:inf|infinity))$")


def _without_units(
    cells: pa.Array, multiples: bool = True, *, any_unit: bool = False
) -> tuple[pa.Array, str]:
    """Return the cells with plain signs and digits and without their common unit, and that unit.

    A word that follows only some of the numbers may change their scale, so it is not stripped.
    """
    cells = with_plain_digits(cells)
    for pattern, replacement in _MULTIPLES + _RESPELLINGS if multiples else _RESPELLINGS:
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
    point, comma = (_spelled(bare, mark).true_count for mark in _OTHER_MARK)
    return None if point == comma else "." if point > comma else ","


OneColon = Literal["h:mm", "m:ss"]
"""Whether a duration with one colon, such as 43:53, is hours and minutes or minutes and seconds."""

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
    """Parse durations such as 43:53:00, "1h 30m" and PT90M as seconds. Other cells give NaN."""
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
    """Infer what one colon means: minutes and seconds if any cell has two colons or a fraction."""
    in_minutes = pc.match_substring_regex(cells, r":\d\d:|:\d\d\.\d").true_count
    one_colon = pc.match_substring_regex(cells, r"^-?\d+:\d\d(\.\d+)?$").true_count
    return "m:ss" if in_minutes and one_colon else "h:mm"


def _amounts(texts: pa.Array) -> NDArray[np.float64]:
    """Convert one part of each duration to a float: 0 if absent, NaN if the cell did not parse."""
    numbers = pc.utf8_lpad(texts, 1, "0").cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|None|null"
_WRAPPERS = [
    (r"^(?:array|tensor)\((\[[^\]]*\])[^\]]*\)$", r"\1"),
    (r"np\.\w+\(([^)]*)\)", r"\1"),
    (r"^\(([^\[\]]*, [^\[\]]*)\)$", r"[\1]"),  # Not (6,792.50), which is an accountant's minus.
    (r"^\{([^\[\]]*)\}$", r"[\1]"),
]
"""Rewrite the lists that NumPy, PyTorch, a tuple and PostgreSQL print, with square brackets."""
_LIST = rf"^\[\s*(?:{_NUMBER})(?:[,;\s]+(?:{_NUMBER}))*[,\s]*\]$"
SHORTENED = r"^(?:array\(|tensor\()?\[[-+\d.eE,\s]+\.\.\.[-+\d.eE,\s]+\]"
"""The regular expression for a long array as NumPy prints it, with dots for most numbers."""


def parse_lists(cells: pa.Array) -> pa.Array:
    """Parse text such as "[0.1, 0.2]" as lists of floats. Other cells give null."""
    for pattern, replacement in _WRAPPERS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    lists = pc.if_else(pc.match_substring_regex(cells, _LIST), cells, None)
    spaced = pc.replace_substring_regex(pc.utf8_trim(lists, "[], \t\n"), "None|null", "nan")
    return pc.split_pattern_regex(spaced, r"[,;\s]+").cast(pa.list_(pa.float64()))


_MISSING_CODE = re.compile(
    r"-1|-9|-?9{2,}(\.9+)?|-?9{2,}[678]|-?(7{3,}|8{3,})|-(77|88|9[78])|-32768"
)
"""The spellings of the numbers that surveys and instruments write for a missing value."""
_USUAL_CODES = (-999.0, -9999.0)
"""Codes that are considered even if the training rows lack them, since new rows may have them."""
_FEWEST_VALUES_OF_A_MEASURE = 10


def number_codes(domains: Sequence[NDArray[np.float64]]) -> tuple[float, ...]:
    """Find the codes for a missing value, such as −999, from a column's values in each domain.

    A code is spelled like one, lies outside the range of the other values in every domain, and
    stands apart from them in at least one: it is far from their range, or is the only negative
    value.
    """
    parts = [_without_end_codes(values) for values in domains]
    rests = [rest for rest, _ in parts if len(rest) and np.isfinite(rest).all()]
    candidates = {*_USUAL_CODES, *itertools.chain(*(codes for _, codes in parts))}
    return tuple(
        code
        for code in sorted(candidates)
        if all(not rest[0] <= code <= rest[-1] for rest in rests)
        and any(_stands_apart(code, rest) for rest in rests)
    )


def _is_spelled_as_code(value: float) -> bool:
    return bool(_MISSING_CODE.fullmatch(f"{value:.10f}".rstrip("0").rstrip(".")))


def _without_end_codes(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], list[float]]:
    """Split the sorted distinct values into the inner ones and the possible codes at the ends.

    If neither end is spelled like a code, only the minimum and maximum are returned, to save a
    sort.
    """
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if np.isnan(ends[0]) or not any(map(_is_spelled_as_code, ends)):
        return ends[~np.isnan(ends)], []
    distinct = np.unique(values[~np.isnan(values)])
    low = [*itertools.takewhile(_is_spelled_as_code, distinct)]
    high = [*itertools.takewhile(_is_spelled_as_code, distinct[len(low) :][::-1])]
    return distinct[len(low) : len(distinct) - len(high)], [*map(float, low + high)]


def _stands_apart(code: float, rest: NDArray[np.float64]) -> bool:
    """Whether a possible `code` is too unlike the sorted `rest` to be a true value."""
    many, spread = len(rest) >= _FEWEST_VALUES_OF_A_MEASURE, rest[-1] - rest[0]
    if code == -1:  # -1 is often a true value, beside 0 and 1 or on a scale.
        return bool(many and rest[0] >= 1)
    if code < 0 <= rest[0]:
        return bool(spread)
    # Among a few values, such as the prices 9, 19 and 99, a wide step is nothing unusual.
    nearest = rest[0] if code < 0 else rest[-1]
    far = abs(code - nearest) > spread * (1 if many else 10) > 0
    return bool(far and abs(code) > 2 * abs(nearest))
