"""Separators, headers and filler in CSV files as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data.small_tables import ROWS, TIDY, both, lines, put
from samples import read

from raydal import InputError


@pytest.mark.parametrize(
    "content",
    [
        TIDY.replace(",", "|"),
        TIDY.replace(",", "   "),
        TIDY.replace(",", " , "),
        TIDY.replace("\n", "\r"),
        TIDY.replace("\n", "\r\n\r\n,,,\r\n"),
        TIDY.replace(",", ";").replace(".", ","),
        TIDY.replace(",", ";").replace(".", ",").replace("-2000", "-2.000,0"),
        TIDY.replace("-2000", '"-2,000.0"'),
        TIDY.replace("-2000", "−2e3").replace("label", " Label"),
        "sep=;\n" + TIDY.replace(",", ";"),
        "Report of 2024,,,\nby the lab\n\n" + TIDY,
        "# made by a script\n" + TIDY + "Total,9.5,-1989.75,\n",
        TIDY.replace("\n", "\n,mm,kg,\n", 1),
        TIDY.replace("\n", ",\n"),
        '"","id","a","b","label"\n"1","x",1.5,-2000,"cat"\n"2","y",3,4.25,"dög"\n"3","z",5,6,"cat"',
        *(TIDY.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
    ],
)
def test_untidy_tables_read_like_the_tidy_one(content):
    domain = read(put(content))
    assert (domain.columns, domain.x.tolist()) == (("a", "b"), [[1.5, -2000], [3, 4.25], [5, 6]])
    assert domain.ids.to_pylist() == ["x", "y", "z"]
    assert domain.labels.to_pylist() == ["cat", "dög", "cat"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,age\n1,2\n\n3,4O\n5,6\n", 't.csv, line 4, column "age": "4O" is not a number'),
        ("a,b\n1,-inf\n", 'line 2, column "b": the value is infinite'),
        ("a,b\n1,2\n4,5\n3", "line 4: 1 cells, where the other rows have 2"),
        ('a,b\n1,2\n3,"1,234"\n', 'line 3, column "b": "1,234" may have a decimal comma'),
        ("a,a\n1,2\n", 'two columns called "a"'),
        ("a,label\n", "has no rows"),
        ("", "is empty"),
        (bytes(range(256)), "is not text"),
        ("0,5.5,1\n1,6.5,0\n1,2.5,0\n0,3.5,1\n", 'labels may be column "1" or "3"'),
    ],
)
def test_bad_tables_are_refused_with_the_place(content, message):
    with pytest.raises(InputError, match=message):
        read(put(content), needs_labels=True)


def test_the_wine_files_read_alike_however_they_were_saved(real_data):
    if not (folder := real_data / "wine_quality").is_dir():
        pytest.skip("RAYDAL_DATA does not hold the wine files")
    expected = pd.read_csv(folder / "winequality-red.csv", sep=";")
    for path in folder.rglob("*red*.csv"):
        domain = read(path, label="quality")
        np.testing.assert_allclose(domain.x, expected.drop(columns="quality"))
        assert domain.labels.to_pylist() == list(expected.quality)


def test_headers_are_told_from_data_without_numbers_to_go_by():
    assert read(put(lines("{a}"))).x[:, 0].tolist() == [a for a, *_ in ROWS]
    assert read(put("colour,outcome\n" + "red,good\nblue,bad\n" * 6)).columns == (
        "colour",
        "outcome",
    )
    assert (
        len(read(put("low,2,ok\nlow,4,ok\nhigh,more,bad\n" * 6), needs_labels=True, label="3"))
        == 18
    )


@pytest.mark.parametrize("characters", [50, 1000, 1 << 20])
def test_a_file_reads_alike_in_blocks_of_any_size(monkeypatch, characters):
    monkeypatch.setattr("raydal.data.delimited._CHARACTERS_A_BLOCK", characters)
    labels = [f'one\n"{n % 3}", two' for n in range(200)]
    table = pd.DataFrame({"a": np.arange(200) * 2.5, "label": labels})
    domain = read(put("A title\n" * 8 + table.to_csv(index=False)))
    assert (domain.x[:, 0].tolist(), domain.labels.to_pylist()) == (list(table.a), labels)


def test_an_empty_row_is_named_unless_it_ends_the_table():
    assert "after line 2" in read(put(TIDY.replace("\ny", "\n,,,\ny"))).notes[0]
    assert read(put(TIDY + ",,,\n")).notes == ()


@pytest.mark.parametrize("end", [False, True])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("name", ["a-Zoë", "Zoe\u0308"])
def test_spaces_in_every_value_do_not_outweigh_the_headers_separator(name, separator, end):
    rows = [["a", "label"], *([f"{name} {n % 3}", f"{name} {n % 2}"] for n in range(12))]
    Path("t.csv").write_text("".join(separator.join(r + [""] * end) + "\n" for r in rows), "utf-8")
    domain = read("t.csv")
    assert domain.columns == ("a",)
    assert [label[-2:] for label in domain.labels.to_pylist()] == [" 0", " 1"] * 6


@pytest.mark.parametrize("line", ["{},{},\n", ",{},{}\n", "{},,{}\n"])
def test_an_empty_column_does_not_hide_the_header_of_a_table_without_numbers(line):
    rows = [("city", "plan"), *[("Oslo", "gold"), ("Rome", "free"), ("Oslo", "free")] * 4]
    domain = read(put("".join(line.format(*row) for row in rows)))
    assert (domain.columns, len(domain)) == (("city", "plan"), 12)


def test_a_target_of_one_text_column_is_not_split_at_its_spaces():
    texts = [f"parcel number {n}" for n in range(12)]
    source = "my review,label\n" + "".join(f"{text},{len(text)}\n" for text in texts)
    _, target = both(source, "my review\n" + "\n".join(texts))
    assert target.levels == {"my review": tuple(texts)}


@pytest.mark.parametrize("title", ["", "Shop notes\n", "Notes, 2024; first\n\n"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("words", [9, 6000])
def test_texts_of_any_length_are_not_split_at_their_spaces(words, separator, title):
    texts = [f"parcel {n}" + " late" * words for n in range(12)]
    table = pd.DataFrame({"note": texts, "label": [0, 1] * 6})
    assert read(put(title + table.to_csv(index=False, sep=separator))).levels == {
        "note": tuple(texts)
    }


@pytest.mark.parametrize("row", [0, 2, 400])
def test_a_cell_of_megabytes_is_read_wherever_it_stands(row):
    texts = [f"parcel {n} late" for n in range(401)]
    texts[row] += " shop" * 2_000_000
    table = pd.DataFrame({"note": texts, "label": np.arange(401) % 2})
    assert read(put(table.to_csv(index=False))).levels == {"note": tuple(texts)}


def test_a_doubtful_separator_is_refused_until_it_is_named():
    put("Notes\nnote;label\n" + "".join(f"box {n}, late, wet;{n % 2}\n" for n in range(40)))
    with pytest.raises(InputError, match=r"line 2: .* name the right one with --separator"):
        read("t.csv")
    assert read("t.csv", separator=";").labels.to_pylist() == [0, 1] * 20
    put(lines("{a} {b} {y}", "a b label\n").replace(".", ","))
    with pytest.raises(InputError, match="name the right one with --separator"):
        read("t.csv")
    assert read("t.csv", separator="space").x.tolist() == [[a, b] for a, b, _ in ROWS]
    assert read(put(TIDY.replace(",", "^")), separator="^").columns == ("a", "b")
    with pytest.raises(InputError, match="one character"):
        read("t.csv", separator="comma")
