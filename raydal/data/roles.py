"""Which of a table's columns hold the labels, the ids and the groups."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import pydantic

from raydal.errors import InputError

Kind = Literal["number", "text", "unused"]

LABEL_NAMES = ("label", "labels", "class", "target", "y")
"""Only the first is taken for the labels whatever it holds."""


def key(name: str) -> str:
    """What is left of a column's name without its letter case, spaces and separators."""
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


class Layout(pydantic.BaseModel):
    """How one table was read, so that its sibling is read alike."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    names: tuple[str, ...]
    """Of all its columns. Those of a table without a header are numbers."""
    kinds: tuple[Kind, ...]
    named: bool
    label: str | None = None
    id: str | None = None
    sparse: bool = False
    """Whether the names are svmlight's indices."""


@dataclass(frozen=True)
class Request:
    """What a caller wants of a reader."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    needs_labels: bool = False
    """Whether the labels' column may be guessed."""
    like: Layout | None = None
    """A sibling, whose kinds and roles hold for the columns that the two share."""
    batch: int | None = None
    """About how many rows to yield at a time. Columns that the sibling lacks are then skipped."""

    def likely_names(self) -> set[str]:
        known = self.like.names if self.like and self.like.named else ()
        return {key(n) for n in (self.label, self.id, self.group, *LABEL_NAMES[:-1], *known) if n}


def counterparts(names: Sequence[str], named: bool, like: Layout | None) -> list[int | None]:
    """For each column, its place in the sibling: by name if most names match, else by place."""
    if like is None:
        return [None] * len(names)
    if named and like.named:
        found = places(names, like.names)
        if 2 * sum(index is not None for index in found) > min(len(names), len(like.names)):
            return found
    everything = range(len(like.names))
    for kept in (
        everything,
        [index for index in everything if like.names[index] != like.label],
        [index for index in everything if like.kinds[index] != "unused"],
    ):
        if len(kept) == len(names):
            return list(kept)
    return [None] * len(names)


def label_column(
    table: str,
    names: Sequence[str],
    named: bool,
    request: Request,
    holds_classes: Callable[[int], bool],
    notes: list[str],
) -> int | None:
    like = request.like
    twins = [
        like and twin is not None and like.names[twin] for twin in counterparts(names, named, like)
    ]
    for name in (request.label, like and like.named and like.label):
        if name and named and (index := find(name, names)) is not None:
            return index
    if like and like.label in twins and holds_classes(twins.index(like.label)):
        return twins.index(like.label)
    if request.label and not like:
        number = int(request.label) if re.fullmatch(r"-?\d+", request.label) else 0
        return number % (len(names) + 1) - 1 if 0 < abs(number) <= len(names) else None
    if named and (index := find("label", names)) is not None and not twins[index]:
        return index
    if not request.needs_labels:
        return None
    ends = {0, len(names) - 1}
    possible = {find(name, names) for name in LABEL_NAMES} if named else ends
    guesses = sorted(i for i in possible if i is not None and holds_classes(i))
    if len(guesses) > 1:
        choice = " or ".join(f'"{names[index]}"' for index in guesses)
        raise InputError(f"{table}: the labels may be column {choice}: say which with --label")
    notes += [f'{table}: column "{names[index]}" is taken for the labels' for index in guesses]
    return guesses[0] if guesses else None
