"""Matching two tables' columns, and finding the label among them."""

from pathlib import Path

import numpy as np
import pytest
from data.small_tables import ROWS, both, lines, pair, put

from raydal import InputError
from raydal.data.readers import read_pair
from raydal.data.roles import Request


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
