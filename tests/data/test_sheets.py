"""Workbooks and headers, as a spreadsheet shows them."""

from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from samples import read

from raydal import InputError

BODY = [[n + 0.5, n + 0.25, 7.5 - n, 1.5 * n, "ab"[n % 2]] for n in range(12)]


def workbook(rows, merged=(), formats=(), **others):
    book = openpyxl.Workbook()
    for title, content in {**others, "data": rows}.items():
        page = book.create_sheet(title)
        for row in content:
            page.append(row)
    for cells in merged:
        page.merge_cells(cells)
    for column, format in dict(formats).items():
        for cell in page[column]:
            cell.number_format = format
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_merged_cell_holds_for_its_rows_and_columns_unless_it_is_a_subheading():
    rows = [["a", "b", "label"], [1.5, 2.5, "x"], [None, 3.5, None], ["Ward B"], [4.5, None, "y"]]
    domain = read(workbook([["Title"], *rows], ["A1:C1", "A3:A4", "C3:C4", "A5:B5", "A6:B6"]))
    assert domain.x.tolist() == [[1.5, 2.5], [1.5, 3.5], [4.5, 4.5]]
    assert domain.labels.to_pylist() == ["x", "x", "y"]


REPEATED = ("left mean", "left peak", "right mean", "right peak")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (["left,,right,,", "mean,peak,mean,peak,label"], REPEATED),
        (["left,left,right,right,label", "mean,peak,mean,peak,"], REPEATED),
        (["Report,,,,", "left,,right,,label", "mean,peak,mean,peak,"], REPEATED),
        (["size,,colour,,label", "long,wide,hue,depth,"], ("long", "wide", "hue", "depth")),
        (["age,pressure,,pulse,label", ",high,low,,"], ("age", "high", "low", "pulse")),
        (["a,b,c,d,label", "mm,mm,kg,,"], ("a", "b", "c", "d")),
    ],
)
def test_a_header_of_two_rows_names_each_column(header, names):
    rows = [[cell or None for cell in line.split(",")] for line in header] + BODY
    pd.DataFrame(rows).to_csv("t.csv", header=False, index=False)
    for domain in map(read, ["t.csv", workbook(rows)]):
        assert (domain.columns, domain.x.tolist()) == (names, [row[:4] for row in BODY])
        assert domain.labels.to_pylist() == list("ab" * 6)


def test_a_frames_two_levels_of_names_are_read_like_those_of_its_files():
    names = [*(tuple(name.split()) for name in REPEATED), ("label", "")]
    frame = pd.DataFrame(BODY, columns=pd.MultiIndex.from_tuples(names))
    frame.to_csv("t.csv", index=False)
    frame.to_excel("t.xlsx")
    for data in (frame, "t.csv", "t.xlsx"):
        assert (read(data).columns, len(read(data).labels)) == (REPEATED, 12)


def test_a_header_of_two_rows_is_found_above_text_alone():
    rows = [["home", None, "label"], ["city", "plan", None], *[["Oslo", "gold", "a"]] * 12]
    assert (read(workbook(rows)).columns, len(read("t.xlsx"))) == (("city", "plan"), 12)


def test_the_sheet_with_the_labels_is_read_though_others_are_fuller_or_name_them():
    prices = [list("mnopqrs"), *[[0.5] * 7] * 40]
    path = workbook([[*"abcd", "label"], *BODY], prices=prices, legend=[["label", "meaning"]])
    assert read(path).columns == tuple("abcd")
    assert read(workbook([list("abcde"), *BODY * 30], prices=prices)).columns == tuple("abcde")


@pytest.mark.parametrize(
    ("format", "shown"),
    [
        ("00000", ("01067", "803310")),
        ("000\\-00", ("010-67", "8033-10")),
        ('"K"0000', ("k1067", "k803310")),
    ],
)
def test_a_code_keeps_the_zeros_that_its_format_shows(format, shown):
    rows = [["code", "n"], *[[1067, 0.5], [803310, 1.5]] * 6]
    domain = read(workbook(rows, formats={"A": format, "B": "0.00"}))
    assert (domain.levels, domain.x[:2, 1].tolist()) == ({"code": shown}, [0.5, 1.5])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npz", "t.zip", "t.json"])
def test_a_file_of_no_bytes_is_called_empty(name):
    Path(name).touch()
    with pytest.raises(InputError, match=f"{name} is empty"):
        read(name)
