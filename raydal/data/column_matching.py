"""Match a table's columns with a reference table's, and find its label column."""

import re
from collections.abc import Sequence

from raydal.data.columns import Column
from raydal.data.roles import LABEL_NAMES, Layout, Request, find, in_other_places, match_by_name
from raydal.errors import InputError

Matches = list[int | None]
"""For each column, the position of its counterpart in the reference table."""


def counterparts(columns: Sequence[Column], named: bool, like: Layout | None) -> Matches:
    """Match by name if most names match, or else by position, with or without label and ids."""
    names, none = [column.name for column in columns], [None] * len(columns)
    if like is None:
        return list(none)
    by_names = named and like.named
    if by_names and (found := match_by_name(names, like.names)):
        return found

    def fits(index: int, match: int) -> bool:
        column = columns[index]
        if like.names[match] == like.label:
            return not column.is_continuous()
        if like.kinds[match] == "unused":
            return len(like.names) == len(names) or not (
                column.is_continuous() or column.holds_classes()
            )
        return index > 0 or not column.counts_rows()

    label = {index for index, name in enumerate(like.names) if name == like.label}
    unused = {index for index, kind in enumerate(like.kinds) if kind == "unused"}
    for absent in (set(), label, unused - label, unused):
        kept = [index for index in range(len(like.names)) if index not in absent]
        if len(kept) == len(names) and all(map(fits, range(len(kept)), kept)):
            clash = by_names and in_other_places(names, [like.names[index] for index in kept])
            return list(none if clash else kept)
    return list(none)


def label_column(
    table: str,
    columns: Sequence[Column],
    named: bool,
    matches: Matches,
    request: Request,
    notes: list[str],
) -> int | None:
    """The label column's position. A target's is sought too, or it would be trained on."""
    names, like = [column.name for column in columns], request.like
    number = int(request.label or 0) if re.fullmatch(r"-?\d+", request.label or "") else None
    if named and request.label in names:
        return names.index(request.label)
    for name in (number is None and request.label, like and like.named and like.label, "label"):
        index = find(name, names) if name and named else None
        if index is not None and (name != "label" or _may_be_label(index, matches, request)):
            return index
    at = number % (len(names) + 1) - 1 if number and abs(number) <= len(names) else None
    if request.width is None and request.label:
        return at

    if like and any(match is not None for match in matches):
        guesses = [
            i for i, at in enumerate(matches) if at is not None and like.names[at] == like.label
        ]
    else:
        if request.width == len(names) or not (request.needs_labels or request.width):
            return None
        possible = {find(name, names) for name in LABEL_NAMES} if named else {0, len(names) - 1}
        if like and not named and like.label in (like.names[0], like.names[-1]):
            possible = {0 if like.label == like.names[0] else len(names) - 1}
        possible = possible if at is None else {at}
        guesses = sorted(i for i in possible if i is not None and columns[i].holds_classes())
    if len(guesses) > 1:
        raise either_label(table, [names[index] for index in guesses])
    notes += [f'{table}: column "{names[index]}" is taken for the labels' for index in guesses]
    return guesses[0] if guesses else None


def _may_be_label(index: int, matches: Matches, request: Request) -> bool:
    """Whether a column called "label" may be the labels, and is not just a feature of that name."""
    like, match = request.like, matches[index]
    if like and match is not None:
        return like.kinds[match] == "unused"
    return request.width is not None or request.label is None or request.label.lower() == "label"


def either_label(table: str, names: Sequence[str]) -> InputError:
    choice = " or ".join(f'"{name}"' for name in names)
    return InputError(f"{table}: the labels may be column {choice}: say which with --label")
