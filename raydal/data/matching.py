"""Match one table's columns with another's, and find the columns that have roles.

`match_columns` holds the rule: by name where most names agree, and otherwise by position.
`counterparts` applies it to raw columns, and `paired_columns` to typed tables.
"""

import re
from collections.abc import Callable, Iterable, Sequence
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
"""For each column, the position of its counterpart in another table, or None."""


Match = Literal["name", "place"] | None
"""How two tables' columns were matched: by name, by position, or not at all."""


def places(wanted: Iterable[str], names: Sequence[str]) -> Matches:
    """Return the index in `names` of each `wanted` name, or None where there is none.

    A name without an exact match gets the only name with the same `key`, unless another wanted name
    matches that one exactly.
    """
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


def match_columns(
    names: Sequence[str],
    others: Sequence[str],
    *,
    by_name: bool,
    by_position: Callable[[], Sequence[int] | None],
) -> tuple[Matches, Match]:
    """Find each of the `names` among the `others`, and say how the two tables were matched.

    Columns are matched by name if over half of the shorter list's names occur in both lists.
    Otherwise they are matched by position, unless that would part two columns of the same name.

    Parameters
    ----------
    names, others
        The column names of the two tables.
    by_name
        Whether the names mean anything. Those of a table without a header are only numbers.
    by_position
        Returns the position in `others` of each column, or None if the tables' shapes or types
        rule out a match by position. It is called only if the names do not match.
    """
    if by_name:
        found = places(names, others)
        if 2 * sum(at is not None for at in found) > min(len(names), len(others)):
            return found, "name"
    if (positions := by_position()) is not None:
        namesakes = places(names, [others[at] for at in positions]) if by_name else []
        if all(at in (None, index) for index, at in enumerate(namesakes)):
            return list(positions), "place"
    return [None] * len(names), None


def counterparts(columns: Sequence[Column], named: bool, like: Layout | None) -> Matches:
    """Match raw columns with the reference table `like`. `named` says if they have a header."""
    if like is None:
        return [None] * len(columns)
    names = [column.name for column in columns]
    # A frame with pandas' default names in another order has the names of one without a header.
    reordered = named != like.named and set(like.features) <= set(names) <= set(like.names)
    return match_columns(
        names,
        like.names,
        by_name=(named and like.named) or reordered,
        by_position=lambda: _positions_in(like, columns),
    )[0]


def _positions_in(like: Layout, columns: Sequence[Column]) -> list[int] | None:
    """Line the columns up with a reference table, whose non-feature columns they may lack."""

    def fits(column: Column, match: int) -> bool:
        if match in label or match in domain:
            return not is_continuous(column)
        if match in unused:
            same_width = len(kinds) == len(columns)
            return same_width or not (is_continuous(column) or holds_classes(column))
        return column is not columns[0] or not counts_rows(column)

    kinds = dict(enumerate(column.kind for column in like.columns))
    label = {at for at in kinds if kinds[at] == "label"}
    domain = {at for at in kinds if kinds[at] in ("domain", "time")}
    unused = {at for at in kinds if kinds[at] not in FEATURE_KINDS} - domain
    choices = [set(), label, unused - label, unused]
    for absent in choices + [each | domain for each in choices]:
        kept = [at for at in kinds if at not in absent]
        if len(kept) == len(columns) and all(map(fits, columns, kept)):
            return kept
    return None


def paired_columns(source: Rows, target: Rows) -> tuple[dict[int, int], Match]:
    """Map the indices of the source's features to the target's, and say how they matched."""
    # pandas' default names count as no header, and may still come in another order.
    same_names = source.layout and target.layout and set(source.names) == set(target.names)
    reordered = bool(same_names) and source.named != target.named
    found, match = match_columns(
        source.names,
        target.names,
        by_name=(source.named and target.named) or reordered,
        by_position=lambda: range(len(source.names)) if source.kinds == target.kinds else None,
    )
    return {ours: theirs for ours, theirs in enumerate(found) if theirs is not None}, match


def model_columns(
    domain: Rows, names: Sequence[str], positions: Sequence[int], *, width: int, named: bool
) -> Sequence[int | None]:
    """Find the columns that a model reads. A model needs all of them, so a majority is no match.

    The model's training table had `width` columns, with those of these `names` at these
    `positions`. `named` says whether that table had a header.
    """
    same_width = len(domain.names) == width
    if domain.named and (named or (same_width and set(names) <= set(domain.names))):
        return places(names, domain.names)
    if not same_width:
        raise InputError(
            f"{domain.name} has {domain.width:,} columns, and the model reads {width:,}"
        )
    return positions


def same_columns(reference: Rows, domain: Rows) -> list[int]:
    """Return the index in `domain` of each feature of `reference`, or refuse if they differ."""
    pairs, match = paired_columns(reference, domain)
    named, widths = reference.named and domain.named, (len(reference.names), len(domain.names))
    if widths == (len(pairs), len(pairs)) and (match == "name" or not named):
        return list(pairs.values())
    if named:
        cause = ", and ".join(
            filter(None, [_lacking_names(domain, reference), _lacking_names(reference, domain)])
        )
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


def _lacking_names(domain: Rows, other: Rows) -> str | None:
    """Describe the columns of `other` that `domain` lacks, for a message."""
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
    """Return the positions of a table's columns that have one of the `ROLES`.

    A column gets a role if the `request` names it, if its counterpart in the reference table has
    the role, or if its name is the usual one. A guessed label is reported in `notes`.
    """
    names, like = [column.name for column in columns], request.like
    overruled = request.overrides(names)
    kinds = [like.columns[at].kind if like and at is not None else None for at in matches]

    def named_or_matched(kind: Kind, given: str | None, usual: str) -> int | None:
        at = find(given or (like and like.named and like.role(kind)) or usual, names)
        if not given and at is not None and kinds[at] in FEATURE_KINDS:
            return None
        return kinds.index(kind) if at is None and kind in kinds and not (given and named) else at

    domain = named_or_matched("domain", request.domain, "") if request.domain else None
    time = named_or_matched("time", request.time, "") if request.time else None
    label = _label_column(table, columns, named, kinds, request, notes, {domain, time})
    row_id = named_or_matched("id", request.id, "id")
    if label is not None and label in (domain, time):
        flag = "--domain" if label == domain else "--time"
        raise InputError(f'the column "{names[label]}" is given to both --label and {flag}')
    found: dict[Kind, int | None] = {
        "label": label,
        "id": None if row_id in (domain, time) else row_id,
        "domain": domain,
        "time": time,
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
    taken: set[int | None],
) -> int | None:
    """Find the label column. A target's must be found too, or it would become a feature.

    `kinds` are those of the columns' counterparts in the reference table. The columns of domains
    and times, whose positions are `taken`, are never guessed to be the label.
    """
    names, like, given = [column.name for column in columns], request.like, request.label
    number = int(given or 0) if re.fullmatch(r"-?\d+", given or "") else None
    if given in names and (named or not like):
        return names.index(given)
    for name in (number is None and given, like and like.named and like.role("label")):
        if name and named and (index := find(name, names)) is not None:
            return index
    # A column called "label" is a feature if the reference's is, or if another one was asked for.
    if named and (index := find("label", names)) is not None and index not in taken:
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
        possible = (possible if at is None else {at}) - {*request.overrides(names), *taken}
        guesses = sorted(i for i in possible if i is not None and holds_classes(columns[i]))
    if len(guesses) > 1:
        raise either_label(table, [names[index] for index in guesses])
    notes += [f'{table}: column "{names[index]}" is taken for the labels' for index in guesses]
    return guesses[0] if guesses else None


def either_label(table: str, names: Sequence[str]) -> InputError:
    """Make the error for a table in which any of several columns may be the label."""
    choice = " or ".join(f'"{name}"' for name in names)
    return InputError(f"{table}: the labels may be column {choice}: say which with --label")
