"""Fit the `Coding` of a job's tables: which columns they share, and how each one is coded.

`pair` is for a source and a target, `from_source` for a source of several domains whose targets
must play no part, `pool` for many domains alike, and `alone` for one table.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raydal.data.calendar import Harmonics, shared_parts
from raydal.data.domains import domains_of
from raydal.data.limits import FEWEST_ROWS_A_VALUE
from raydal.data.matching import Match, paired_columns, same_columns
from raydal.data.roles import ColumnType
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.features.coding import Coding, Input, stems

Shared = Mapping[int, Sequence[int]]
"""Maps a feature's index in the first domain to its index in each domain."""

MOST_LEVELS = 2048
"""The budget of one-hot features, for all categories together."""

MOST_STEMS = 1024
"""The budget of word stems, for all text columns together."""
STEM_LENGTH = 5
"""The graphemes kept of each word: enough to tell most words apart, without their endings."""
HARMONICS: Harmonics = (3, 2, 1, 2)
"""The sine and cosine pairs for each cycle of a date. Three pairs tell all seven weekdays apart."""

_UNCODED = {
    "category": f"categories of rare values, or past {MOST_LEVELS:,} values in all",
    "date": "dates that would only tell the domains apart",
    "text": "texts without common words",
}
"""For each kind of column, the reason that is given if it yields no feature."""


class Coded(NamedTuple):
    """A job's tables with their fitted codings."""

    domains: list[Rows]
    """The tables with notes on their coding. They are uncoded, as a job may need only a sample."""
    codings: list[Coding]
    """One coding a domain, or from `pool` a single one for all."""
    columns: list[ColumnType]
    """What each column was taken for."""
    match: Match = None
    """How the two tables' columns were matched, from `pair`."""

    def tables(self) -> list[pa.Table]:
        """Return the used columns as Arrow tables. Matched ones share names and dictionaries."""
        tables = [c.table(domain) for c, domain in zip(self.codings, self.domains, strict=True)]
        if not self.match:
            return tables
        source, target = tables[0], tables[1].rename_columns(tables[0].column_names)
        both = pa.concat_tables([source, target]).unify_dictionaries()
        return [both[: len(source)], both[len(source) :]]

    def unseen(self) -> dict[int, float]:
        """Map each category's input index to the fraction of target rows with an unseen value.

        The fraction that a fresh sample of the source would have is subtracted (the Good–Turing
        estimate; Good, 1953).
        """
        (source, target), shares = self.domains, {}
        for number, pair in enumerate(zip(*(each.inputs for each in self.codings), strict=True)):
            if pair[0].levels:
                ours = Counter(source.texts(pair[0].place))
                theirs = Counter(target.texts(pair[1].place))
                new = sum(count for value, count in theirs.items() if value not in ours)
                shares[number] = new / len(target) - [*ours.values()].count(1) / len(source)
        return shares


def pair(source: Rows, target: Rows) -> Coded:
    """Fit a coding each for a source and a target.

    If their columns match, both codings give the same features in the same order. Otherwise each
    table is coded `alone`.
    """
    pairs, match = paired_columns(source, target)
    if all(source.is_empty(a) or target.is_empty(b) for a, b in pairs.items()):
        first, second = alone(source), alone(target)
        domains, codings = first.domains + second.domains, first.codings + second.codings
        columns = list(dict.fromkeys(first.columns + second.columns))
        return Coded(domains=domains, codings=codings, columns=columns)
    if match == "place" and source.named and target.named:
        target = target.noted("its columns have other names, and are paired by their places")
    if units := [target.names[b] for a, b in pairs.items() if source.unit(a) != target.unit(b)]:
        target = target.noted(f"other units than the source's, not converted, in: {listed(units)}")
    left_out = {
        a: "categories that the domains do not share"
        for a, b in pairs.items()
        if source.kinds[a] == "category"
        and not (source.is_forced(a) or target.is_empty(b))
        and set(source.levels_at(a)).isdisjoint(target.levels_at(b))
    }
    source, scores = screening = _screen_categories(source)
    left_out |= {
        a: "surplus categories, weakly tied to the label" for a in screening.weak() if a in pairs
    }
    shared = {a: (a, pairs[a]) for a in sorted(pairs, key=lambda a: -scores.get(a, 0))}
    return _coded([source, target], shared, 1, left_out, flag_missing=True)._replace(match=match)


def from_source(source: Rows, columns: Collection[int]) -> Coded:
    """Fit a coding to these `columns` of a source alone. `coding_for` applies it to a target."""
    return _coded([source], {at: [at] for at in columns}, 1, {}, flag_missing=True)


def coding_for(target: Rows, coding: Coding, places: Mapping[int, int]) -> Coding:
    """Return the source's `coding` for a target that has its columns at other `places`."""
    inputs = (
        each.model_copy(update={"name": target.names[at], "place": at})
        for each in coding.inputs
        for at in [places[each.place]]
    )
    return Coding(inputs=tuple(inputs), width=len(target.names), named=target.named)


def alone(domain: Rows, left_out: Mapping[int, str] | None = None) -> Coded:
    """Fit a coding for one table. `left_out` maps the features to leave out to the reasons."""
    return _coded([domain], {at: [at] for at in range(len(domain.names))}, 1, left_out or {})


def pool(domains: Sequence[Rows], reference: Rows) -> Coded:
    """Fit one coding for tables that all have the columns of `reference`, which is one of them."""
    order = sorted(range(len(domains)), key=lambda number: domains[number] is not reference)
    ordered = [domains[number] for number in order]
    shared = zip(*(same_columns(reference, domain) for domain in ordered), strict=True)
    noted, codings, columns, _ = _coded(ordered, dict(enumerate(shared)), len(domains), {})
    inputs = tuple(
        alike[0].model_copy(update={"fill": float(np.median([each.fill for each in alike]))})
        for alike in zip(*(coding.inputs for coding in codings), strict=True)
    )
    coding = codings[0].model_copy(update={"inputs": inputs})
    return Coded(domains=[noted[at] for at in np.argsort(order)], codings=[coding], columns=columns)


def complete_rows(domain: Rows) -> tuple[Rows, list[ColumnType]]:
    """Code a table without the rows that lack a number, and say what each column was taken for.

    Imputed values would form point masses, which make axes look identifiable when they are not.
    """
    if domain.images:
        return domain, []
    kinds = dict(enumerate(domain.kinds))
    needed = [at for at in kinds if kinds[at] == "number" and 0 < domain.gaps[at] < len(domain)]
    if needed:
        whole = np.flatnonzero(~np.isnan(domain.x[:, needed]).any(1))
        where = listed([domain.names[place] for place in needed])
        if 2 * len(whole) < len(domain):
            raise InputError(f"{domain.name}: most rows lack a number: fill or remove {where}")
        note = f"{len(domain) - len(whole):,} rows are left out for missing values in {where}"
        domain = domain.take(whole).noted(note)
    unasked = [at for at in kinds if kinds[at] in ("date", "text") and not domain.is_forced(at)]
    (domain,), (coding,), columns, _ = alone(domain, dict.fromkeys(unasked, "dates or free text"))
    return coding(domain), columns


def _coded(
    domains: Sequence[Rows],
    shared: Shared,
    training: int,
    left_out: Mapping[int, str],
    *,
    flag_missing: bool = False,
) -> Coded:
    """Fit a coding for each domain's `shared` columns, except those `left_out`.

    The first `training` domains give the categories' values, and earlier `shared` columns have
    priority for the budget. With `flag_missing`, a number that is missing anywhere gets an
    indicator feature.
    """
    first = domains[0]
    empty = [at for at in shared if any(map(Rows.is_empty, domains, shared[at]))]
    left_out = {**left_out, **dict.fromkeys(empty, "empty in a domain")}
    inputs = _inputs(domains, {at: shared[at] for at in shared if at not in left_out}, training)
    left_out |= {at: _UNCODED[first.kinds[at]] for at in sorted({*shared} - {*inputs, *left_out})}
    if not inputs:
        causes = ", ".join(dict.fromkeys(left_out.values()))
        raise InputError(f"{first.name} has no columns to learn from: all are {causes}")
    for at in inputs:
        if flag_missing and inputs[at].kind == "number":
            missing = any(rows.gaps[place] for rows, place in zip(domains, shared[at], strict=True))
            inputs[at] = inputs[at].model_copy(update={"flags_gaps": missing})

    noted, codings, unused = [], [], dict[str, ColumnType]()
    for number, domain in enumerate(domains):
        own = [_input_in(column, domain, shared[at][number]) for at, column in inputs.items()]
        codings.append(Coding(inputs=own, width=len(domain.names), named=domain.named))
        absent = set(range(len(domain.names))) - {where[number] for where in shared.values()}
        reasons = dict.fromkeys(sorted(absent), "absent from the other domain")
        if number == 0:
            reasons |= left_out
        named = {domain.names[at]: why for at, why in reasons.items()}
        noted.append(codings[-1].noted(domain.noted_without(named)))
        unused |= {name: ColumnType(name=name, kind="unused", detail=named[name]) for name in named}
    columns = list((_types(first, codings[0]) | unused).values())
    return Coded(domains=noted, codings=codings, columns=columns)


def _inputs(domains: Sequence[Rows], shared: Shared, training: int) -> dict[int, Input]:
    """Fit an `Input` for each shared column that yields at least one feature."""
    first, inputs = domains[0], {}
    categories = [at for at in shared if first.kinds[at] == "category"]
    categories.sort(key=first.is_forced, reverse=True)
    groups = [each.independent_units() if each.has_subjects else None for each in domains]
    counts = {at: _common_values(domains, groups, shared[at], training) for at in categories}
    levels, most_stems = _chosen_levels(counts), MOST_STEMS // max(1, first.kinds.count("text"))
    for at, kind in ((at, first.kinds[at]) for at in sorted(shared)):
        parts = words = None
        if kind == "date":
            parts = shared_parts(_dates_by_domain(domains, shared[at]))
        elif kind == "text":
            words = vocabulary(list(map(Rows.texts, domains, shared[at])), most_stems)
        column = Input(
            name=first.names[at],
            place=at,
            levels=levels.get(at),
            parts=parts,
            harmonics=HARMONICS,
            words=words,
            stem_length=STEM_LENGTH,
        )
        if column.kind == kind:
            inputs[at] = column
    return inputs


def _dates_by_domain(tables: Sequence[Rows], places: Sequence[int]) -> list[NDArray[np.float64]]:
    """A column's dates in each table, or in each domain of a single table."""
    if len(tables) > 1 or not tables[0].has_domains:
        return list(map(Rows.values, tables, places))
    by_domain = (tables[0].x[each.rows, places[0]] for each in domains_of(tables[0]))
    return [known for dates in by_domain if len(known := dates[~np.isnan(dates)])]


def _common_values(
    domains: Sequence[Rows],
    groups: Sequence[np.ndarray | None],
    places: Sequence[int],
    training: int,
) -> Counter[str]:
    """Count a category's values in the first `training` domains, leaving out the rare ones.

    A value is rare if few rows of all domains together have it. The rows of one group count as one
    row.
    """
    counts, holders = Counter[str](), Counter[str]()
    for number, (domain, own, place) in enumerate(zip(domains, groups, places, strict=True)):
        found = Counter(texts := domain.texts(place))
        if number < training:
            counts.update(found)
        if own is not None:
            pairs = zip(own[~np.isnan(domain.x[:, place])].tolist(), texts, strict=True)
            found = Counter(text for _, text in set(pairs))
        holders.update(found)
    return Counter({text: n for text, n in counts.items() if holders[text] >= FEWEST_ROWS_A_VALUE})


def _input_in(column: Input, domain: Rows, place: int) -> Input:
    """Adapt an input to one domain: the column's name and index there, and its own median."""
    values = domain.values(place) if column.kind in ("number", "date") else np.zeros(1)
    # The median of a sample is as good, and that of a million rows is slow.
    fill = float(np.median(values[:: max(1, len(values) // 50_000)]))
    return column.model_copy(update={"name": domain.names[place], "place": place, "fill": fill})


def _types(domain: Rows, coding: Coding) -> dict[str, ColumnType]:
    """Return the types of the domain's columns by name, each with a description of its coding."""
    details = {
        column.name: column.detail(domain.levels_at(column.place)) for column in coding.inputs
    }
    return {
        each.name: ColumnType(
            name=each.name, kind=each.kind, detail=details.get(each.name) or each.detail
        )
        for each in (domain.layout.columns if domain.layout else ())
    }


_FIRST_LEVELS = 50
"""The number of values that every category gets before any category gets more."""
_MOST_SCREENING_ROWS = 5000
_FEWEST_KEPT, _WEAK_BELOW = 10, 2.0
"""Screening keeps this many of the best categories, and any whose score reaches `_WEAK_BELOW`."""


def _chosen_levels(counts: Mapping[int, Counter[str]]) -> dict[int, tuple[str, ...]]:
    """Choose each category's commonest values within `MOST_LEVELS`. The last may get none."""
    sizes, room = {}, MOST_LEVELS
    for place, found in counts.items():
        sizes[place] = min(len(found), _FIRST_LEVELS) if room > 0 else 0
        room -= sizes[place]
    recurring = {at: sum(count > 1 for count in found.values()) for at, found in counts.items()}
    wanting = sorted((at for at in counts if recurring[at] > sizes[at]), key=recurring.__getitem__)
    for served, place in enumerate(wanting):
        more = min(recurring[place] - sizes[place], max(room, 0) // (len(wanting) - served))
        sizes[place], room = sizes[place] + more, room - more
    commonest = {place: dict(counts[place].most_common(size)) for place, size in sizes.items()}
    return {at: tuple(v for v in found if v in commonest[at]) for at, found in counts.items()}


class _Screening(NamedTuple):
    """The categories' scores, and the source without the rows that gave those scores."""

    source: Rows
    scores: dict[int, float]
    """For each category's index, the strength of its association with the label."""

    def weak(self) -> list[int]:
        """Return the categories whose scores are within chance, except the few best."""
        rest = sorted(self.scores, key=self.scores.__getitem__)[:-_FEWEST_KEPT]
        return [
            at for at in rest if self.scores[at] < _WEAK_BELOW and not self.source.is_forced(at)
        ]


def _screen_categories(source: Rows) -> _Screening:
    """Score the source's categories on a part of its rows, if they exceed the budget.

    Those rows are then removed from the source, or the selection would bias its held-out error.
    """
    places = [place for place, kind in enumerate(source.kinds) if kind == "category"]
    if sum(min(len(source.levels_at(place)), _FIRST_LEVELS) for place in places) <= MOST_LEVELS:
        return _Screening(source=source, scores={})
    labels, share = source.strata(), min(0.25, _MOST_SCREENING_ROWS / len(source))
    drawn = np.random.default_rng(0).random(len(source)) < share
    aside = drawn[source.independent_units()] & (labels >= 0)
    if not aside.any():
        return _Screening(source=source, scores={})
    scores = {place: _chi_squared_score(source.x[aside, place], labels[aside]) for place in places}
    note = f"{aside.sum():,} rows serve only to choose among its many categories"
    return _Screening(source=source.take(np.flatnonzero(~aside)).noted(note), scores=scores)


def _chi_squared_score(values: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """Return Pearson's chi-squared statistic, as a z-score under independence."""
    levels, classes = (np.unique(each, return_inverse=True)[1] for each in (values, labels))
    cells, counts = np.unique(np.stack([levels, classes]), axis=1, return_counts=True)
    expected = np.bincount(levels)[cells[0]] * np.bincount(classes)[cells[1]] / len(levels)
    freedom = levels.max() * classes.max()
    return float(((counts**2 / expected).sum() - len(levels) - freedom) / np.sqrt(2 * freedom + 1))


_MOST_TEXTS = 20_000


def vocabulary(domains: Sequence[Sequence[str]], size: int) -> dict[str, float]:
    """Choose up to `size` of the first domain's stems, with their inverse document frequencies.

    Stems that are common in the other domains too come first, since only they transfer. A stem that
    few texts have is left out.
    """
    samples = [texts[:: math.ceil(len(texts) / _MOST_TEXTS)] for texts in domains]
    first, others = Counter[str](), Counter[str]()
    for number, texts in enumerate(samples):
        counts = others if number else first
        counts.update(stem for text in texts for stem in sorted(stems(text, STEM_LENGTH)))
    common = (stem for stem in first if first[stem] + others[stem] >= FEWEST_ROWS_A_VALUE)
    chosen = sorted(common, key=lambda stem: -first[stem] * (others[stem] + 0.1))[:size]
    total = sum(map(len, samples))
    return {stem: 1 + math.log(total / (first[stem] + others[stem])) for stem in chosen}
