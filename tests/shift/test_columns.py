"""The table of moved columns by hand."""

import numpy as np
import pytest
import scipy.stats
from pytest import approx

from raydal.features.coding import Coding, Input
from raydal.shift.columns import moved_columns


def constant(x):
    return np.full((len(x), 2), 0.5)


def table(source, target, inputs=None, rescaled=(), predict=constant):
    """Each column's row by its name. Without `inputs`, all features are plain numbers."""
    source, target = (np.reshape(x, (len(x), -1)).astype(float) for x in (source, target))
    inputs = [
        Input(name=str(n), place=n, **each)
        for n, each in enumerate(inputs or [{}] * source.shape[1])
    ]
    coding = Coding(inputs=inputs, width=len(inputs), named=True)
    found = moved_columns(source, target, coding, rescaled, predict)
    return {row["column"]: row for row in found.to_pylist()}


def histogram(row):
    return dict(
        zip(row["bins"], zip(row["source_shares"], row["target_shares"], strict=True), strict=True)
    )


def test_a_numbers_distance_is_kolmogorov_and_smirnovs_on_5000_rows():
    source, target = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 5100))
    expected = scipy.stats.ks_2samp(source[:5000], target[:5000]).statistic
    assert table(source, target)["0"]["distance"] == approx(expected)


def test_a_number_gets_eight_bins_with_rounded_edges():
    row = table(np.arange(80) + 0.3, np.arange(40, 80) + 0.3)["0"]
    assert histogram(row) == {
        "up to 15": (15 / 80, 0),
        "15 to 30": (15 / 80, 0),
        "30 to 42": (12 / 80, 2 / 40),
        "42 to 50": (8 / 80, 8 / 40),
        "50 to 57": (7 / 80, 7 / 40),
        "57 to 64": (7 / 80, 7 / 40),
        "64 to 72": (8 / 80, 8 / 40),
        "over 72": (8 / 80, 8 / 40),
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.234] * 10, {"up to 1.2": 0, "over 1.2": 1}),
        ([1.26] * 10, {"up to 1.3": 1}),
        ([123.4] * 19 + [1000], {"over 120": 1}),
    ],
)
def test_the_edges_of_a_nearly_constant_number_are_rounded_too(values, expected):
    assert histogram(table(values, values)["0"]) == {k: (1, 1) for k, v in expected.items() if v}


def test_a_missing_number_is_not_its_imputed_value():
    source, target = [[1, 0], [2, 0], [2, 0], [2, 1]], [[1, 0], [2, 1], [2, 1], [2, 1]]
    row = table(source, target, [{"flags_gaps": True}])["0"]
    assert row["distance"] == 0.5
    assert histogram(row) == {
        "up to 1": (0.25, 0.25),
        "1 to 2": (0.5, 0),
        "(missing)": (0.25, 0.75),
    }


def categories(*counts):
    """The last count is that of other values."""
    return np.eye(len(counts))[:, :-1].repeat(counts, 0)


def test_a_categorys_distance_is_its_total_variation_and_its_rarest_values_are_not_drawn():
    source, target = categories(595, 400, 2, 3, 0), categories(100, 600, 2, 0, 298)
    row = table(source, target, [{"levels": (*"abcd",)}])["0"]
    assert row["distance"] == approx(0.498)
    assert (row["bins"], row["target_shares"]) == (
        ["a", "(other)", "b", "d"],
        approx([0.1, 0.298, 0.6, 0]),
    )


def test_the_eight_values_that_moved_most_are_drawn():
    source, target = categories(*[50] * 10, 0), categories(*range(49, 39, -1), 55)
    assert table(source, target, [{"levels": (*"abcdefghij",)}])["0"]["bins"] == [
        "(other)",
        *"jihgfed",
    ]


def test_words_count_by_their_shares_of_all_words():
    words = [{"words": {"late": 1, "fine": 1}}]
    row = table([[3, 1], [0, 0]], [[0.1, 0.1], [0, 0.2]], words)["0"]
    assert row["distance"] == approx(0.5)
    assert histogram(row) == {"late": approx((0.75, 0.25)), "fine": approx((0.25, 0.75))}
    assert table([[3, 1], [0, 0]], np.zeros((2, 2)), words)["0"]["distance"] == 0.5


def test_a_dates_distance_is_that_of_its_most_moved_feature():
    date = {"parts": ("weekday",), "harmonics": (1, 1, 1, 1)}
    row = table([[0, 0], [1, 1]], [[0, 1], [1, 2]], [date])["0"]
    assert (row["distance"], row["bins"]) == (0.5, None)


def linear(*slopes):
    return lambda x: 0.5 + np.outer(x[:, : len(slopes)] @ slopes, [1, -1])


def test_a_column_is_permuted_with_the_sources_values_unless_it_is_rescaled():
    """The target's values differ by 6, 1, 2 and 3 from the last row's, and the source's are 0."""
    source, target = np.zeros((9, 2)), np.array([[1, 2, 4, 7]] * 2).T
    found = table(source, target, rescaled=[1], predict=linear(0.01, 0.02))
    assert found["0"]["importance"] == approx(0.01 * (6 + 2 + 2 + 7) / 4)
    assert found["1"]["importance"] == approx(0.02 * (6 + 1 + 2 + 3) / 4)


def test_columns_are_ranked_by_distance_times_importance_and_six_are_drawn():
    source = np.tile(np.arange(100), (8, 1)).T
    target = source + np.array([10, 50, 30, 0, 20, 40, 60, 70])
    slopes = np.array([4, 1, 1, 9]) / 1000
    found = table(source, target, rescaled=range(8), predict=linear(*slopes))
    assert [*found] == [*"10276543"]
    assert [bool(row["bins"]) for row in found.values()] == [True] * 6 + [False] * 2


@pytest.mark.parametrize(
    ("columns", "permuted", "rows"), [(2, 2, 250), (41, 41, 60), (50, 50, 50), (102, 100, 25)]
)
def test_the_most_moved_columns_are_permuted_on_a_bounded_number_of_rows(columns, permuted, rows):
    seen, source = [], np.tile(np.arange(300), (columns, 1)).T
    found = table(
        source, source + np.arange(columns), predict=lambda x: seen.append(len(x)) or constant(x)
    )
    assert seen == [(permuted + 1) * rows]
    assert {name for name, row in found.items() if row["importance"] is None} == {
        *map(str, range(columns - permuted))
    }
