"""Related rows are found against planted groups, and independent rows are left alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from raydal.data import near_copies
from raydal.data.dependence import independent_rows, related_notices, with_related_rows
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.data.rows import make_rows


def table(x, labels=None):
    labels = (x[:, 0] > 0).astype(int) if labels is None else labels
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(label=labels)


def related(source, target, **options):
    source, target = read_pair(source, target, Request(**options), Path())
    return with_related_rows([source, replace(target, labels=None)])


def alone(x, labels=None):
    return with_related_rows([make_rows("rows", x, labels)])[0]


def subjects(rng, count, visits):
    return rng.permutation(np.repeat(np.arange(count), visits))


def series(rng, rows, columns, correlation):
    steps = rng.normal(size=(rows, columns)) * np.sqrt(1 - correlation**2)
    steps[0] = rng.normal(size=columns)
    return lfilter([1], [1, -correlation], steps, axis=0)


def kept_together(rows, truth):
    """The share of rows that are in the commonest inferred group of their true one."""
    counts = pd.crosstab(truth, rows.independent_units())
    return counts.max(axis=1).sum() / len(truth)


# Columns of ids


@pytest.mark.parametrize(
    ("name", "spell", "options"),
    [
        ("patient_id", lambda domain, n: f"P{domain}{n:04}", {}),
        ("patient_id", lambda domain, n: n, {}),
        ("SubjectNo", lambda domain, n: 1000 * domain + 7 * n, {}),
        ("participant", lambda domain, n: f"S{n}", {}),
        ("device_id", lambda domain, n: 500 * domain + n, {}),
        ("who", lambda domain, n: f"w{domain}-{n}", {}),
        ("id", lambda domain, n: n, {}),
        ("chart", lambda domain, n: n, {"id": "chart"}),
    ],
)
@pytest.mark.parametrize("visits", [5, np.arange(100) % 3 // 2 + 1], ids=["five", "one or two"])
def test_repeated_ids_are_groups_in_both_domains(name, spell, options, visits):
    rng = np.random.default_rng(0)
    who = subjects(rng, 100, visits)
    frames = [
        table(rng.normal(size=(len(who), 3))).assign(**{name: [spell(domain, n) for n in who]})
        for domain in range(2)
    ]

    for rows in related(*frames, **options):
        assert kept_together(rows, who) == 1
        assert len(rows.groups.unique()) == 100
        (notice,) = related_notices([rows])
        assert name in notice.message
        assert "check_order=false" in notice.message


def test_a_row_without_an_id_is_a_group_of_its_own():
    rng = np.random.default_rng(0)
    ids = [None if n < 10 else f"P{n}" for n in subjects(rng, 50, 4)]
    frame = table(rng.normal(size=(200, 3))).assign(patient_id=ids)
    assert len(related(frame, frame)[0].groups.unique()) == 40 + 40


def test_numeric_ids_of_people_are_no_feature_unless_kept():
    rng = np.random.default_rng(0)
    frame = table(rng.normal(size=(300, 3))).assign(patient_id=subjects(rng, 60, 5))
    assert "patient_id" not in related(frame, frame)[0].names
    kept = related(frame, frame, keep=["patient_id"])[0]
    assert "patient_id" in kept.names
    assert kept.groups is None


@pytest.mark.parametrize("name", ["product_id", "city", "patient_age"])
def test_values_that_the_target_shares_are_features(name):
    rng = np.random.default_rng(0)
    spell = "c{}".format if name == "city" else int
    frames = [
        table(rng.normal(size=(400, 3))).assign(**{name: [*map(spell, rng.integers(0, 40, 400))]})
        for _ in range(2)
    ]
    assert [(rows.groups, name in rows.names) for rows in related(*frames)] == [(None, True)] * 2


def test_given_groups_stay():
    rng = np.random.default_rng(0)
    given = make_rows("rows", series(rng, 1000, 3, 0.95), groups=np.arange(1000) % 7)
    assert with_related_rows([given])[0] is given


# Series


@pytest.mark.parametrize(("columns", "interleaved"), [(1, 1), (2, 1), (6, 1), (1, 3), (3, 8)])
def test_a_series_is_cut_into_blocks(columns, interleaved):
    rng = np.random.default_rng(0)
    x = series(rng, 4000 // interleaved, columns * interleaved, 0.9).reshape(-1, columns)
    rows = alone(x)

    assert rows.relation.kind == "series"
    groups = rows.independent_units()
    assert (groups[interleaved:] == groups[:-interleaved]).mean() > 0.95
    # The true correlation falls to 0.05 after 28 steps.
    assert 14 <= rows.relation.spacing / interleaved <= 150
    assert 2 <= independent_rows(rows, np.arange(len(x))) <= len(x) / 14


def test_series_that_report_in_random_turns_are_found():
    rng = np.random.default_rng(0)
    sensors = series(rng, 4000, 12, 0.995).reshape(4000, 4, 3)
    assert alone(sensors[np.arange(4000), rng.integers(0, 4, 4000)]).relation.kind == "series"


@pytest.mark.parametrize(
    ("name", "clock"),
    [
        ("when", pd.date_range("2024-01-01", periods=1500, freq="h")),
        ("time", np.arange(1500) / 4),
        ("id", np.arange(1500)),
    ],
)
def test_a_shuffled_series_is_put_in_order_by_its_clock(name, clock):
    rng = np.random.default_rng(0)
    frame = table(series(rng, 1500, 3, 0.95)).assign(**{name: clock})
    order = rng.permutation(1500)
    shuffled = frame.iloc[order].reset_index(drop=True)

    rows, _ = related(shuffled, shuffled)

    assert f'"{name}"' in rows.relation.finding
    assert np.count_nonzero(np.diff(rows.independent_units()[order.argsort()])) < 30


def test_a_shuffled_series_of_many_columns_is_found_without_a_clock():
    rng = np.random.default_rng(0)
    order = rng.permutation(1500)
    groups = alone(series(rng, 1500, 20, 0.95)[order]).independent_units()[order.argsort()]
    assert (groups[1:] == groups[:-1]).mean() > 0.8


# Copies


@pytest.mark.parametrize(
    ("count", "visits", "columns", "noise"),
    [(120, 5, 6, 0.1), (300, 2, 4, 0.02), (60, 50, 2, 0.01), (100, 5, 200, 0.3), (80, 4, 5, 0)],
)
def test_near_copies_are_kept_together(count, visits, columns, noise):
    rng = np.random.default_rng(0)
    who = subjects(rng, count, visits)
    x = rng.normal(size=(count, columns))[who] + noise * rng.normal(size=(len(who), columns))
    rows = alone(x)

    assert kept_together(rows, who) > 0.97
    assert len(rows.groups.unique()) > count / 2
    assert rows.groups == alone(x).groups


def test_a_minority_of_near_copies_is_found():
    rng = np.random.default_rng(0)
    who = rng.permutation(np.r_[:1000, :80])
    rows = alone(rng.normal(size=(1000, 6))[who] + 0.01 * rng.normal(size=(len(who), 6)))
    assert kept_together(rows, who) > 0.995


def test_near_copies_are_found_in_a_table_too_large_to_search_whole(monkeypatch):
    monkeypatch.setattr(near_copies, "_MOST_ROWS", 400)
    rng = np.random.default_rng(0)
    who = subjects(rng, 10_000, 2)
    rows = alone(rng.normal(size=(10_000, 8))[who] + 0.01 * rng.normal(size=(len(who), 8)))
    assert (np.bincount(rows.independent_units()) == 2).sum() > 9800


def test_a_chain_of_links_is_cut_at_its_last_links():
    pairs = np.array([[0, 1], [2, 3], [4, 5], [1, 2], [3, 4]])
    sets = near_copies.connected(7, pairs, largest=4)
    assert pd.factorize(sets)[0].tolist() == [0, 0, 0, 0, 1, 1, 2]


# Independent rows


def independent_tables(rng):
    x, classes = rng.normal(size=(2000, 4)), rng.integers(0, 10, 2000)
    blobs = 5 * rng.normal(size=(10, 4))[classes] + x / 3
    yield "Gaussian", x, None
    yield "heavy tails", np.exp(2 * x), None
    yield "a curve", x[:, :1] ** [1, 2, 3], None
    yield "correlated integers", (5 * x[:, :1] + x[:, 1:]).round(), None
    yield "correlated flags", x[:, :1] + rng.normal(size=(2000, 12)) / 2 > 0, None
    yield "a few modes a column", rng.integers(0, 4, (2000, 3)) + x[:, :3] / 100, None
    yield "clustered classes", blobs, None
    yield "sorted by label", blobs[classes.argsort()], np.sort(classes)
    yield "sorted by an unknown label", blobs[classes.argsort()], None
    yield "sorted by a column", (x + x[:, :1])[x[:, 0].argsort()], None
    yield "classes in turn", 5 * rng.normal(size=(5, 4))[np.arange(2000) % 5] + x, None
    many = rng.integers(0, 50, 2000)
    yield "fifty tight classes", rng.normal(size=(50, 4))[many] + x / 50, many


@pytest.mark.parametrize("seed", range(3))
def test_independent_rows_get_no_groups(seed):
    tables = independent_tables(np.random.default_rng(seed))
    assert [name for name, x, labels in tables if alone(x, labels).groups is not None] == []


def test_clusters_that_the_target_shares_are_not_near_copies():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(60, 5))
    frames = [
        table(centres[rng.integers(0, 60, 900)] + 0.05 * rng.normal(size=(900, 5)))
        for _ in range(2)
    ]
    assert [rows.groups for rows in related(*frames)] == [None, None]


def test_a_target_that_is_sorted_by_many_classes_as_the_source_is_is_no_series():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    centres = rng.normal(size=(40, 5))
    frames = [table(centres[labels] + rng.normal(size=(1000, 5)), labels) for _ in range(2)]
    assert [rows.groups for rows in related(*frames)] == [None, None]
