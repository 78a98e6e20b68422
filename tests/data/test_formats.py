"""One table in every format, and the limits of size."""

import gzip
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import business_table, read

from raydal import InputError
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.features.coding_choice import pair


def forms(table):
    table.to_csv("t.csv", index=False)
    table.to_excel("t.xlsx", index=False)
    table.to_parquet("t.parquet")
    table.to_json("t.jsonl.gz", orient="records", lines=True, date_format="iso")
    table.to_json("t.json", orient="records", indent=2, date_format="iso")
    polar = pl.from_pandas(table).with_columns(pl.col("city").cast(pl.Categorical))
    records = pa.table(table).to_pylist()
    frames = [table.astype({"city": "category"}), polar, polar.lazy(), pa.table(table)]
    return [*Path().glob("t.*"), *frames, records, table.to_dict("list")]


def test_every_format_gives_the_same_typed_table():
    table = business_table(0, 80)
    expected = read(table)
    assert expected.kinds == ["number", "number", "category", "category", "date", "text"]
    for data in forms(table):
        domain = read(data)
        np.testing.assert_array_equal(domain.x, expected.x)
        assert (domain.levels, domain.kinds) == (expected.levels, expected.kinds)
        assert domain.labels.to_pylist() == list(table.label)


def test_a_workbook_as_people_lay_it_out():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    page = book.create_sheet("Data")
    rows = [["Report"], [], ["a", "b", "label"], [1.5, "2", "x"], [3, "#DIV/0!", "y"], [4, 5, "x"]]
    for row in [*rows, ["Total", 7]]:
        page.append([None, *row])
    book.save("t.xlsx")
    domain = read("t.xlsx")
    np.testing.assert_array_equal(domain.x, [[1.5, 2], [3, np.nan], [4, 5]])
    assert '"Data" is read' in domain.notes[0]
    page["B5"] = "3O"
    book.save("t.xlsx")
    with pytest.raises(InputError, match='row 5, column "a": "3O"'):
        read("t.xlsx")


def test_what_only_frames_can_hold():
    table = pd.DataFrame(
        {
            "binned": pd.cut([1, 5, 1], [0, 3, 9]),
            "sparse": pd.arrays.SparseArray([0.0, 2, 0]),
            "mixed": [1, "?", 2.5],
            "wait": pd.to_timedelta([1, 2, None], "min"),
            "shop": pd.Categorical([17, 4, 17]),
            "label": ["NA", "Na", None],
        },
        index=pd.Index(["p", "q", "r"], name="id"),
    )
    domain = read(table)
    expected = [[0, 0, 1, 60, 0], [1, 2, np.nan, 120, 1], [0, 0, 2.5, np.nan, 0]]
    np.testing.assert_array_equal(domain.x, expected)
    assert domain.levels == {"binned": ("(0, 3]", "(3, 9]"), "shop": ("17", "4")}
    assert (domain.ids.to_pylist(), domain.labels.to_pylist()) == (list("pqr"), ["NA", "Na", None])
    with pytest.raises(InputError, match='two columns called "mixed"'):
        read(table[["mixed", "mixed"]])


@pytest.mark.parametrize("label", [0, 2, 3])
@pytest.mark.parametrize("form", ["whole", "reversed", "without", "without, reversed", "array"])
def test_pandas_default_names_are_names(label, form):
    x = np.random.default_rng(0).normal(size=(30, 3))
    source = pd.DataFrame(np.insert(x, label, np.arange(30) % 2, axis=1))
    target = source.drop(columns=label) if "without" in form else source
    target = pd.DataFrame(x) if form == "array" else target
    target = target.iloc[:, ::-1] if "reversed" in form else target
    domains, codings, *_ = pair(*read_pair(source, target, Request(label=label), Path()))
    assert domains[0].labels.to_pylist() == [0, 1] * 15
    for coding, domain in zip(codings, domains, strict=True):
        np.testing.assert_array_equal(coding(domain).x, x)


def test_json_lines_name_their_bad_line_and_flatten_objects():
    Path("t.jsonl").write_text('{"a": 1, "b": {"c": 2}}\n\n{"a": "n/a", "b": {"c": 3}}\n{"a": 4}')
    domain = read("t.jsonl")
    assert domain.columns == ("a", "b.c")
    np.testing.assert_array_equal(domain.x, [[1, 2], [np.nan, 3], [4, np.nan]])
    Path("t.jsonl").write_text('{"a": 1}\n\n{"a": 2,}\n')
    with pytest.raises(InputError, match="line 3"):
        read("t.jsonl")


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("limits.MOST_ROWS", 30, "rows"),
        ("limits.MOST_COLUMNS", 2, "columns"),
        ("limits.MOST_VALUES", 60, "values"),
        ("column_types.MOST_CATEGORIES", 15, "categories"),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_table_at_a_limit_is_read_and_one_past_it_is_refused(
    monkeypatch, limit, value, message, name
):
    table = pd.DataFrame({"a": 0.5, "b": [f"k{n % 15:02}" for n in range(30)]})
    {"t.csv": table.to_csv, "t.xlsx": table.to_excel, "t.parquet": table.to_parquet}[name](
        name, index=False
    )
    monkeypatch.setattr(f"raydal.data.{limit}", value)
    assert len(read(name)) == 30
    monkeypatch.setattr(f"raydal.data.{limit}", value - 1)
    with pytest.raises(InputError, match=f"{message}: raydal reads up to"):
        read(name)


def test_files_that_unpack_too_far_are_refused(monkeypatch):
    monkeypatch.setattr("raydal.data.limits._FREE_BYTES", 1000)
    content = b"a,b\n" + b"1,2\n" * 500_000
    Path("t.csv.gz").write_bytes(gzip.compress(content))
    for name, member in [("t.xlsx", "xl/sharedStrings.xml"), ("t.zip", "cat/1.png")]:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, content)
    for name in ("t.csv.gz", "t.xlsx", "t.zip"):
        with pytest.raises(InputError, match="unpacks to over"):
            read(name)


@pytest.mark.parametrize(("classes", "refused"), [(1000, False), (1001, True)])
def test_the_limit_of_classes_holds_from_the_reading_on(classes, refused):
    table = pd.DataFrame({"a": np.arange(3003) / 2, "label": np.arange(3003) % classes})
    with pytest.raises(InputError, match="1,001 different") if refused else nullcontext():
        assert len(read(table, needs_labels=True).classes()) == classes
