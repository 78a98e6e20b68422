"""What a column is taken for, from the source and the target together."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import read

from raydal import InputError
from raydal.data.readers import batches, read_pair
from raydal.data.roles import Request

ROWS = 60
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
CODES = [str(401 + n % 25) for n in range(ROWS)]


def frame(cells, name="c"):
    cells = np.resize(np.array(cells, object), ROWS)
    return pd.DataFrame({name: cells, "other": SHUFFLED / 7, "label": SHUFFLED % 2})


def both(source, target=None, name="c", **options):
    tables = frame(source, name), frame(source if target is None else target, name)
    return read_pair(*tables, Request(**options), Path())


def new_rows(run, cells):
    request = Request(like=run.layout, batch=100)
    return next(batches(frame(cells), "new", request, Path())).x[:, 0]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("c", ["1.5", "None", "2"], "number"),
        ("c", ["yes", "no", ""], "number"),
        ("c", ["0700", "1235"], "number"),
        ("c", ["Yes", "None"], "category"),
        ("c", ["Yes", "No", "None"], "category"),
        ("c", ["Yes", ""], "category"),
        ("c", ["02134", "10001"], "category"),
        ("c", ["V54", *CODES], "category"),
        ("c", ["2", "4", "more"], "category"),
        ("c", ["2024-01-31", "2023-05-06"], "date"),
        ("c", [f"parcel {n} came late" for n in range(ROWS)], "text"),
        ("c", [f"包裹{n}迟到" for n in range(ROWS)], "text"),
        ("c", [f"p{n}" for n in range(ROWS)], "unused"),
        ("c", range(ROWS), "unused"),
        ("c", ["01/02/2024", "03/04/2024"], "unused"),
        ("patient_id", SHUFFLED, "unused"),
        ("patient_id", SHUFFLED % 5, "number"),
        ("Unnamed: 0", SHUFFLED, "unused"),
        ("index", SHUFFLED, "unused"),
        ("index", SHUFFLED / 7, "number"),
        ("index", SHUFFLED % 45, "number"),
        ("Unnamed: 0", SHUFFLED % 5, "number"),
        *((name, SHUFFLED, "number") for name in ("air_quality_index", "heat index", "seat_row")),
    ],
)
def test_kinds(name, cells, kind):
    for domain in both(list(cells), name=name):
        assert domain.layout.columns[0].kind == kind
        assert (kind == "unused") == any("left out" in note for note in domain.notes)


@pytest.mark.parametrize("swap", [False, True])
def test_a_code_in_either_domain_makes_a_category_in_both(swap):
    numbers, codes = [float(code) for code in CODES], ["V54", *CODES]
    for domain in both(*((codes, numbers) if swap else (numbers, codes))):
        assert set(domain.levels["c"]) - {"v54"} == set(CODES)


@pytest.mark.parametrize("odd", ["4O", "about 3", "2 lakh"])
def test_a_stray_cell_is_refused_unless_the_column_is_declared(odd):
    with pytest.raises(InputError, match=f'"{odd}" is not a number.*--categorical c'):
        both(CODES, [odd, *CODES])
    assert odd.lower() in both(CODES, [odd, *CODES], categorical="c")[1].levels["c"]


def test_options_overrule_the_guesses():
    assert both(list(range(ROWS)), keep="c")[1].kinds == ["number", "number"]
    assert both(CODES, drop="C")[1].columns == ("other",)
    assert both(CODES, name="id", keep="id")[1].columns == ("id", "other")
    assert both(CODES, categorical=["c"])[1].kinds == ["category", "number"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "othr"}, 'no table has a column "othr"; the nearest is "other"'),
        ({"drop": "c", "keep": "c"}, "both --keep and --drop"),
        ({"drop": "c", "label": "c"}, "both --label and --drop"),
        ({"encoding": "cp1252"}, "--encoding is for text files"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"group": "ward"}, 'no column "ward"'),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        both(CODES, **options)
    with pytest.raises(InputError, match="no table has a column"):
        read(np.eye(3), categorical="1")


def test_multiples_keep_their_size():
    source, target = both(["1.2 M", "300 K", "7"], ["$2.5M", "$3 bn", "$4k"])
    assert source.x[:3, 0].tolist() == [1.2e6, 3e5, 7]
    assert target.x[:3, 0].tolist() == [2.5e6, 3e9, 4e3]
    assert 'in "c", the suffixes K, M and bn are read as thousands' in source.notes[0]
    assert new_rows(both(CODES)[1], ["2.5 M", "3"])[:2].tolist() == [2.5e6, 3]


def test_new_rows_in_another_unit_are_refused():
    source, target = both(["3 lb", "4 lb"], ["3 kg", "4.5 kg"])
    assert [d.layout.columns[0].detail for d in (source, target)] == ["in lb", "in kg"]
    assert new_rows(target, ["5 kg"])[0] == new_rows(target, ["5"])[0] == 5
    with pytest.raises(InputError, match="the unit is lb, and the run's was kg"):
        new_rows(target, ["5 lb"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.datetimes(pd.Timestamp(1970, 1, 1), pd.Timestamp(2035, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%S+02:00", " %I:%M:%S %p"]),
)
def test_dates_in_any_spelling_have_their_value(moment, day, time):
    moments = pd.DatetimeIndex([moment.replace(microsecond=0), "2024-01-31"])
    expected = (moments - pd.Timestamp(0)).total_seconds().tolist()
    assert both(moments.strftime(day + time))[0].x[:2, 0].tolist() == expected
    zoned = pd.DataFrame({"c": moments.tz_localize("Etc/GMT-9")})
    assert read(zoned).x[:, 0].tolist() == expected


def test_ambiguous_dates_follow_the_other_domain_and_the_run():
    _, target = both(["31/01/2024"], ["01/02/2024"])
    assert (
        target.x[0, 0]
        == new_rows(target, ["01/02/2024"])[0]
        == pd.Timestamp("2024-02-01").timestamp()
    )
    with pytest.raises(InputError, match="day and month cannot be told apart"):
        new_rows(both(["2024-01-31"])[1], ["01/02/2024"])


@pytest.mark.parametrize("rows", [9_999, 10_000, 30_000])
@pytest.mark.parametrize(
    ("form", "kind"), [("{}.5 kg", "number"), ("k{}", "category"), ("{}-01-31", "date")]
)
def test_a_long_column_has_its_kind_though_it_starts_with_gaps(rows, form, kind):
    cells = [form.format(2000 + n % 30) if n > 6000 else None for n in range(rows)]
    assert read(pd.DataFrame({"c": cells})).kinds == [kind]


@pytest.mark.parametrize("odd", ["NA", "#DIV/0!"])
def test_a_large_tables_measurements_are_read_straight_into_the_same_numbers(monkeypatch, odd):
    rng = np.random.default_rng(0)
    sizes = [*rng.normal(size=299).round(5), odd]
    columns = {"size": sizes, "code": rng.choice(["1.50", "007", ""], 300)}
    ids = [f"{n}.10" for n in range(300)]
    source = pd.DataFrame(columns | {"id": ids, "label": rng.choice(["a", "None"], 300)})
    source.to_csv("source.csv", index=False)
    source.assign(code=rng.choice(["1.50", "V54"], 300)).to_csv("target.csv", index=False)

    def both():
        pair = read_pair("source.csv", "target.csv", Request(), Path())
        return [(str(d.x.tolist()), d.levels, d.layout, d.notes, d.ids, d.labels) for d in pair]

    with_text = both()
    monkeypatch.setattr("raydal.data.delimited._LARGE_BYTES", 1)
    monkeypatch.setattr("raydal.data.delimited._CHARACTERS_A_BLOCK", 1000)
    assert both() == with_text
    (untyped,) = batches("source.csv", "the data", Request(), Path())
    assert [c.is_string for c in untyped.untyped.columns] == [odd != "NA", True, True, True]
