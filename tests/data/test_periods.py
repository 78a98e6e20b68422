"""The columns of `--time` and `--domain`, as users write them."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydal.data.domains import domain_notices, domains_of, suggested_flags
from raydal.data.periods import position
from raydal.data.readers import read_labelled, read_pair
from raydal.data.roles import Request
from raydal.errors import InputError

DAYS = pd.date_range("2023-11-01", "2024-04-30").repeat(5)


def read(cells, separator=",", **roles):
    rng = np.random.default_rng(0)
    columns = {
        "when": cells,
        "x": rng.normal(size=len(cells)),
        "label": rng.integers(2, size=len(cells)),
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False, sep=separator)
    return read_labelled("t.csv", Request(**roles), Path())


def names(rows):
    return [each.name for each in domains_of(rows)]


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S"]
)
@pytest.mark.parametrize(
    ("every", "frequency"), [("month", "M"), ("quarter", "Q"), ("week", "W"), ("year", "Y")]
)
def test_dates_of_any_spelling_are_cut_as_pandas_cuts_them(spelling, every, frequency):
    days = DAYS[::-1]
    rows = read(days.strftime(spelling), ";", time="When", every=every)
    expected = pd.Series(range(len(days))).groupby(days.to_period(frequency))
    assert [list(each.rows) for each in domains_of(rows)] == [list(own) for _, own in expected]
    assert rows.names == ("x",)


def test_without_a_length_periods_are_as_short_as_leaves_rows_enough():
    assert names(read(DAYS, time="when"))[:2] == ["2023-11", "2023-12"]
    assert names(read(DAYS.repeat(4), time="when"))[:2] == ["2023-W44", "2023-W45"]
    assert names(read(DAYS.strftime("%Y-%m"), time="when"))[:2] == ["2023-11", "2023-12"]


@pytest.mark.parametrize(
    "ordered",
    [
        ["week 9", "week 10", "week 11"],
        ["Q4 2023", "Q1 2024", "Q2 2024"],
        ["2023Q4", "2024Q1", "2024Q2"],
        ["Dec 2023", "Jan 2024", "Feb 2024"],
        ["11/2023", "12/2023", "01/2024"],
        ["202311", "202312", "202401"],
        ["-1", "2", "10"],
        ["Nov-23", "Dec-23", "Jan-24"],
        ["2011/12", "2012/13", "2013/14"],
        ["2023.25", "2023.5", "2024.11"],
        ["1990-1994", "1995-1999", "2000-2004"],
    ],
)
def test_named_periods_are_in_time_order_and_not_in_that_of_their_text(ordered):
    assert names(read(ordered[::-1] * 20, time="when")) == ordered


@given(
    st.lists(st.dates(datetime.date(1950, 1, 1), datetime.date(2090, 1, 1)), min_size=2, max_size=2)
)
def test_a_later_day_never_has_an_earlier_position(days):
    for name in ("{:%Y-%m-%d}", "{:%G-W%V}", "{:%Y-%m}", "{:%B %Y}"):
        first, second = (position(name.format(day)) for day in sorted(days))
        assert first <= second


@pytest.mark.parametrize(
    ("cells", "roles", "message"),
    [
        (
            ["spring", "summer"],
            {"time": "when"},
            'the order of the periods "spring", "summer" is not clear',
        ),
        (["Dec", "Jan"], {"time": "when"}, "is not clear"),
        (["202352", "202401"], {"time": "when"}, "is not clear.*2024-W01"),
        (["2024.9", "2024.11"], {"time": "when"}, "is not clear"),
        (["Jan-30", "Jan-31", "Feb-01"], {"time": "when"}, "is not clear"),
        (["week 1", "2024-Q1"], {"time": "when"}, "is not clear"),
        (["2024-01-31", "2024-02-29", ""], {"time": "when"}, "line 4.*the date is missing"),
        (["01/02/2024", "03/04/2024"], {"time": "when"}, "day and month cannot be told apart"),
        (
            ["week 1", "week 2"],
            {"time": "when", "every": "month"},
            "holds no dates to cut by month",
        ),
        (["a", "b"], {"every": "month"}, "name it with --time"),
        (["a", "b"], {"time": "then"}, 'has no column "then"; the nearest is "when"'),
        (["2024-01-31", "2024-02-29"], {"domain": "when"}, "holds dates.*pass it as --time"),
        (["Oslo", ""], {"domain": "when"}, "line 3.*the domain is missing"),
        (
            [f"s{n}" for n in range(1000)],
            {"domain": "when"},
            "has 1,000 domains: raydal reads up to 500",
        ),
        (
            list(pd.date_range("2020", periods=600)),
            {"time": "when", "every": "day"},
            "600 days.*--every",
        ),
    ],
)
def test_a_bad_column_is_refused_with_its_cause(cells, roles, message):
    with pytest.raises(InputError, match=message):
        read(cells * 20, **roles)


def test_one_table_is_split_by_the_domains_that_have_labels():
    frame = pd.DataFrame(
        {"site": list("abcb"), "x": [1.5, 2.5, 3.5, 4.5], "label": [0, None, 1, None]}
    )
    source, target = read_pair(frame, None, Request(domain="site"), Path())
    assert (names(source), names(target), target.ids.to_pylist()) == (["a", "c"], ["b"], [1, 3])
    with pytest.raises(InputError, match="every domain of the source has labels"):
        read_pair(frame.dropna(), None, Request(domain="site"), Path())


@pytest.mark.parametrize(
    ("first", "second", "warned"),
    [
        ("St. Mary", "St Mary", True),
        ("Bergen", "Bregen", True),
        ("ward A", "ward B", False),
        ("site 01", "site 02", False),
        ("north", "south", False),
    ],
)
def test_a_site_that_may_be_spelt_in_two_ways_is_named(first, second, warned):
    rows = read([first, second] * 30, domain="when")
    assert [each.code for each in domain_notices(rows, rows)] == ["alike-domains"] * warned


def test_spellings_that_differ_in_case_are_one_site_and_noted():
    rows = read(["Oslo", "Rome", "OSLO "] * 30, domain="when")
    assert names(rows) == ["Oslo", "Rome"]
    assert rows.notes == ('t.csv: "Oslo", "OSLO" are taken for one domain',)


def test_flags_are_suggested_for_obvious_columns_alone():
    frame = pd.DataFrame(
        {"date of birth": DAYS, "colour": ["red", "blue"] * 455, "label": [0, 1] * 455}
    )
    assert suggested_flags(read_labelled(frame, Request(), Path())) is None
    frame = frame.assign(**{"hospital": frame.colour, "visit date": DAYS})
    flags = suggested_flags(read_labelled(frame, Request(), Path()))
    assert flags == '--domain hospital or --time "visit date"'
