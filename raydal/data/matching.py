"""Match a table's columns with a reference table's, and find its label, id and group columns."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from raydal.data.columns import Column
from raydal.data.identifiers import counts_rows
from raydal.data.labels import holds_classes, is_continuous
from raydal.data.roles import (
    FEATURE_KINDS,
    LABEL_NAMES,
    Kind,
    Layout,
    Request,
    find,
    key,
)
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

Matches = list[int | None]
"""For each column, the position of its counterpart in the reference table."""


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


def in_other_places(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a name that both have forbids pairing the columns by place."""
    return any(at not in (None, index) for index, at in enumerate(places(names, others)))


def counterparts(columns: Sequence[Column], named: bool, like: Layout | None) -> Matches:
    """Match by name if most names match, or else by position, with or without label and ids."""
    names, none = [column.name for column in columns], [None] * len(columns)
    if like is None:
        return list(none)
    by_names, theirs = named and like.named, like.names
    if by_names and (found := match_by_name(names, theirs)):
        return found
    # A frame with pandas' default names in another order has the names of one without a header.
    if named != like.named and set(like.features) <= set(names) <= set(theirs):
        return places(names, theirs)

    def fits(column: Column, match: int) -> bool:
        if match in label:
            return not is_continuous(column)
        if match in unused:
            return len(theirs) == len(names) or not (is_continuous(column) or holds_classes(column))
        return column is not columns[0] or not counts_rows(column)

    label = {at for at, column in enumerate(like.columns) if column.kind == "label"}
    unused = {at for at, column in enumerate(like.columns) if column.kind not in FEATURE_KINDS}
    for absent in (set(), label, unused - label, unused):
        kept = [index for index in range(len(theirs)) if index not in absent]
        if len(kept) == len(names) and all(map(fits, columns, kept)):
            clash = by_names and in_other_places(names, [theirs[index] for index in kept])
            return list(none if clash else kept)
    return list(none)


Match = Literal["name", "place"] | None
"""How the target's columns were paired with the source's, if they were."""


def paired_columns(source: Rows, target: Rows) -> tuple[dict[int, int], Match]:
    """For columns of the source, their places in the target."""
    # pandas' default names count as no header, and may still come in another order.
    same_names = source.layout and target.layout and set(source.names) == set(target.names)
    if (source.named and target.named) or (same_names and source.named != target.named):
        if found := match_by_name(source.names, target.names):
            return {ours: theirs for ours, theirs in enumerate(found) if theirs is not None}, "name"
        if in_other_places(source.names, target.names):
            return {}, None
    if source.kinds != target.kinds:
        return {}, None
    return {place: place for place in range(len(source.names))}, "place"


def same_columns(reference: Rows, domain: Rows) -> list[int]:
    """The place in `domain` of each of the `reference`'s columns. It must have no others."""
    pairs, match = paired_columns(reference, domain)
    named, widths = reference.named and domain.named, (len(reference.names), len(domain.names))
    if widths == (len(pairs), len(pairs)) and (match == "name" or not named):
        return list(pairs.values())
    if named:
        cause = ", and ".join(filter(None, [_lack(domain, reference), _lack(reference, domain)]))
    elif widths[0] == widths[1]:
        at = next(at for at, kind in enumerate(domain.kinds) if kind != reference.kinds[at])
        cause = (
            f"{reference.column(at)} is a {reference.kinds[at]} in {reference.name}, "
            f"and a {domain.kinds[at]} in {domain.name}"
        )
    else:
        cause = f"{reference.name} has {widths[0]:,}, and {domain.name} has {widths[1]:,}"
    raise InputError(
        f"the domains' columns do not match: {cause}. Rename them, or --drop the others"
    )


def _lack(domain: Rows, other: Rows) -> str | None:
    found = zip(other.names, places(other.names, domain.names), strict=True)
    absent = [name for name, place in found if place is None]
    return f"{domain.name} lacks {listed(absent)}" if absent else None


def role_columns(
    table: str,
    columns: Sequence[Column],
    named: bool,
    matches: Matches,
    request: Request,
    notes: list[str],
) -> dict[Kind, int]:
    """The positions of the label, id and group columns that it has."""
    names, like = [column.name for column in columns], request.like
    overruled = request.overrides(names)
    kinds = [like.columns[at].kind if like and at is not None else None for at in matches]

    def named_or_matched(kind: Kind, given: str | None, usual: str) -> int | None:
        at = find(given or (like and like.named and like.role(kind)) or usual, names)
        if not given and at is not None and kinds[at] in FEATURE_KINDS:
            return None
        return kinds.index(kind) if at is None and kind in kinds and not (given and named) else at

    found: dict[Kind, int | None] = {
        "label": _label_column(table, columns, named, kinds, request, notes),
        "id": named_or_matched("id", request.id, "id"),
        "group": named_or_matched("group", request.group, "") if request.group else None,
    }
    return {kind: at for kind, at in found.items() if at is not None and at not in overruled}


def _label_column(
    table: str,
    columns: Sequence[Column],
    named: bool,
    kinds: Sequence[Kind | None],
    request: Request,
    notes: list[str],
) -> int | None:
    """A target's is sought too, or it would be trained on. `kinds` are the counterparts'."""
    names, like, given = [column.name for column in columns], request.like, request.label
    number = int(given or 0) if re.fullmatch(r"-?\d+", given or "") else None
    if given in names and (named or not like):
        return names.index(given)
    for name in (number is None and given, like and like.named and like.role("label")):
        if name and named and (index := find(name, names)) is not None:
            return index
    # A column called "label" is a feature if the reference's is, or if another one was asked for.
    if named and (index := find("label", names)) is not None:
        unasked = request.width is not None or given is None
        if kinds[index] not in FEATURE_KINDS and (kinds[index] or unasked):
            return index
    at = number % (len(names) + 1) - 1 if number and abs(number) <= len(names) else None
    if request.width is None and given:
        return at

    if any(kinds):
        guesses = [index for index, kind in enumerate(kinds) if kind == "label"]
    else:
        if request.width == len(names) or not (request.needs_labels or request.width):
            return None
        possible = {find(name, names) for name in LABEL_NAMES} if named else {0, len(names) - 1}
        if like and not named and "label" in (like.columns[0].kind, like.columns[-1].kind):
            possible = {0 if like.columns[0].kind == "label" else len(names) - 1}
        possible = (possible if at is None else {at}) - set(request.overrides(names))
        guesses = sorted(i for i in possible if i is not None and holds_classes(columns[i]))
    if len(guesses) > 1:
        raise either_label(table, [names[index] for index in guesses])
    notes += [f'{table}: column "{names[index]}" is taken for the labels' for index in guesses]
    return guesses[0] if guesses else None


def either_label(table: str, names: Sequence[str]) -> InputError:
    choice = " or ".join(f'"{name}"' for name in names)
    return InputError(f"{table}: the labels may be column {choice}: say which with --label")
