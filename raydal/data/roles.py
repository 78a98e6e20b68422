"""What a table's columns are taken for, the options that overrule it, and finding them by name."""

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
from typing import Literal

import pydantic

from raydal.data.dates import LATEST_SHORT_YEAR, Order
from raydal.data.numbers import Mark, OneColon
from raydal.errors import InputError

Kind = Literal["number", "category", "date", "text", "label", "id", "group", "unused"]

Window = tuple[float, float]
"""The values that become black and white."""

FEATURE_KINDS = ("number", "category", "date", "text")
ROLES: tuple[Kind, ...] = ("label", "id", "group")
OVERRIDES = ("keep", "categorical", "drop")
"""The options that overrule what a column is taken for."""
LABEL_NAMES = ("label", "labels", "class", "target", "y")
"""Only the first is taken for the labels whatever it holds."""

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_COMPATIBLE = [("id", "group"), ("keep", "categorical")]


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name normalised for comparison: no letter case, spaces or separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"""[\s_.\-"'\ufeff]""", "", folded) or folded


def find(name: str, names: Sequence[str]) -> int | None:
    """The place of `name`, or else of the only one that is spelled nearly so."""
    if name in names:
        return names.index(name)
    near = [index for index, other in enumerate(names) if key(other) == key(name)]
    return near[0] if len(near) == 1 else None


class ColumnType(pydantic.BaseModel):
    """What one column of a table was taken for."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    kind: Kind
    detail: str = ""
    """Why it is unused, or how its cells were read."""


class StoredType(ColumnType):
    """A column's type, with all that it takes to read new cells in the same way."""

    forced: bool = False
    """Whether --keep or --categorical names it, so that no rule may leave it out."""
    unit: str | None = ""
    """What was taken off its numbers, such as "kg". None in format 1, which did not record it."""
    missing_codes: tuple[float, ...] = ()
    """The numbers, or the dates in seconds, that stand for "unknown"."""
    length: int = 0
    """How many numbers each cell lists, if the cells are lists."""
    one_colon: OneColon | None = None
    """What 43:53 counts, if the numbers are durations."""
    date_order: Order | None = None
    date_pattern: str | None = None
    """If there is one, only text that matches this regular expression is a date."""
    latest_year: int = LATEST_SHORT_YEAR
    """The latest year that two digits can mean."""
    zone: str | None = None
    """The time zone that times are converted to. Without one, clocks are read as written."""


class Layout(pydantic.BaseModel):
    """How one table was read, so that other tables can be read in the same way."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    columns: tuple[StoredType, ...]
    """All of them. Their names are numbers where the table has no header."""
    named: bool
    mark: Mark | None = None
    """The decimal mark that its cells showed."""
    text_ids: bool = False
    sparse: bool = False
    """Whether the names are svmlight's indices."""
    code_page: str | None = None
    """The encoding of text files that are not Unicode, where it is known."""
    as_shown: bool = True
    """Whether merged cells, padded codes and headers of several rows are read as a sheet shows
    them. Otherwise each cell counts by its stored value, and one row is the header."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.columns if column.kind in FEATURE_KINDS]

    def role(self, kind: Kind) -> str | None:
        """The name of the column of labels, ids or groups."""
        return next((column.name for column in self.columns if column.kind == kind), None)


ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def archive_of(path: Path) -> Path | None:
    """The archive that `path` is, or that it names a folder in."""
    archives = (p for p in (path, *path.parents) if p.name.lower().endswith(ARCHIVES))
    return next((archive for archive in archives if archive.is_file()), None)


class Inputs:
    def __init__(self) -> None:
        self.paths: list[Path] = []
        """What a command writes must be as private as these are, and must not replace them."""

    def scratch(self) -> Path:
        """A private folder for unpacked copies, which lasts as long as this object."""
        folder = tempfile.mkdtemp(prefix="raydal-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


@dataclass(frozen=True)
class Request:
    """The options of a reader."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    encoding: str | None = None
    separator: str | None = None
    needs_labels: bool = False
    """Whether the labels' column may be guessed."""
    like: Layout | None = None
    """A reference table, whose roles hold for the columns that the two share."""
    width: int | None = None
    """How many features the reference domain has, even if it is no table."""
    batch: int | None = None
    """The most rows to yield at a time. The columns then take their types from `like`."""
    windows: tuple[Window, ...] = ()
    """Those through which a run reads images of more than 8 bits."""
    home: str | None = field(default_factory=lambda: os.environ.get("HOME"))
    """The home folder, read early since HOME is elsewhere while Ray starts."""
    inputs: Inputs = field(default_factory=Inputs)
    """The files that have been read for this request, and for those made from it."""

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
        return self.like is None or self.like.as_shown

    def for_files(self) -> "Request":
        """A request with no options but those that say how files are opened."""
        return Request(
            encoding=self.encoding, separator=self.separator, home=self.home, inputs=self.inputs
        )

    def path(self, given: str | os.PathLike[str]) -> Path:
        parts = Path(given).parts
        at_home = self.home and parts[:1] == ("~",)
        return Path(self.home or "", *parts[1:]) if at_home else Path(given).expanduser()

    def overrides(self, names: Sequence[str]) -> dict[int, str]:
        """For each of these columns that an option of `OVERRIDES` names, that option."""
        found = ((find(n, names), option) for option in OVERRIDES for n in getattr(self, option))
        return {place: option for place, option in found if place is not None}

    def likely_names(self) -> set[str]:
        known = self.like.names if self.like and self.like.named else ()
        return {key(n) for n in (self.label, self.id, self.group, *LABEL_NAMES[:-1], *known) if n}
