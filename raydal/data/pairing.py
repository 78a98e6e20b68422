"""Which columns of one domain are which of another."""

from typing import Literal

from raydal.data.roles import in_other_places, match_by_name, places
from raydal.data.rows import Rows
from raydal.errors import InputError, listed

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
