"""Dates, time zones and durations, against pandas' own values."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import new_rows, read, two_columns

from raydal import InputError

RNG = np.random.default_rng(0)
MOMENTS = pd.Timestamp(2023, 1, 1) + pd.to_timedelta(RNG.integers(0, 700 * 86_400, 400), "s")
DAYS = MOMENTS.normalize()
DENVER = MOMENTS.tz_localize("UTC").tz_convert("America/Denver")


def seconds(moments):
    return (moments.tz_localize(None) - pd.Timestamp(0)).total_seconds().tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S+00",
        "%Y-%m-%d %H:%M:%S.%f-0500",
        "%Y-%m-%d %H:%M:%S EST",
        "%Y-%m-%d %H:%M:%S IST",
        "%Y-%m-%d %H:%M:%S +0100 CET",
        "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%A, %B %d, %Y at %I:%M:%S %p",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)",
        "%Y-%m-%d %a %H:%M:%S",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%d%b%Y:%H:%M:%S",
        "%Y%m%dT%H%M%SZ",
        "%Y年%m月%d日 %H:%M:%S",
        "%dth of %B %Y %H:%M:%S",
        "%y/%m/%d %H:%M:%S",
        "%d.%m.%y %H:%M:%S",
    ],
)
def test_a_time_stamp_has_its_value_in_any_spelling(spelling):
    cells = MOMENTS.strftime(spelling)
    _, target = two_columns(cells, cells)
    assert (target.kinds[0], target.x[:, 0].tolist()) == ("date", seconds(MOMENTS))
    assert new_rows(target, cells[:1]) == seconds(MOMENTS[:1])


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.astype(str)], ids=["typed", "text"])
@pytest.mark.parametrize("zones", [("local", "UTC"), ("UTC", "local"), ("local", "Asia/Kolkata")])
def test_the_same_instants_are_the_same_local_times(zones, form):
    cells = [form(DENVER if zone == "local" else DENVER.tz_convert(zone)) for zone in zones]
    source, target = two_columns(*cells)
    assert source.x[:, 0].tolist() == target.x[:, 0].tolist() == seconds(DENVER)
    assert new_rows(target, form(DENVER.tz_convert("Asia/Tokyo"))) == seconds(DENVER)


def test_sites_that_keep_the_same_hours_in_different_zones_keep_their_clocks():
    office = DAYS + pd.to_timedelta(RNG.integers(9, 17, len(DAYS)), "h")
    source, target = two_columns(*map(office.tz_localize, ["America/New_York", "Asia/Tokyo"]))
    assert source.x[:, 0].tolist() == target.x[:, 0].tolist() == seconds(office)
    assert "as written" in target.notes[0]


def test_summer_time_keeps_its_clock_after_a_winters_training():
    winter, summer = DENVER[DENVER.month == 1], DENVER[DENVER.month == 7]
    _, target = two_columns(winter.astype(str), winter.astype(str))
    assert new_rows(target, summer.astype(str)) == seconds(summer)


def test_times_without_a_zone_beside_times_with_one_are_named():
    assert '"c", times without a zone' in two_columns(DENVER, MOMENTS)[1].notes[0]


@pytest.mark.parametrize("years", [(1945, 1999), (1932, 2020), (2015, 2024), (2024, 2034)])
@pytest.mark.parametrize("source", ["%m/%d/%Y", "%m/%d/%y"])
def test_years_of_two_digits_are_in_their_century(years, source):
    days = pd.date_range(str(years[0]), str(years[1]), periods=400).normalize()
    first, target = two_columns(days.strftime(source), days.strftime("%m/%d/%y"))
    assert first.x[:, 0].tolist() == target.x[:, 0].tolist() == seconds(days)
    assert new_rows(target, days[:1].strftime("%m/%d/%y")) == seconds(days[:1])


@pytest.mark.parametrize(("name", "first"), [("date_of_birth", 1921), ("maturity", 2028)])
def test_a_name_says_whether_such_years_are_past(name, first):
    days = pd.date_range(str(first), str(first + 15), periods=400).normalize()
    cells = days.strftime("%d/%m/%y")
    assert two_columns(cells, cells, name)[0].x[:, 0].tolist() == seconds(days)


NUMBERS = {
    "day numbers": (DAYS - pd.Timestamp(1899, 12, 30)).days,
    "digits": DAYS.strftime("%Y%m%d").astype(int),
    "seconds": np.array(seconds(DAYS), int),
    "milliseconds": 1000 * np.array(seconds(DAYS), int),
}


@pytest.mark.parametrize("numbers", NUMBERS)
def test_numbers_are_dates_under_a_dates_name_or_beside_dates(numbers):
    cells = NUMBERS[numbers]
    for name in ("visit_date", "VisitDate", "day", "created_at", "logged"):
        assert two_columns(cells, cells, name)[1].x[:, 0].tolist() == seconds(DAYS)
    assert two_columns(DAYS, cells)[1].x[:, 0].tolist() == seconds(DAYS)
    assert new_rows(two_columns(DAYS, DAYS)[1], cells) == seconds(DAYS)
    for name, options in [
        ("salary", {}),
        ("sales_to_date", {}),
        ("pay_at_start_date", {}),
        ("cpu_time", {}),
        ("amount_financed", {}),
        ("day", {"keep": "day"}),
    ]:
        assert two_columns(cells, cells, name, **options)[1].x[:, 0].tolist() == list(cells)


def test_the_digits_of_a_time_are_not_unix_time():
    cells = MOMENTS.strftime("%Y%m%d%H%M%S").astype(int)
    assert two_columns(cells, cells, "timestamp")[1].x[:, 0].tolist() == seconds(MOMENTS)


def test_a_placeholder_date_is_missing():
    cells = ["9999-12-31", "1900-01-01 00:00:00", *DAYS.astype(str)]
    found = two_columns(cells, cells)[1].x[:, 0]
    np.testing.assert_array_equal(found, [np.nan, np.nan, *seconds(DAYS)])


def clock(total):
    return f"{total // 3600}:{total // 60 % 60:02}:{total % 60:02}"


DURATIONS = [
    clock,
    lambda total: str(pd.Timedelta(seconds=total)),
    lambda total: str(pd.Timedelta(seconds=total).to_pytimedelta()),
    lambda total: pd.Timedelta(seconds=total).isoformat(),
    lambda total: f"{total // 3600}h {total // 60 % 60}m {total % 60}s",
    lambda total: pd.Timedelta(seconds=total),
]


@given(st.lists(st.integers(0, 10**6), min_size=1), *[st.sampled_from(DURATIONS)] * 2)
def test_a_duration_is_its_seconds(totals, first, second):
    totals = [*totals, *range(200_000, 200_030)]
    source, target = two_columns([*map(first, totals)], [*map(second, totals)])
    assert source.x[:, 0].tolist() == target.x[:, 0].tolist() == totals
    assert new_rows(target, ["43:53:00"]) == [157_980]


def test_one_colon_counts_minutes_beside_two_and_a_name_tells_a_duration_from_a_time():
    race = ["59:30", "1:02:03"]
    assert two_columns(race, race)[1].x[:, 0].tolist() == [3570, 3723]
    short = ["08:30:00", "17:05:00"]
    assert two_columns(short, short, "arrival")[1].kinds[0] == "date"
    assert two_columns(short, short, "call duration")[1].kinds[0] == "number"
    with pytest.raises(InputError, match='"soon" is not a duration'):
        new_rows(two_columns(race, race)[1], ["soon"])


@pytest.mark.parametrize(
    "levels", ["1d 1w 1m 6m", "20s 30s 40s 60+", "100m 400m 5km", "50:50 60:40"]
)
def test_a_few_levels_that_look_like_durations_are_categories(levels):
    *common, rare = levels.split()
    cells = [*common * 20, rare]
    assert two_columns(cells, cells)[0].kinds[0] == "category"


def test_a_workbooks_durations_past_a_day_are_numbers():
    book = openpyxl.Workbook()
    for cell in ["c", datetime.timedelta(hours=2), datetime.timedelta(hours=43)]:
        book.active.append([cell])
    book.save("t.xlsx")
    assert read("t.xlsx").x[:, 0].tolist() == [7200, 43 * 3600]
