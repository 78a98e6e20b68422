"""From a table's cells to its labels, ids and features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from data.small_tables import both, pair, put
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import read

from raydal import InputError
from raydal.data.readers import batches
from raydal.data.roles import Request
from raydal.features import coding_choice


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
    assert "too rare in training" in paired.target.notes[-1]


def test_a_column_of_embeddings_is_a_column_for_each_place():
    pyarrow.parquet.write_table(pa.table({"e": [[1.0, 2], [3, 4]], "label": ["a", "b"]}), "t.pq")
    assert read("t.pq").x.tolist() == [[1, 2], [3, 4]]


def test_a_certificate_gets_whole_rows_only():
    domain, _ = coding_choice.complete_rows(read(put("a,b\n1,2\n,4\n5,6\n")))
    assert domain.x.tolist() == [[1, 2], [5, 6]]
    assert "1 rows are left out" in domain.notes[0]


def test_text_where_the_source_has_numbers_is_refused_with_the_place():
    with pytest.raises(InputError, match=r't.csv, line 2, column "a": "high" is not a number'):
        both("a,label\n1,x\n2,y\n", "a\nhigh\nlow\n")


def test_yes_and_no_with_a_rare_third_answer_are_categories():
    assert read(put("a\n" + "yes\nno\n" * 40 + "unknown\n")).levels == {
        "a": ("yes", "no", "unknown")
    }


def test_new_rows_keep_the_decimal_mark_of_the_run():
    like = read(put("a;b\n1.234;0,5\n")).layout
    (rows,) = batches(put("a;b\n1.234;7\n"), "", Request(like=like, batch=10), Path())
    assert rows.x.tolist() == [[1234, 7]]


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
