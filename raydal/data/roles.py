"""Which of a table's columns hold the labels, the ids and the groups."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pydantic

Kind = Literal["number", "text", "unused"]

LABEL_NAMES = ("label", "labels", "class", "target", "y")
"""Only the first is taken for the labels whatever it holds."""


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


def places(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """`find` for many names."""
    exact = {name: index for index, name in enumerate(names)}
    near: dict[str, int | None] = {}
    for index, name in enumerate(names):
        near[key(name)] = None if key(name) in near else index
    found = [(name, exact.get(name)) for name in wanted]
    taken = {index for _, index in found}
    return [
        index if index is not None or near.get(key(name)) in taken else near.get(key(name))
        for name, index in found
    ]


def match_by_name(wanted: Sequence[str], names: Sequence[str]) -> list[int | None] | None:
    """The `places`, if most of the shorter list's names match, so that the tables go by name."""
    found = places(wanted, names)
    matching = sum(place is not None for place in found)
    return found if 2 * matching > min(len(wanted), len(names)) else None


class Layout(pydantic.BaseModel):
    """How one table was read, so that other tables can be read in the same way."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    names: tuple[str, ...]
    """The names of all its columns: numbers, where the table has no header."""
    kinds: tuple[Kind, ...]
    named: bool
    label: str | None = None
    id: str | None = None
    mark: Literal[".", ","] | None = None
    """The decimal mark that its cells showed."""
    sparse: bool = False
    """Whether the names are svmlight's indices."""


@dataclass(frozen=True)
class Request:
    """The options of a reader."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    needs_labels: bool = False
    """Whether the labels' column may be guessed."""
    like: Layout | None = None
    """A reference table, whose kinds and roles hold for the columns that the two share."""
    width: int | None = None
    """How many features the reference domain has, even if it is no table."""
    batch: int | None = None
    """About how many rows to yield at a time. Columns not in `like` are then skipped."""
    home: str | None = field(default_factory=lambda: os.environ.get("HOME"))
    """The home folder, read early since HOME is elsewhere while Ray starts."""

    def __post_init__(self) -> None:
        # In Python a column's name or number may come as an integer.
        for role in ("label", "id"):
            if getattr(self, role) is not None:
                object.__setattr__(self, role, str(getattr(self, role)))

    def path(self, given: str | os.PathLike[str]) -> Path:
        parts = Path(given).parts
        at_home = self.home and parts[:1] == ("~",)
        return Path(self.home or "", *parts[1:]) if at_home else Path(given).expanduser()

    def likely_names(self) -> set[str]:
        known = self.like.names if self.like and self.like.named else ()
        return {key(n) for n in (self.label, self.id, self.group, *LABEL_NAMES[:-1], *known) if n}


def in_other_places(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a name that both have forbids pairing the columns by place."""
    return any(at not in (None, index) for index, at in enumerate(places(names, others)))
