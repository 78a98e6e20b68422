"""The domains of a table with `--domain` or `--time`: which there are, and what is odd in them."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import OSA

from raydal.data.columns import name_words
from raydal.data.dates import parse_dates
from raydal.data.limits import FEWEST_ROWS, MOST_DOMAINS, check_count
from raydal.data.periods import position
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.records import Notice, notices

_SITE_NAME = (
    r"^(\w+ )?(domain|site|hospital|clinic|cent(er|re)|lab|laboratory|shop|store|branch|plant"
    r"|factory|school|device|scanner|machine|batch|region|country|city|airport|station)"
    r"( (id|name|code|no))?$"
)
_PERIOD_NAME = r"^(year|quarter|month|week|period|wave)$"
_SHORTEST_MISSPELT = 4
"""Shorter words, such as the A and B of two wards, differ by one letter on purpose."""


class Domain(NamedTuple):
    """A site, a period, or one site's rows of one period."""

    name: str
    rows: np.ndarray
    """The numbers of its rows."""
    period: float | None = None
    """Its `position` in time, if there is a column of times."""


def domains_of(rows: Rows) -> list[Domain]:
    """Return the domains in time order, and otherwise in order of first appearance.

    Rows with neither column are one domain, which has their name.
    """
    sites, site_numbers = _coded(rows.domains, len(rows))
    periods, period_numbers = _coded(rows.periods, len(rows))
    positions = [position(name) if name else None for name in periods]
    # "week 1" and "week 01" are one period.
    period_numbers = np.array([positions.index(each) for each in positions])[period_numbers]
    cells = period_numbers * len(sites) + site_numbers
    order = cells.argsort(kind="stable")
    found = []
    for own in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        site, period = site_numbers[own[0]], period_numbers[own[0]]
        name = ", ".join(filter(None, [sites[site], periods[period]]))
        found.append(Domain(name or rows.name, own, positions[period]))
    check_count(rows.name, len(found), MOST_DOMAINS, "combinations of a domain and a period")
    return sorted(found, key=lambda domain: (domain.period or 0, domain.rows[0]))


def next_period(domains: Sequence[Domain]) -> float | None:
    """The place in time of the period that follows these, for rows that have no time."""
    periods = np.unique([each.period for each in domains if each.period is not None])
    step = np.median(np.diff(periods)) if len(periods) > 1 else 1
    return float(periods[-1] + step) if len(periods) else None


def _coded(names: pa.Array | None, rows: int) -> tuple[list[str], np.ndarray]:
    if names is None:
        return [""], np.zeros(rows, int)
    coded = names.cast(pa.string()).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(int)


def source_and_target(rows: Rows) -> tuple[Rows, Rows]:
    """Split one table into its domains that have labels, and those that have none.

    If the rows have no ids, the target's get their numbers in the table.
    """
    rows.known_labels()
    assert rows.labels is not None
    labelled = rows.labels.is_valid().to_numpy(zero_copy_only=False)
    in_target = np.zeros(len(rows), bool)
    for domain in domains_of(rows):
        in_target[domain.rows] = not labelled[domain.rows].any()
    if not in_target.any():
        raise InputError(
            f"every domain of {rows.name} has {'' if labelled.all() else 'some '}labels, and only "
            "one without any is predicted: give the rows to predict as a second file"
        )
    numbered = rows if rows.ids is not None else replace(rows, ids=pa.array(np.arange(len(rows))))
    target = replace(numbered.take(np.flatnonzero(in_target)), labels=None)
    return rows.take(np.flatnonzero(~in_target)), target


def check_not_dates(rows: Rows) -> None:
    """Refuse dates as domains: to hold one out would be to learn from its future."""
    if rows.domains is None or not rows.layout:
        return
    names = rows.domains.cast(pa.string()).unique()
    dated = [n for n in names.to_pylist() if re.search(r"\d\d[-/. ]|[-/. ]\d\d", n)]
    for stamps in parse_dates(pa.array(dated, pa.string())).values() if dated else ():
        if stamps.spelled and 2 * np.isfinite(stamps.seconds).sum() > len(names):
            column = rows.layout.role("domain")
            raise InputError(
                f'{rows.name}, column "{column}" holds dates, such as "{dated[0]}": pass it as '
                "--time, so that no period is predicted from its future"
            )


def domain_notices(source: Rows, target: Rows) -> list[Notice]:
    """Warnings of domains that are very small, have one class, or may be misspelt."""
    labelled = domains_of(source)
    truth, few = source.strata(), list[str]()
    small = [each.name for each in domains_of(target) if len(each.rows) < FEWEST_ROWS]
    uniform = []
    for domain in labelled:
        if not len(known := truth[domain.rows][truth[domain.rows] >= 0]):
            continue
        if len(known) < FEWEST_ROWS:
            few.append(domain.name)
        elif not (np.ptp(known) or source.has_quantities):
            uniform.append(domain.name)
    sites = (each.domains.unique().to_pylist() for each in (source, target) if each.domains)
    alike = _alike(list(dict.fromkeys(itertools.chain(*sites))))
    return notices(
        {
            "small-domains": few
            and f"{listed(few)}: under {FEWEST_ROWS} labelled rows are too few to measure anything "
            "on, so they are used only for training",
            "small-targets": small
            and f"{listed(small)}: with under {FEWEST_ROWS} rows, the accuracy is largely chance, "
            "and no correction for the domain can be estimated",
            "one-class-domains": uniform
            and f"{listed(uniform)}: all labels are of one class. If that is an error in the "
            "export, correct it or remove those rows",
            "alike-domains": alike
            and f'the domains "{alike[0]}" and "{alike[1]}" are spelt nearly alike, and are '
            "taken for two. If they are one, spell them the same",
        }
    )


def _alike(names: Sequence[str]) -> tuple[str, str] | None:
    """The first two names that differ only in punctuation, or by one slip in a longer word."""
    words = {name: re.findall(r"[^\W\d_]+|\d+", name.casefold()) for name in names}
    for first, second in itertools.combinations(names, 2):
        ours, theirs = words[first], words[second]
        if re.search(r"[^\W\d_]", first) and "".join(ours) == "".join(theirs):
            return first, second
        differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
        if len(ours) == len(theirs) and len(differing) == 1:
            a, b = differing[0]
            if (
                a.isalpha()
                and min(len(a), len(b)) >= _SHORTEST_MISSPELT
                and OSA.distance(a, b) == 1
            ):
                return first, second
    return None


def suggested_flags(rows: Rows) -> str | None:
    """The flags for a table's obvious columns of sites and dates, as a user would type them."""
    flags: dict[str, str] = {}
    for column in rows.layout.columns if rows.layout else ():
        words, values = name_words(column.name), _distinct_values(rows, column.name)
        if re.search(_SITE_NAME, words) and 2 <= values <= min(
            MOST_DOMAINS, len(rows) / FEWEST_ROWS
        ):
            flags.setdefault("--domain", column.name)
        dated = column.kind == "date" and not re.search(r"birth|born|dob|expir", words)
        if values > 2 and (dated or re.search(_PERIOD_NAME, words)):
            flags.setdefault("--time", column.name)
    quoted = {flag: f'"{name}"' if " " in name else name for flag, name in flags.items()}
    return " or ".join(f"{flag} {name}" for flag, name in quoted.items()) or None


def _distinct_values(rows: Rows, column: str) -> int:
    """Count the values of a feature or of the groups. Other columns have none to count."""
    if rows.layout and rows.groups is not None and column == rows.layout.role("group"):
        return len(rows.groups.unique())
    obvious = re.search(f"{_SITE_NAME}|{_PERIOD_NAME}", name_words(column))
    if column not in rows.names or not (obvious or rows.kinds[rows.names.index(column)] == "date"):
        return 0
    return len(np.unique(rows.values(rows.names.index(column))))
