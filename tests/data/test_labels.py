"""Labels, in a column and beside the rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from samples import read

import raydal

LONG = 2**60 + 1


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (pd.Series([LONG, LONG + 1, None], dtype="Int64"), [LONG, LONG + 1, None]),
        (pd.Series([LONG, LONG + 1, None], dtype="int64[pyarrow]"), [LONG, LONG + 1, None]),
        (pd.Series([True, False, None], dtype="boolean"), [True, False, None]),
        (pd.Series([" yes", "no ", None], dtype="string"), ["yes", "no", None]),
        (pd.Series(["a", "b", None], dtype="category"), ["a", "b", None]),
        (pd.Series(pd.cut([1, 5, 1], [0, 3, 9])), ["(0, 3]", "(3, 9]", "(0, 3]"]),
        (
            pd.Series(pd.period_range("2024-01", periods=3, freq="M")),
            ["2024-01", "2024-02", "2024-03"],
        ),
        (pd.Series(pd.arrays.SparseArray([0, 1, 0])), [0, 1, 0]),
        (pd.Series([1, "2", "?"]), [1, 2, None]),
        (pd.Series(["NA", "#REF!", ""]), ["NA", None, None]),
        (pd.Series([1.0, 2.0, np.nan]), [1, 2, None]),
    ],
)
def test_labels_beside_the_rows_are_read_like_a_column(cells, labels):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5]})
    assert read(frame.assign(label=cells)).labels.to_pylist() == labels
    for beside in (cells, cells.array, cells.to_frame(), cells.tolist()):
        assert read((frame.to_numpy(), beside)).labels.to_pylist() == labels


def test_labels_may_come_from_any_library():
    for beside in (pl.Series([LONG, 1]), pa.chunked_array([[LONG], [1]]), torch.tensor([LONG, 1])):
        assert read((np.eye(2), beside)).labels.to_pylist() == [LONG, 1]


def test_a_spreadsheets_error_is_no_label():
    pd.DataFrame({"a": 0.5, "label": ["1", "#REF!", "#DIV/0!", "2"]}).to_csv("t.csv", index=False)
    assert read("t.csv").labels.to_pylist() == [1, None, None, 2]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["yes", "yes", "Yes", "YES.", "no", "no", "No"], ["yes", "no"]),
        (["m"] * 60 + ["M", "f"], ["m", "f"]),
        (["AA"] * 110 + ["Aa"] * 60 + ["aa"] * 10, ["AA", "Aa", "aa"]),
        (["AABB", "AaBb", "aabb"], ["AABB", "AaBb", "aabb"]),
    ],
)
def test_spellings_of_one_class_are_joined_unless_the_case_may_be_the_class(cells, classes):
    domain = read((np.ones((len(cells), 1)), cells), needs_labels=True)
    assert domain.classes().to_pylist() == classes


def test_the_estimator_predicts_digits_as_text_if_it_got_them_so():
    x = np.random.default_rng(0).normal(size=(100, 2))
    y = np.where(x[:, 0] > 0, "10", "2")
    model = raydal.AdaptClassifier(family="logistic", seeds=1, workers=0).fit(x, y, X_target=x)
    assert model.score(x, y) > 0.9
