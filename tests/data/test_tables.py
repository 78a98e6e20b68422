"""Tables as people save them."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import read

from raydal import InputError
from raydal.data.readers import batches, read_pair
from raydal.data.roles import Request
from raydal.features import coding_choice

TIDY = "id,a,b,label\nx,1.5,-2000,cat\ny,3,4.25,dög\nz,5,6,cat\n"


def put(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def pair(source, target):
    """The two domains as numbers, and how their columns matched."""
    domains, codings, columns, match = coding_choice.pair(source, target)
    source, target = (coding(domain) for coding, domain in zip(codings, domains, strict=True))
    return SimpleNamespace(source=source, target=target, columns=columns, match=match)


def both(source, target, **request):
    return read_pair(put(source, "s.csv"), put(target), Request(**request), Path())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=3), st.text('07 ,"\n[é', min_size=1))
def test_every_kind_of_input_gives_the_same_domain(values, text):
    x, labels = np.array([values, [1, 2, 3]]).T, [f"a{text}a", "b", f"a{text}a"]
    table = pd.DataFrame(x, columns=["u", "v"], index=[5, 3, 9]).assign(label=labels)
    table.to_csv("t.csv", encoding="utf-8-sig", lineterminator="\r\n")
    table.to_csv("t.tsv", sep="\t", index=False)
    table.to_parquet("t.parquet")
    table.reset_index(drop=True).to_feather("t.arrow")
    np.savez("t.npz", X=np.asfortranarray(x.astype(">f8")), y=labels)
    tensor = torch.tensor(x, requires_grad=True)
    for data in [
        "t.csv",
        "t.tsv",
        Path("t.parquet"),
        "t.npz",
        "t.arrow",
        table,
        (tensor, labels),
        (table[["u", "v"]], table.label),
    ]:
        domain = read(data)
        np.testing.assert_array_equal(domain.x, x)
        assert domain.labels.to_pylist() == labels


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


def test_a_packed_table_and_another_script():
    assert read(put(gzip.compress(TIDY.encode()), "t.csv.gz")).x.shape == (3, 2)
    words = ["собака и кошка", "лошадь в поле"]
    text = "a,label\n" + "".join(f"{n}.5,{words[n % 2]}\n" for n in range(0, 90, 3))
    put(text.encode("cp1251"))
    assert read("t.csv", encoding="cp1251").labels.to_pylist()[:2] == words
    with pytest.raises(InputError, match="is not utf-8 throughout"):
        read("t.csv", encoding="utf-8")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["3", "10"], [3, 10]),
        (["-1", "1"], [-1, 1]),
        (["-1", "+1"], ["-1", "+1"]),
        (["3.0", "?"], [3, None]),
        (["03", "3"], ["03", "3"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["None", "NA"], ["None", None]),
        (["Na", "n/a"], ["Na", None]),
        (["1E5", "2"], ["1E5", "2"]),
        (["1.000000e+00", "2.000000e+00"], [1, 2]),
        ([str(2**60 + 1), str(2**60 + 2)], [2**60 + 1, 2**60 + 2]),
        ([str(2**70 + 1), "2"], [str(2**70 + 1), "2"]),
    ],
)
def test_labels_keep_their_spelling(cells, labels):
    assert read(put("a,label\n" + "".join(f"1,{c}\n" for c in cells))).labels.to_pylist() == labels


def test_labels_match_across_spellings():
    source, target = both("a,label\n1,-1\n2,1\n", "a,label\n1,+1\n2,-1.0\n3,7\n4,\n")
    assert target.codes(source.classes()).tolist() == [1, 0, 2, -1]


def test_gaps_get_the_median_and_text_becomes_categories_and_both_are_said():
    source = "n,colour,label\n" + "1,red,a\nNA,Blue,b\n3,blue,a\n?,,b\n9,red,a\n" * 2
    paired = pair(*both(source, "COLOUR,N\nblue,\ngreen,20\nRED,40\n"))
    assert paired.match == "name"
    assert paired.source.x[:5, :2].T.tolist() == [[1, 3, 3, 3, 9], [0, 1, 0, 1, 0]]
    assert paired.source.x[:5, 2:].T.tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]]
    assert paired.target.x.tolist() == [[30, 1, 0, 1], [20, 0, 0, 0], [40, 0, 1, 0]]
    assert paired.source.notes == ('s.csv: missing cells get the median, in: "n"',)
    assert [(c.kind, c.detail) for c in paired.columns[:2]] == [
        ("number", ""),
        ("category", "2 values"),
    ]
    assert "absent in training" in paired.target.notes[-1]


def test_columns_in_one_table_only_are_left_out_and_said():
    paired = pair(*both("a,b,c,label\n1,2,3,x\n4,5,6,y\n", "c,d,A\n7,8,9\n"))
    assert (paired.source.x.tolist(), paired.target.x.tolist()) == ([[1, 3], [4, 6]], [[9, 7]])
    assert paired.target.notes == ('t.csv: left out as absent from the other domain: "d"',)


@pytest.mark.parametrize("label", [None, "3", "-1"])
@pytest.mark.parametrize("target", ["7.5,8\n9,10\n", "7.5,8,no\n9,10,yes\n"])
def test_without_a_header_columns_go_by_place(label, target):
    source, target = both("0.1,2,yes\n0.3,4,no\n0.5,6,no\n0.7,8,yes\n", target, label=label)
    assert source.labels.to_pylist() == ["yes", "no", "no", "yes"]
    assert pair(source, target).target.x.tolist() == [[7.5, 8], [9, 10]]


def test_the_one_column_that_the_target_lacks_is_the_label():
    source, _ = both("a,outcome,b\n1,0,2\n3,1,4\n", "b,a\n1,2\n")
    assert (source.labels.to_pylist(), source.columns) == ([0, 1], ("a", "b"))
    assert "which the target lacks" in source.notes[-1]


def test_a_column_of_embeddings_is_a_column_for_each_place():
    pyarrow.parquet.write_table(pa.table({"e": [[1.0, 2], [3, 4]], "label": ["a", "b"]}), "t.pq")
    assert read("t.pq").x.tolist() == [[1, 2], [3, 4]]


def test_a_certificate_gets_whole_rows_only():
    domain, _ = coding_choice.complete_rows(read(put("a,b\n1,2\n,4\n5,6\n")))
    assert domain.x.tolist() == [[1, 2], [5, 6]]
    assert "1 rows are left out" in domain.notes[0]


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


def test_text_where_the_source_has_numbers_is_refused_with_the_place():
    with pytest.raises(InputError, match=r't.csv, line 2, column "a": "high" is not a number'):
        both("a,label\n1,x\n2,y\n", "a\nhigh\nlow\n")


def test_the_wine_files_read_alike_however_they_were_saved(real_data):
    if not (folder := real_data / "wine_quality").is_dir():
        pytest.skip("RAYDAL_DATA does not hold the wine files")
    expected = pd.read_csv(folder / "winequality-red.csv", sep=";")
    for path in folder.rglob("*red*.csv"):
        domain = read(path, label="quality")
        np.testing.assert_allclose(domain.x, expected.drop(columns="quality"))
        assert domain.labels.to_pylist() == list(expected.quality)


ROWS = [(n * 7 % 12 + 0.5, n * 5 % 12 + 0.25, n % 2) for n in range(12)]


def lines(form, header=""):
    return header + "".join(
        form.format(n=n + 1, a=a, b=b, y=y) + "\n" for n, (a, b, y) in enumerate(ROWS)
    )


@pytest.mark.parametrize(
    ("source", "target", "label"),
    [
        (lines("{n},{a},{b},{y}", "id,a,b,label\n"), lines("{a},{b},{y}"), None),
        (lines("{n},{a},{b},{y}"), lines("{n},{a},{b}"), None),
        (lines("{a},{b},{y}"), lines("{n},{a},{b}"), None),
        (lines("{a},{b},{y}", "0,1,2\n"), lines("{a},{b},{y}", "0,1,2\n"), -1),
        (lines("{a},{b},{y}", "a,b,label\n"), lines("{a},{b},{y},", "a,b,label\n"), None),
        (lines("{y} {a} {b}", "# label a b\n"), lines("{a} {b}", "# made by my script\n"), None),
        (lines("{y},{a},{b}", "# label,a,b\n"), lines("{b},{a}", "# b,a\n"), None),
        (lines("{y},{a},{b}", "label,400,410\n"), lines("{a},{b}", "400,410\n"), None),
        (lines("{a},{b},,{y}", "a,b,c,label\n"), lines("{a},{b},late", "a,b,c\n"), None),
    ],
)
def test_columns_match_and_no_label_becomes_a_feature(source, target, label):
    paired = pair(*both(source, target, label=label))
    assert paired.source.labels.to_pylist() == [y for *_, y in ROWS]
    assert paired.source.x.tolist() == paired.target.x.tolist() == [[a, b] for a, b, _ in ROWS]


def test_the_label_of_a_target_with_unrelated_columns_is_no_feature():
    put(lines("{a},{b},{a},{b},{y}"), "wide.csv")
    put(lines("{a},{b},{y}", "u,v,class\n"), "named.csv")
    x, y = np.array(ROWS)[:, :2], np.array(ROWS)[:, 2]
    for source, target, width in [
        (put(lines("{a},{b},{y}")), "wide.csv", 4),
        ((x, y), "named.csv", 2),
    ]:
        _, found = read_pair(source, target, Request(), Path())
        assert (found.x.shape[1], found.labels.to_pylist()) == (width, list(y))


def test_names_in_other_places_forbid_pairing_by_place():
    paired = pair(
        *both(lines("{a},{b},{y}", "age,income,label\n"), lines("{b},{a}", "salary,age\n"))
    )
    assert paired.match is None


def test_a_guessed_label_that_the_target_has_is_refused_if_it_lacks_another():
    with pytest.raises(InputError, match='may be column "y" or "activity"'):
        both(lines("{a},{y},{y}", "x,y,activity\n"), lines("{a},{y}", "x,y\n"))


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


def test_yes_and_no_with_a_rare_third_answer_are_categories():
    assert read(put("a\n" + "yes\nno\n" * 40 + "unknown\n")).levels == {
        "a": ("yes", "no", "unknown")
    }


def test_new_rows_keep_the_decimal_mark_of_the_run():
    like = read(put("a;b\n1.234;0,5\n")).layout
    (rows,) = batches(put("a;b\n1.234;7\n"), "", Request(like=like, batch=10), Path())
    assert rows.x.tolist() == [[1234, 7]]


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


@pytest.mark.parametrize(
    ("first", "new", "expected"),
    [
        (["007", "8"], ["1", "2", "3"], ["1", "2", "3"]),
        (["7", "8"], ["1", "2", "3"], [1, 2, 3]),
        (["7", "8"], ["1", "2", "A3"], ["1", "2", "A3"]),
    ],
)
def test_ids_have_one_type_in_all_batches(first, new, expected):
    def rows(ids):
        return put("id,a\n" + "".join(f"{each},0.5\n" for each in ids))

    request = Request(like=read(rows(first)).layout, batch=2)
    found = [each for part in batches(rows(new), "", request, Path()) for each in part.ids]
    assert [each.as_py() for each in found] == expected


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["болен", "здоров"]),
        ("cp1251", ["да", "no"]),
        ("cp1253", ["ναι", "όχι"]),
        ("cp932", ["陽性", "陰性"]),
        ("gbk", ["是", "否"]),
        ("cp1250", ["mały", "duży"]),
    ],
)
def test_another_code_page_is_never_read_as_cp1252(encoding, words):
    put(
        lines("{a},{y}", "a,label\n")
        .replace(",0", f",{words[0]}")
        .replace(",1", f",{words[1]}")
        .encode(encoding)
    )
    with pytest.raises(InputError, match="name its encoding with --encoding"):
        read("t.csv")
    domain = read("t.csv", encoding=encoding)
    (new,) = batches("t.csv", "", Request(like=domain.layout, batch=99), Path())
    assert domain.classes().to_pylist() == new.classes().to_pylist() == words


def test_western_text_needs_no_flag_and_the_flag_leaves_utf_8_alone():
    words = ["coração", "« Été »", "Größe 20 °C", "€€€", "hää", "5 m³"]
    text = "a,label\n" + "".join(f"0.5,{word}\n" for word in words)
    assert read(put(text.encode("cp1252"))).labels.to_pylist() == words
    assert read(put(text), encoding="cp1251").labels.to_pylist() == words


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
