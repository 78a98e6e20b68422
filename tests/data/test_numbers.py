"""Numbers that are no measurements: record numbers, codes for "unknown", and lists in a cell."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import new_rows, read, two_columns

from raydal import InputError

RNG = np.random.default_rng(0)
COUNTER = np.arange(1, 301)
RECORDS = 1000 + RNG.integers(1, 4, 300).cumsum()
SPARSE = RNG.integers(1, 10**5, 300).cumsum()
AGES, INCOMES = RNG.integers(18, 91, 300), RNG.choice(10**6, (2, 300), replace=False)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("c", np.delete(COUNTER, 17), COUNTER),
        ("c", np.where(COUNTER == 17, np.nan, COUNTER), COUNTER),
        ("c", np.where(COUNTER == 17, 16, COUNTER), COUNTER),
        ("c", COUNTER[::-1], COUNTER),
        ("c", 1000 * COUNTER, 1000 * COUNTER),
        ("c", np.r_[COUNTER, COUNTER + 10**6], COUNTER),
        ("c", RECORDS, RECORDS),
        ("c", SPARSE, SPARSE + SPARSE[-1]),
        ("c", RNG.permutation(COUNTER), COUNTER + 300),
        ("c", [f"{n:,}" for n in RECORDS * 1000], RECORDS),
        ("Case No.", SPARSE, SPARSE),
        ("recordNumber", RNG.permutation(RECORDS), RECORDS),
        ("patient_no", COUNTER // 3, COUNTER // 3),
    ],
)
def test_counters_and_record_numbers_are_no_features(name, source, target):
    assert two_columns(source, target, name)[0].columns == ("other",)
    assert two_columns(source, target, name, keep=name)[0].columns == (name, "other")


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("age", np.sort(AGES), np.sort(AGES)),
        ("year", 1990 + COUNTER // 10, 2030 + COUNTER // 10),
        ("hour", COUNTER % 24, COUNTER % 24),
        ("income", np.sort(INCOMES[0]), INCOMES[1]),
        ("price", INCOMES[0], INCOMES[1] + 10**6),
        ("price", np.sort(INCOMES[0]), 100 * np.sort(INCOMES[0] + 10**5)),
        ("NO", np.sort(RNG.gamma(2, 20, 300).astype(int)), AGES),
        ("Reynolds number", INCOMES[0], INCOMES[1] + 10**6),
        ("platelet_number", *INCOMES),
        ("room_number", np.sort(AGES % 6), AGES % 6),
        ("rank", RNG.permutation(COUNTER), COUNTER),
    ],
)
def test_a_measure_with_one_sign_of_an_id_stays(name, source, target):
    assert two_columns(source, target, name)[0].columns == (name, "other")


@given(st.sampled_from([-9, -99, -999, -9999, -999.9, -888, 999, 9999, 99999, 998, -1]))
def test_a_code_for_unknown_is_a_missing_value(code):
    coded, blank = (np.where(COUNTER % 9, AGES, gap) for gap in (code, np.nan))
    source, target = two_columns(coded, blank)
    np.testing.assert_array_equal(source.x[:, 0], blank)
    assert f"{code} is read as a missing value" in source.notes[0]
    np.testing.assert_array_equal(new_rows(target, [code, -999, 40]), [np.nan, np.nan, 40])
    np.testing.assert_array_equal(two_columns(coded, blank, keep="c")[0].x[:, 0], coded)


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99],
        [*INCOMES[0], 999, 999_999],
        [*(INCOMES[0] - 10**5), -999],
        [-1, 0, 1] * 9,
        [-1, 1] * 9,
        [9, 19, 29, 99] * 9,
        [199, 299, 499, 999] * 9,
        [998, 1197, 1248] * 9,
        [95, 96, 97, 99.9] * 9,
    ],
)
def test_such_a_number_among_others_like_it_is_a_number(values):
    assert two_columns(values, values)[0].x[:, 0].tolist() == values


def test_words_for_unknown_and_digits_of_any_script_are_read():
    cells = ["٤٫٥", "१२", "Unknown", "７"]
    np.testing.assert_array_equal(two_columns(cells, cells)[0].x[:, 0], [4.5, 12, np.nan, 7])


VECTORS = RNG.normal(size=(30, 12)).round(4)
SPELLINGS = {
    "list": lambda row: str(row.tolist()),
    "array": str,
    "repr": repr,
    "scalars": lambda row: str(list(row)),
    "tuple": lambda row: str(tuple(row.tolist())),
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_in_a_cell_is_a_vector(spelling, separator):
    cells = [*map(SPELLINGS[spelling], VECTORS), None]
    frame = pd.DataFrame({"e": cells, "label": np.arange(31) % 2})
    frame.to_csv("t.csv", index=False, sep=separator)
    np.testing.assert_array_equal(read("t.csv").x, [*VECTORS, [np.nan] * 12])


def test_brackets_around_one_amount_or_a_few_codes_make_no_vector():
    owed = ["(561)", "(6,792.50)"] * 10
    assert two_columns(owed, owed)[0].x[:2, 0].tolist() == [-561, -6792.5]
    codes = ["[1]", "[2]"] * 20 + ["[1, 2]", "[]"]
    assert two_columns(codes, codes)[0].kinds[0] == "category"


def test_lists_that_are_no_vectors_are_words_or_are_refused():
    tags = [[f"tag{n % 7}", "red", f"t{n}"][: 2 + n % 2] for n in range(1, 60, 2)]
    assert two_columns(tags, tags)[0].kinds[0] == "text"
    _, target = two_columns(VECTORS.tolist(), [*map(str, VECTORS.tolist())])
    assert target.x[:, :12].tolist() == VECTORS.tolist()
    with pytest.raises(InputError, match=r'row 1, column "c": the cell is not a list'):
        new_rows(target, [str(VECTORS[0].tolist()), "see above"])
    shortened = [str(np.arange(2000.0) + n) for n in range(30)]
    with pytest.raises(InputError, match="for most of its numbers"):
        two_columns(shortened, shortened)
