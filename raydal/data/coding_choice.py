"""Choose the codings of a job's tables: which columns they share, and what each becomes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raydal.data.coding import Coding, Input
from raydal.data.dates import shared_parts
from raydal.data.domain import Domain
from raydal.data.roles import ColumnType, in_other_places, match_by_name, places
from raydal.data.words import vocabulary
from raydal.errors import InputError, listed

Match = Literal["name", "place"] | None
"""How the target's columns were paired with the source's, if they were."""
Shared = dict[int, tuple[int, ...]]
"""For columns of the first domain, their places in each domain."""

_DENSE_LEVELS = 50
_MOST_LEVELS = 2048
"""One-hot features of all categories together."""
_MOST_STEMS = 1024
_MOST_SCREENING_ROWS = 5000


class Coded(NamedTuple):
    domains: list[Domain]
    """Not yet coded, since a job may want only a sample, but with notes of what that will do."""
    codings: list[Coding]
    columns: list[ColumnType]
    """What each column was taken for."""
    match: Match = None


def pair(source: Domain, target: Domain) -> Coded:
    """Where the columns match, the two codings give the same features in the same order."""
    shared, match = _matching(source, target)
    if not any(
        source.gaps[a] < len(source) and target.gaps[b] < len(target) for a, b in shared.values()
    ):
        first, second = alone(source), alone(target)
        return Coded(
            first.domains + second.domains,
            first.codings + second.codings,
            first.columns + second.columns,
        )
    if match == "place" and source.named and target.named:
        note = f"the columns of {target.name} have other names, and are paired by their places"
        target = replace(target, notes=(*target.notes, note))
    left_out = {
        a: "categories that the domains do not share"
        for a, b in shared.values()
        if source.kinds[a] == "category"
        and not source.is_forced(a)
        and (theirs := target.levels[target.names[b]])
        and set(theirs).isdisjoint(source.levels[source.names[a]])
    }
    ranking: Mapping[int, float] = {}
    if (
        sum(min(len(levels), _DENSE_LEVELS) for levels in _categories(source).values())
        > _MOST_LEVELS
    ):
        source, ranking = _screened(source)
    return _coded([source, target], shared, 1, left_out, ranking)._replace(match=match)


def alone(domain: Domain, left_out: Mapping[int, str] | None = None) -> Coded:
    return _coded([domain], {at: (at,) for at in range(len(domain.names))}, 1, left_out or {}, {})


def pool(domains: Sequence[Domain], reference: Domain) -> Coded:
    """One coding for tables that all have the `reference` columns, by name or by position."""
    order = sorted(range(len(domains)), key=lambda number: domains[number] is not reference)
    found = [_same_columns(reference, domains[number]) for number in order]
    coded = _coded(
        [domains[n] for n in order], dict(enumerate(zip(*found, strict=True))), len(domains), {}, {}
    )
    inputs = tuple(
        alike[0].model_copy(update={"fill": float(np.median([each.fill for each in alike]))})
        for alike in zip(*(coding.inputs for coding in coded.codings), strict=True)
    )
    coding = coded.codings[0].model_copy(update={"inputs": inputs})
    return Coded([coded.domains[at] for at in np.argsort(order)], [coding], coded.columns)


def complete_rows(domain: Domain) -> tuple[Domain, list[ColumnType]]:
    """The coded rows without a missing number. Filled cells would pin down axes of their own."""
    if domain.images:
        return domain, []
    unasked = [
        at
        for at, kind in enumerate(domain.kinds)
        if kind in ("date", "text") and not domain.is_forced(at)
    ]
    needed = [
        at for at in np.flatnonzero(domain.gaps % len(domain)) if domain.kinds[at] == "number"
    ]
    if needed:
        whole = np.flatnonzero(~np.isnan(domain.x[:, needed]).any(1))
        where = listed([domain.names[place] for place in needed])
        if 2 * len(whole) < len(domain):
            raise InputError(f"{domain.name}: most rows lack a number: fill or remove {where}")
        note = f"{domain.name}: {len(domain) - len(whole):,} rows are left out for gaps in {where}"
        domain = replace(domain.take(whole), notes=(*domain.notes, note))
    (domain,), (coding,), columns, _ = alone(domain, dict.fromkeys(unasked, "dates or free text"))
    return coding(domain), columns


def _matching(source: Domain, target: Domain) -> tuple[Shared, Match]:
    reordered = source.named != target.named and set(source.names) == set(target.names)
    if (source.named and target.named) or (reordered and source.layout and target.layout):
        if found := match_by_name(source.names, target.names):
            return {a: (a, b) for a, b in enumerate(found) if b is not None}, "name"
        if in_other_places(source.names, target.names):
            return {}, None
    alike = source.kinds == target.kinds
    return ({at: (at, at) for at in range(len(source.names))}, "place") if alike else ({}, None)


def _same_columns(reference: Domain, domain: Domain) -> list[int]:
    """The place in `domain` of each of the `reference`'s columns."""
    shared, match = _matching(reference, domain)
    if len(shared) == len(reference.names) == len(domain.names) and (
        match == "name" or not (reference.named and domain.named)
    ):
        return [place for _, place in shared.values()]
    causes = [
        f"{reference.name} has {len(reference.names):,}",
        f"{domain.name} has {len(domain.names):,}",
    ]
    if reference.named and domain.named:
        causes = [
            f"{lacking.name} lacks {listed(absent)}"
            for having, lacking in ((reference, domain), (domain, reference))
            if (
                absent := [
                    n
                    for n, at in zip(having.names, places(having.names, lacking.names), strict=True)
                    if at is None
                ]
            )
        ]
    elif len(reference.names) == len(domain.names):
        causes = [f"{reference.name} and {domain.name} have other types in the same places"]
    raise InputError(f"the domains' columns do not match: {', and '.join(causes)}")


def _categories(domain: Domain) -> dict[int, tuple[str, ...]]:
    return {
        at: domain.levels[domain.names[at]] for at, k in enumerate(domain.kinds) if k == "category"
    }


def _screened(source: Domain) -> tuple[Domain, dict[int, float]]:
    """The source without some rows, and how strongly each category goes with the label in those.

    The rows are used for nothing else, or the choice of columns would flatter the held-out error.
    """
    labels, units = source.codes(source.classes()), source.independent_units()
    share = min(0.25, _MOST_SCREENING_ROWS / len(source))
    aside = (np.random.default_rng(0).random(len(source)) < share)[units] & (labels >= 0)
    scores = {}
    for at in _categories(source):
        levels = np.unique(source.x[aside, at], return_inverse=True)[1]
        classes = np.unique(labels[aside], return_inverse=True)[1]
        cells, counts = np.unique(np.stack([levels, classes]), axis=1, return_counts=True)
        expected = np.bincount(levels)[cells[0]] * np.bincount(classes)[cells[1]] / len(levels)
        freedom = levels.max() * classes.max()
        # Pearson's chi-squared, in standard deviations of its null distribution.
        scores[at] = ((counts**2 / expected).sum() - len(levels) - freedom) / np.sqrt(
            2 * freedom + 1
        )
    note = f"{source.name}: {aside.sum():,} rows serve only to choose among its many categories"
    return replace(source.take(np.flatnonzero(~aside)), notes=(*source.notes, note)), scores


def _column(domain: Domain, place: int) -> NDArray[Any]:
    """Its values, without gaps."""
    values = domain.x.reshape(len(domain), -1)[:, place]
    return np.asarray(values[~np.isnan(values)] if domain.gaps[place] else values)


def _levels(
    training: Sequence[Domain], shared: Shared, ranking: Mapping[int, float]
) -> dict[int, tuple[str, ...]]:
    """The values to code of each category, up to `_MOST_LEVELS` in all."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for at in _categories(training[0]).keys() & shared:
        for domain, place in zip(training, shared[at], strict=False):
            found = np.bincount(_column(domain, place).astype(int)).tolist()
            counts[at].update(
                dict(zip(domain.levels.get(domain.names[place], ()), found, strict=False))
            )
    sizes, room = {}, _MOST_LEVELS
    for at in sorted(
        counts, key=lambda at: (not training[0].is_forced(at), -ranking.get(at, 0), at)
    ):
        sizes[at] = min(len(counts[at]), _DENSE_LEVELS) * (room > 0 or training[0].is_forced(at))
        room -= sizes[at]
    large = sum(len(each) > _DENSE_LEVELS for each in counts.values())
    chosen = {}
    for at, size in sizes.items():
        recurring = sum(count > 1 for count in counts[at].values())
        most = size and max(size, min(recurring, size + room // max(1, large)))
        commonest = dict(counts[at].most_common(most))
        chosen[at] = tuple(level for level in counts[at] if level in commonest)
    return chosen


def _coded(
    domains: Sequence[Domain],
    shared: Shared,
    training: int,
    left_out: Mapping[int, str],
    ranking: Mapping[int, float],
) -> Coded:
    """The first `training` domains give the categories' values and the texts' words."""
    first, left_out = domains[0], dict(left_out)
    for at, where in shared.items():
        if any(
            domain.gaps[place] == len(domain) for domain, place in zip(domains, where, strict=True)
        ):
            left_out[at] = "empty in a domain"
    usable = {at: where for at, where in shared.items() if at not in left_out}
    levels, stems = (
        _levels(domains[:training], usable, ranking),
        _MOST_STEMS // max(1, first.kinds.count("text")),
    )
    inputs: dict[int, Input] = {}
    for at, where in usable.items():
        columns = [(domain, place) for domain, place in zip(domains, where, strict=True)]
        fields: dict[str, Any] = {}
        if first.kinds[at] == "category":
            sparse = len(levels[at]) > _DENSE_LEVELS or not all(levels.values())
            fields, why = (
                {"levels": levels[at], "sparse": sparse},
                f"categories past {_MOST_LEVELS:,} values in all",
            )
        elif first.kinds[at] == "date":
            fields, why = (
                {"parts": shared_parts([_column(*each) for each in columns])},
                "dates that would only tell the domains apart",
            )
        elif first.kinds[at] == "text":
            texts = [[d.levels[d.names[p]][int(i)] for i in _column(d, p)] for d, p in columns]
            fields, why = (
                {"words": vocabulary(texts, max(stems, _DENSE_LEVELS)), "sparse": True},
                "texts without words",
            )
        if fields and not next(iter(fields.values())):
            left_out[at] = why
        else:
            inputs[at] = Input(name=first.names[at], place=at, **fields)
    if not inputs:
        causes = ", ".join(dict.fromkeys(left_out.values()))
        raise InputError(f"{first.name} has no columns to learn from: all are {causes}")

    noted, codings, types = [], [], dict[str, ColumnType]()
    for number, domain in enumerate(domains):
        own = [_placed(inputs[at], domain, shared[at][number]) for at in inputs]
        codings.append(Coding(inputs=tuple(own), width=len(domain.names), named=domain.named))
        absent = set(range(len(domain.names))) - {where[number] for where in shared.values()}
        reasons = {domain.names[at]: "absent from the other domain" for at in sorted(absent)}
        reasons |= {first.names[at]: why for at, why in left_out.items() if number == 0}
        by_reason = {
            why: [n for n in reasons if reasons[n] == why] for why in set(reasons.values())
        }
        notes = (
            f"{domain.name}: left out as {why}: {listed(names)}"
            for why, names in sorted(by_reason.items())
        )
        noted.append(codings[-1].noted(replace(domain, notes=(*domain.notes, *notes))))
        types |= _described(domain, own, reasons, only_left_out=number > 0)
    return Coded(noted, codings, list(types.values()))


def _placed(column: Input, domain: Domain, place: int) -> Input:
    """The input as the `domain` has it, with its own median for gaps."""
    fill = 0.0
    if column.kind in ("number", "date"):
        # A median of some rows is as good, and a million rows make it slow.
        values = _column(domain, place)
        fill = float(np.median(values[:: max(1, len(values) // 50_000)]))
    return column.model_copy(update={"name": domain.names[place], "place": place, "fill": fill})


def _described(
    domain: Domain, inputs: Sequence[Input], reasons: Mapping[str, str], *, only_left_out: bool
) -> dict[str, ColumnType]:
    """The types of the domain's columns, with what the coding makes of each."""
    coded, types = {column.name: column for column in inputs}, {}
    for type in domain.layout.columns if domain.layout else ():
        if type.name in reasons:
            types[type.name] = ColumnType(name=type.name, kind="unused", detail=reasons[type.name])
        elif not only_left_out:
            column, details = coded.get(type.name), [type.detail]
            if column and column.levels:
                total = len(domain.levels[type.name])
                details += [
                    f"{len(column.levels):,} of " * (len(column.levels) < total)
                    + f"{total:,} values"
                ]
            elif column:
                details += [
                    *(column.parts or ()),
                    f"{len(column.words):,} words" if column.words else "",
                ]
            types[type.name] = type.model_copy(update={"detail": ", ".join(filter(None, details))})
    return types
