"""From a typed table to numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import business_table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.features import coding_choice
from raydal.features.coding import Coding, tf_idf


def pair(source, target, **options):
    rng = np.random.default_rng(0)
    tables = [pd.DataFrame(each) for each in (source, target)]
    tables = [t.assign(x=rng.random(len(t)), label=t.get("label", t.index % 2)) for t in tables]
    return coding_choice.pair(*read_pair(*tables, Request(**options), Path()))


def days(start, length, seed):
    offsets = np.random.default_rng(seed).integers(0, length, 500)
    return {"day": pd.Timestamp(start) + pd.to_timedelta(offsets, "D")}


@pytest.mark.parametrize(
    ("source", "target", "parts"),
    [
        (("2020-01-01", 730), ("2020-01-01", 730), ("weekday", "month", "day", "time")),
        (("2020-01-01", 730), ("2022-01-01", 365), ("weekday", "month", "day")),
        (("2020-01-01", 90), ("2020-04-01", 90), ("weekday", "day")),
        (("2020-01-01", 7), ("2020-01-15", 7), ("weekday",)),
    ],
)
def test_a_date_keeps_the_parts_that_do_not_separate_the_domains(source, target, parts):
    assert pair(days(*source, 0), days(*target, 1)).codings[1].inputs[0].parts == parts


def test_calendar_features_are_those_of_pandas_dates():
    table = days("1965-01-01", 9000, 0)
    coded = pair(table, table)
    domain = coded.codings[0](coded.domains[0])
    found = dict(zip(domain.columns, domain.x.T, strict=True))
    month, weekday = table["day"].month - 1, table["day"].day_of_week - 3
    np.testing.assert_allclose(found["day: month sin 2"], np.sin(4 * np.pi * month / 12), atol=1e-9)
    np.testing.assert_allclose(
        found["day: weekday cos 1"], np.cos(2 * np.pi * weekday / 7), atol=1e-9
    )


def test_words_are_scikit_learns_tf_idf():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["good", "bad", "box", "late", "shop"], 3)) for _ in range(40)]
    weights = coding_choice.vocabulary([texts[:25], texts[25:]], 10)
    present = CountVectorizer(binary=True, vocabulary=list(weights)).transform(texts).toarray()
    expected = normalize(present * (1 + np.log(40 / present.sum(0))))
    np.testing.assert_allclose(tf_idf(texts, weights, "graphemes", 5), expected, atol=1e-6)


@pytest.mark.parametrize(("values", "coded"), [(50, 50), (51, 51), (2048, 2048), (2500, 2048)])
def test_a_category_is_one_hot_on_both_sides_of_each_cap(values, coded):
    shops = [f"s{n}" for n in range(values)] * 5
    result = pair({"shop": shops}, {"shop": ["s3", "new", None] * 7})
    column, x = result.codings[1].inputs[0], result.codings[1](result.domains[1]).x[:3, :-1]
    assert len(column.levels) == coded
    assert np.argwhere(x).tolist() == [[0, 3]]


def test_too_many_categories_are_chosen_on_rows_that_serve_nothing_else():
    rng = np.random.default_rng(0)
    cells = rng.integers(40, size=(1200, 60))
    table = {f"c{n}": np.char.add("v", cells[:, n].astype(str)) for n in range(60)}
    result = pair({**table, "label": cells[:, 59] % 2}, table)
    assert "c59" in [column.name for column in result.codings[0].inputs]
    assert 850 < len(result.domains[0]) < 950
    assert sum(column.kind == "category" for column in result.columns) == 10


@pytest.mark.parametrize(("columns", "kept", "whole"), [(64, 64, True), (65, 64, False)])
def test_telling_categories_are_kept_up_to_the_budget(columns, kept, whole):
    rng = np.random.default_rng(0)
    labels = np.arange(800) % 2
    cells = (2 * rng.integers(16, size=(columns, 800)) + labels).astype(str)
    table = {f"c{n}": np.char.add("v", column) for n, column in enumerate(cells)}
    result = pair(table, table)
    assert sum(column.kind == "category" for column in result.columns) == kept
    assert (len(result.domains[0]) == 800) == whole


def test_the_typed_tables_hold_the_cells_under_one_schema():
    source, target = business_table(0, 60), business_table(1, 60).iloc[:, ::-1]
    target.loc[0, ["city", "day", "note"]] = "Rome", None, "Kept As Typed"
    tables = pair(
        source, target.rename(columns=str.upper).rename(columns={"LABEL": "label"})
    ).tables()
    assert tables[0].schema == tables[1].schema
    assert tables[0]["city"].chunk(0).dictionary == tables[1]["city"].chunk(0).dictionary
    for table, given in zip(tables, (source, target), strict=True):
        found = table.to_pandas()
        assert list(found.city) == list(given.city.str.lower())
        for name in ("age", "income", "day", "note"):
            pd.testing.assert_series_equal(found[name].astype(given[name].dtype), given[name])


def test_a_category_without_a_common_value_is_left_out_unless_kept():
    tables = {"site": ["a", "b"] * 10}, {"site": ["c"] * 20}
    assert pair(*tables).codings[0].features == ("x",)
    assert pair(*tables, keep="site").codings[0].features == ("site=a", "site=b", "x")


def test_other_units_in_the_target_are_named():
    pounds, kilos = ({"weight": [f"{n / 2} {unit}" for n in range(20)]} for unit in ("lb", "kg"))
    assert 'not converted, in: "weight"' in pair(pounds, kilos).domains[1].notes[0]
    assert pair(kilos, kilos).domains[1].notes == ()


@pytest.mark.parametrize(
    ("first", "second", "space"),
    [
        ("दाल", "दिल", " "),
        ("பால்", "பல்", " "),
        ("ល្អ", "លា", ""),
        ("ດີ", "ດູ", ""),
        ("ดี", "ดู", ""),
        ("中国", "国中", ""),
        ("👍", "👎", " "),
    ],
)
def test_words_of_any_script_are_told_apart(first, second, space):
    rng = np.random.default_rng(0)
    filler = ["ab ", "cd ", "ef ", "gh "] if space else ["ក", "ນາ", "ม", "人", "က"]
    texts = [space.join([*rng.choice(filler, 5), word]) for word in [first, second] * 50]
    coded = pair({"note": texts}, {"note": texts})
    x = coded.codings[0](coded.domains[0]).x[:, :-1] > 0
    assert (x == (np.arange(100) % 2 == 0)[:, None]).all(0).any()


def test_a_value_or_word_that_few_rows_or_groups_have_is_not_coded():
    table = {
        "ill": ["flu"] * 46 + ["rare"] * 2 + ["mine"] * 12,
        "note": [f"seen on day{n} by {'Quimby' if n < 2 else 'staff'}" for n in range(60)],
        "who": [*range(48), *[99] * 12],
    }
    ill, note, _ = pair(table, table, group="who").codings[0].inputs
    assert ill.levels == ("flu",)
    assert {"seen", "staff"} <= set(note.words) and "quimb" not in note.words


def test_a_stored_coding_does_not_depend_on_the_constants_that_fitted_it(monkeypatch):
    tables = business_table(0), business_table(1)
    coded = pair(*tables)
    rows, stored = coded.domains[1], coded.codings[1].model_dump_json()
    monkeypatch.setattr(coding_choice, "STEM_LENGTH", 2)
    monkeypatch.setattr(coding_choice, "HARMONICS", (1, 1, 1, 1))
    np.testing.assert_array_equal(
        Coding.model_validate_json(stored)(rows).x, coded.codings[1](rows).x
    )
    refitted = pair(*tables).codings[1]
    day, note = (next(c for c in refitted.inputs if c.name == name) for name in ("day", "note"))
    assert "day: weekday sin 2" in set(coded.codings[1].features) - set(day.features)
    assert max(map(len, note.words)) == note.stem_length == 2
    assert refitted(rows).x[:, refitted.features.index(note.features[0])].any()
