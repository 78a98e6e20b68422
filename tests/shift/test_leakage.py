"""Columns that are filled in after the outcome, planted on both sides of each threshold."""

import numpy as np
import pytest
from pytest import approx

from raydal.features.coding import Coding, Input
from raydal.features.scaling import FeatureOrigins
from raydal.shift.columns import leaking_columns

ROWS = np.arange(1000)
LABELS = (ROWS < 400).astype(int)


def leaking(source, target, labels=LABELS, **kind):
    """The column is the second. The first is a category of two features, which never changes."""
    inputs = [Input(name="a", place=0, levels=("x", "y")), Input(name="b", place=1, **kind)]
    origins = FeatureOrigins.of(Coding(inputs=inputs, width=2, named=True))
    source, target = (np.c_[np.eye(2)[np.arange(len(x)) % 2], x] for x in (source, target))
    return leaking_columns(source, labels, target, origins)


def refunds(count, rows=1000):
    """An amount in the first rows, and 0 in the rest."""
    return np.arange(1.0, rows + 1) * (np.arange(rows) < count)


@pytest.mark.parametrize("blank", [0, -1, 5000])
def test_a_number_that_is_still_blank_in_the_target(blank):
    source = np.where(LABELS, refunds(400), blank)
    assert leaking(source, np.full(300, blank)) == approx({1: 0.4})


def test_a_number_that_is_still_missing_whatever_each_domain_imputes():
    source = np.c_[np.where(LABELS, refunds(400), 200.5), 1 - LABELS]
    assert leaking(source, np.tile([7, 1], (300, 1)), flags_gaps=True) == approx({1: 0.4})


def test_a_number_that_may_be_missing_and_is_still_zero():
    source = np.c_[refunds(400), np.zeros(1000)]
    assert leaking(source, np.zeros((300, 2)), flags_gaps=True) == approx({1: 0.4})


def test_a_category_that_still_has_its_first_value():
    source, target = np.eye(3)[LABELS * (1 + ROWS % 2)], np.eye(3)[[0] * 300]
    assert leaking(source, target, levels=("open", "lost", "late")) == approx({1: 0.4})


@pytest.mark.parametrize(
    ("before", "after", "unfilled"),
    [
        (400, 99, 0.301),
        (400, 101, None),
        (100, 50, 0.05),
        (99, 50, None),
        (20, 0, 0.02),
        (29, 10, None),
    ],
)
def test_the_column_must_be_nearly_constant_and_lose_half_of_its_filled_rows(
    before, after, unfilled
):
    found = leaking(refunds(before), refunds(after))
    assert found == approx({1: unfilled} if unfilled else {})


@pytest.mark.parametrize(("filled", "found"), [(20, True), (19, False)])
def test_twenty_filled_rows_are_needed(filled, found):
    labels = (np.arange(100) < 40).astype(int)
    assert bool(leaking(refunds(filled, 100), np.zeros(300), labels)) == found


@pytest.mark.parametrize(("of_the_class", "found"), [(90, True), (89, False)])
def test_nine_filled_rows_in_ten_must_have_one_class(of_the_class, found):
    labels = (np.arange(1000) < of_the_class).astype(int)
    assert bool(leaking(refunds(100), np.zeros(300), labels)) == found


@pytest.mark.parametrize(("common", "found"), [(699, True), (700, False)])
def test_purity_in_a_very_common_class_shows_nothing(common, found):
    labels = (np.arange(1000) < common).astype(int)
    assert bool(leaking(refunds(100), np.zeros(300), labels)) == found


def test_a_target_of_one_sex_is_no_leak_though_sex_tells_much():
    """Four women in five have the second class, and one man in seven."""
    woman = np.where(LABELS, ROWS < 320, ROWS < 480).astype(int)
    for sex in (0, 1):
        assert leaking(np.eye(2)[woman], np.eye(2)[[sex] * 300], levels=("m", "f")) == {}


def test_a_column_that_gives_away_the_label_in_both_domains_is_no_leak():
    assert leaking(refunds(400), refunds(120, 300)) == {}
