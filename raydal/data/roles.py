"""The options of a reader (`Request`), and the record of how it read each column (`Layout`)."""

import functools
import os
import re
import shutil
import tempfile
import unicodedata
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import pydantic

from raydal.data.dates import LATEST_SHORT_YEAR, Order
from raydal.data.numbers import Mark, OneColon
from raydal.errors import InputError, listed

Kind = Literal[
    "number", "category", "date", "text", "label", "id", "group", "domain", "time", "unused"
]
"""What a column is taken for: one of `FEATURE_KINDS`, one of `ROLES`, or nothing."""

Every = Literal["day", "week", "month", "quarter", "year"]
"""The lengths of period into which dates can be cut."""

Window = tuple[float, float]
"""The two pixel values that become black and white, in images of over 8 bits a channel."""

FEATURE_KINDS = ("number", "category", "date", "text")
ROLES: tuple[Kind, ...] = ("label", "id", "group", "domain", "time")
"""The kinds of column that describe a row and are never features. Each is an option as well."""
OVERRIDES = ("keep", "categorical", "drop")
"""The options that overrule a column's inferred type."""
DROPPED = "--drop"
"""The `detail` of a column that the user left out. No note is made of such a column."""
LABEL_NAMES = ("label", "labels", "class", "target", "y")
"""The usual names of a label column. All but the first count only if the cells look like
classes."""

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_COMPATIBLE = [("id", "group"), ("group", "domain"), ("keep", "categorical")]
"""The pairs of options that may name the same column."""


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Normalise a column's name for comparison, ignoring letter case, spaces and separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"""[\s_.\-"'\ufeff]""", "", folded) or folded


def find(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` in `names`, or else of the only name with the same `key`."""
    if name in names:
        return names.index(name)
    near = [index for index, other in enumerate(names) if key(other) == key(name)]
    return near[0] if len(near) == 1 else None


class ColumnType(pydantic.BaseModel):
    """What one column of a table was taken for."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    """The column's name."""
    kind: Kind
    detail: str = ""
    """Why the column is unused, or how its cells were read."""


class StoredType(ColumnType):
    """A column's type, with everything that is needed to read new cells in the same way."""

    forced: bool = False
    """Whether --keep or --categorical names the column, so that no rule may leave it out."""
    unit: str | None = ""
    """The unit that was stripped from the numbers, such as "kg". If None, new cells may have any
    unit, and the suffixes K, M and bn are units rather than multipliers."""
    missing_codes: tuple[float, ...] = ()
    """The numbers, or the dates in seconds, that stand for a missing value."""
    length: int = 0
    """The number of values in each cell, if the cells are lists such as embeddings."""
    one_colon: OneColon | None = None
    """For a column of durations, whether 43:53 is hours and minutes, or minutes and seconds."""
    date_order: Order | None = None
    """The order of day, month and year, if the cells showed it."""
    date_pattern: str | None = None
    """A regular expression. If it is set, text that does not match it is not read as a date."""
    latest_year: int = LATEST_SHORT_YEAR
    """The latest year that a two-digit year can mean."""
    zone: str | None = None
    """The time zone that times are converted to. Without one, clocks are read as written."""
    every: Every | None = None
    """For the column of times, if it holds dates: the periods that they are cut into."""


class Layout(pydantic.BaseModel):
    """How one table was read, so that other tables can be read in the same way."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    columns: tuple[StoredType, ...]
    """Every column, in order. In a table without a header, their names are numbers."""
    named: bool
    """Whether the table has a header."""
    mark: Mark | None = None
    """The decimal mark, if the cells showed one."""
    text_ids: bool = False
    """Whether the ids are text rather than integers."""
    sparse: bool = False
    """Whether the table is an svmlight file, whose column names are its feature indices."""
    code_page: str | None = None
    """The encoding in which text files are read if they are not Unicode."""
    as_shown: bool = True
    """Whether merged cells, zero-padded codes and headers of several rows are read as a spreadsheet
    displays them. Otherwise each cell has its stored value, and the header is one row."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.columns if column.kind in FEATURE_KINDS]

    def role(self, kind: Kind) -> str | None:
        """Return the name of the column that has one of the `ROLES`, or None if none has."""
        return next((column.name for column in self.columns if column.kind == kind), None)


ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def archive_of(path: Path) -> Path | None:
    """Return the archive file that `path` is or leads into, or None if there is none."""
    archives = (p for p in (path, *path.parents) if p.name.lower().endswith(ARCHIVES))
    return next((archive for archive in archives if archive.is_file()), None)


class Inputs:
    """The files that one command has read, and the temporary copies that it has unpacked."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        """The command's output must be as private as these files, and must not replace them."""

    def scratch(self) -> Path:
        """Create a private folder for unpacked files, which is removed along with this object."""
        folder = tempfile.mkdtemp(prefix="raydal-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


@dataclass(frozen=True)
class Request:
    """The options of a reader.

    `label`, `id`, `group`, `domain` and `time` name the columns with those roles. `categorical`,
    `keep` and `drop` list columns whose inferred type is overruled. `encoding` and `separator` are
    for text files. Options that contradict each other raise an `InputError`.
    """

    label: str | None = None
    id: str | None = None
    group: str | None = None
    domain: str | None = None
    """The column that names each row's domain, such as its site or device."""
    time: str | None = None
    every: Every | None = None
    """The periods into which the dates of the column `time` are cut."""
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    encoding: str | None = None
    separator: str | None = None
    needs_labels: bool = False
    """Whether labels are needed, so that their column is guessed if it is not named."""
    task: str | None = "classification"
    """Whether the labels are read as classes or, for "regression", as numbers. None infers it."""
    all_text: bool = False
    """Whether every cell is a name, so that words above numbers are data, and no row of units."""
    keeps_frames: bool = False
    """Whether rows that are read from a data frame keep its features as they were given."""
    like: Layout | None = None
    """The layout of a reference table. A column that matches one of its columns takes its role."""
    width: int | None = None
    """The number of features of the reference domain, which need not be a table."""
    batch: int | None = None
    """The most rows to yield at a time. If it is set, columns take their types from `like`."""
    windows: tuple[Window, ...] = ()
    """The windows of a stored run, for images of more than 8 bits a channel."""
    home: str | None = field(default_factory=lambda: os.environ.get("HOME"))
    """The folder that "~" stands for. It is read early, since HOME changes while Ray starts."""
    inputs: Inputs = field(default_factory=Inputs)
    """The files that have been read. Copies of this request share the list."""

    def __post_init__(self) -> None:
        # In Python a column's name may come as an integer, and one name without a list.
        for role in ROLES:
            if (name := getattr(self, role)) is not None:
                object.__setattr__(self, role, str(name))
        for option in OVERRIDES:
            given = getattr(self, option)
            names = [given] if isinstance(given, str | int) else () if given is None else given
            object.__setattr__(self, option, tuple(map(str, names)))
        options = [(str(role), getattr(self, role)) for role in ROLES if getattr(self, role)]
        options += [(option, name) for option in OVERRIDES for name in getattr(self, option)]
        first: dict[str, str] = {}
        for option, name in options:
            other = first.setdefault(name, option)
            if other != option and (other, option) not in _COMPATIBLE:
                raise InputError(f'the column "{name}" is given to both --{other} and --{option}')
        if self.task not in (None, "classification", "regression"):
            raise InputError(f'task cannot be "{self.task}": choose classification or regression')
        if self.every and not self.time:
            raise InputError("--every cuts a column of dates into periods: name it with --time")
        if self.every not in (None, *get_args(Every)):
            lengths = listed(get_args(Every))
            raise InputError(f'every cannot be "{self.every}": choose from {lengths}')
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f'there is no encoding "{self.encoding}": try cp1252') from None
        separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(
                f'the separator must be one character, "tab" or "space", not "{separator}"'
            )
        object.__setattr__(self, "separator", separator)

    @property
    def as_shown(self) -> bool:
        """The reference table's `Layout.as_shown`, or True if there is no reference."""
        return self.like is None or self.like.as_shown

    @property
    def role_names(self) -> list[str]:
        """The column names that were given for any of the `ROLES`."""
        return [name for role in ROLES if (name := getattr(self, role))]

    def for_files(self) -> "Request":
        """Return a request with only the options that say how files are opened."""
        return Request(
            encoding=self.encoding, separator=self.separator, home=self.home, inputs=self.inputs
        )

    def path(self, given: str | os.PathLike[str]) -> Path:
        """Return the `given` path with a leading "~" expanded."""
        parts = Path(given).parts
        at_home = self.home and parts[:1] == ("~",)
        return Path(self.home or "", *parts[1:]) if at_home else Path(given).expanduser()

    def overrides(self, names: Sequence[str]) -> dict[int, str]:
        """Map the index of each of the `names` that one of the `OVERRIDES` lists to that option."""
        found = ((find(n, names), option) for option in OVERRIDES for n in getattr(self, option))
        return {place: option for place, option in found if place is not None}

    def likely_names(self) -> set[str]:
        """Return the `key` of each name that a header is likely to hold."""
        known = self.like.names if self.like and self.like.named else ()
        return {key(name) for name in (*self.role_names, *LABEL_NAMES[:-1], *known) if name}
