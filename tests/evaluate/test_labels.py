"""The order in which rows are drawn, and whether labelled rows are a sample."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.special
from evaluate.by_hand import labelled, outputs
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from raydal.evaluate import labels
from raydal.evaluate.label_checks import selection_bias
from raydal.evaluate.labels import Labelled, TargetBeliefs, drawing_order, with_labels


def rows(count):
    x = np.random.default_rng(0).normal(size=(count, 3))
    return x, scipy.special.softmax(x[:, :2] * 4, 1)


def drawn(x, probabilities, seed):
    table = drawing_order(np.arange(len(x)), x, probabilities, np.random.default_rng(seed))
    return table["row"].to_numpy()


@given(st.integers(2, 300))
def test_every_row_is_drawn_once(count):
    assert sorted(drawn(*rows(count), 1)) == list(range(count))


def test_every_row_has_the_same_chance_of_every_place():
    orders = np.unique([drawn(*rows(11), seed) for seed in range(200)], axis=0)
    assert (np.sort(orders, 0) == np.arange(11)[:, None]).all()


def test_its_means_vary_less_than_a_simple_random_samples():
    x, probabilities = rows(500)
    means = [probabilities[drawn(x, probabilities, seed)[:50], 0].mean() for seed in range(30)]
    assert np.std(means) < 0.6 * probabilities[:, 0].std() / 50**0.5


@pytest.mark.parametrize(
    ("count", "steps"), [(8, [0, 4, 2, 6, 1, 5, 3, 7]), (6, [0, 3, 1, 4, 2, 5])]
)
def test_each_row_lies_in_the_widest_gap_of_the_line(count, steps, monkeypatch):
    monkeypatch.setattr(labels, "_line_up", lambda x, rows: rows)
    table = drawing_order(100 + np.arange(count), *rows(count), np.random.default_rng(0))
    start = np.random.default_rng(0).integers(count)
    assert table.to_pydict() == {
        "row": [100 + (start + step) % count for step in steps],
        "round": [None] * count,
        "labelled": [False] * count,
    }


def test_the_line_is_of_sixteen_components_and_the_sixteen_commonest_classes(monkeypatch):
    seen, rng = [], np.random.default_rng(0)
    monkeypatch.setattr(labels, "_line_up", lambda x, rows: seen.append(x) or rows)
    x, probabilities = rng.normal(size=(6000, 20)), rng.dirichlet(np.arange(1, 21), 6000)
    assert len(drawn(x, probabilities, 0)) == 5000
    np.testing.assert_allclose(seen[0], np.c_[x[:, :16], 1.4 * probabilities[:, :3:-1]])


def test_rows_are_halved_along_the_axis_in_which_they_vary_most():
    corners = np.array([[a, b, 100] for a in (-9, 9) for b in (-1, 1)], float)
    order = np.random.default_rng(0).permutation(8)
    x = corners.repeat(2, 0)[order]
    line = order[labels._line_up(x, np.arange(8))]
    assert len({*line[:4] // 4}) == 1
    assert (line[::2] // 2 == line[1::2] // 2).all()


@pytest.mark.parametrize(("count", "halvings"), [(8, 3), (12, 7), (1024, 255), (1023, 510)])
def test_the_strata_are_pairs_or_a_256th_of_the_rows(count, halvings, monkeypatch):
    calls, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda x: calls.append(x) or eigh(x))
    drawn(*rows(count), 0)
    assert len(calls) == halvings


def order(*rounds):
    """Rows 999, 998 and so on, of which rounds of these sizes have been drawn."""
    numbers = [number for number, size in enumerate(rounds, 1) for _ in range(size)]
    column = pa.array(numbers + [None] * (1000 - len(numbers)), pa.int64())
    return pa.table({"row": np.arange(1000)[::-1], "round": column, "labelled": [False] * 1000})


@pytest.mark.parametrize(
    ("turns", "inferred"),
    [
        (range(10), 10),
        (range(9), 0),
        (range(20, 100), 100),
        (range(20, 99), 0),
        ([*range(80), *range(500, 520)], 80),
        ([*range(79), *range(500, 520)], 0),
        ([*range(40), 44, 500], 45),
        (range(501), 0),
    ],
)
def test_labels_that_nearly_fill_the_start_of_the_order_were_drawn_elsewhere(turns, inferred):
    found = with_labels(order(), 999 - np.array(turns)).to_pydict()
    assert found["round"] == [1] * inferred + [None] * (1000 - inferred)
    assert np.flatnonzero(found["labelled"]).tolist() == list(turns)


def test_an_inferred_round_follows_the_known_ones():
    assert with_labels(order(5, 5), 999 - np.arange(14))["round"] == order(5, 5, 4)["round"]


def apart(gap, chosen=2000, others=2000):
    """A signal with this Kolmogorov–Smirnov distance between its first rows and the others."""
    return np.append(np.arange(chosen) / chosen + gap, np.arange(others) / others)


def test_random_rows_raise_a_false_alarm_at_most_once_in_a_hundred():
    x, probabilities = rows(400)
    rng = np.random.default_rng(1)
    alarms = [selection_bias(rng.permutation(400)[:50], probabilities, x) for _ in range(300)]
    assert sum(map(bool, alarms)) <= 6


def test_the_four_commonest_classes_and_all_features_are_compared():
    chosen, signal = np.arange(2000), apart(0.5)[:, None]
    flat = np.tile([0.02, 0.4, 0.06, 0.2, 0.12, 0.1], (4000, 1))
    by_class = [selection_bias(chosen, flat + signal * np.eye(6)[n] / 100) for n in (0, 2, 3, 4, 5)]
    assert by_class == [None] * 2 + ["their predicted classes have other shares"] * 3
    by_axis = [selection_bias(chosen, flat, signal * np.eye(6)[n]) for n in range(6)]
    assert by_axis == ["their columns are distributed differently"] * 6
    assert selection_bias(np.arange(4000), flat, signal) is None


def of(turns, rounds=(), groups=None, biased=False):
    """The rows at these turns of the order. A row's place is twice its number."""
    rows = np.sort(999 - np.array(turns))
    confidence = np.where(np.isin(np.arange(2000), 2 * rows) & biased, 0.6, 0.55)
    return Labelled.of(
        rows=rows,
        places=2 * rows,
        truth=rows % 2,
        groups=rows if groups is None else groups(rows),
        order=with_labels(order(*rounds), rows),
        beliefs=TargetBeliefs(
            probabilities=outputs(1, confidence),
            decisions=np.ones(2000, int),
            features=np.zeros((2000, 1)),
            copies=np.zeros(2000, bool),
        ),
        cross_validate=lambda some: some.truth,
    )


def codes(found):
    return [each.code for each in found.notices()]


def test_drawn_rows_come_first_in_their_order_and_alone_are_counted():
    found = of([*range(12), 500, 700], [20], groups=lambda rows: rows // 2)
    expected = np.array([*range(999, 987, -1), 299, 499])
    assert np.array([found.places, found.truth, found.groups]).tolist() == [
        each.tolist() for each in (2 * expected, expected % 2, expected // 2)
    ]
    assert (found.counted, found.effective_rows, found.sampling, codes(found)) == (
        12,
        12,
        "drawn",
        [],
    )


@pytest.mark.parametrize(
    ("turns", "counted", "sampling"),
    [
        (range(6), 6, "drawn"),
        ([*range(10), *range(500, 520)], 10, "drawn"),
        ([*range(9), *range(500, 520)], 29, "assumed"),
    ],
)
def test_ten_drawn_rows_are_a_sample_and_fewer_only_if_there_are_no_others(
    turns, counted, sampling
):
    found = of(turns, [10])
    assert (found.counted, found.sampling, codes(found)) == (counted, sampling, [])


def test_rows_that_were_passed_over_and_rounds_without_labels_are_warned_of():
    found = of([0, 2, 3, 6, *range(41, 48)], [20, 20, 20, 20])
    assert (found.blanks, found.empty_rounds, found.sampling) == (4, [2, 4], "assumed")
    rounds, blanks = found.notices()
    assert (rounds.code, "round 2 " in rounds.message) == ("round-without-labels", True)
    assert (blanks.code, blanks.message[:12]) == ("labels-left-blank", "4 drawn rows")


def test_biased_rows_beside_the_drawn_ones_are_set_aside():
    found = of([*range(12), *range(500, 530)], [20], biased=True)
    assert (len(found.places), len(found.unused), codes(found)) == (12, 30, ["labels-set-aside"])


def test_rows_chosen_by_hand_count_by_their_groups_and_are_tested_for_bias():
    found = of(range(500, 540), [20], groups=lambda rows: rows // 4)
    assert (found.counted, found.effective_rows, found.sampling) == (40, approx(10), "assumed")
    assert (found.blanks, found.empty_rounds) == (0, [])
    biased = of(range(500, 540), biased=True)
    assert (biased.sampling, codes(biased)) == ("not-random", ["labels-not-random"])


def test_groups_are_held_out_together_unless_all_rows_were_drawn_or_are_one_group():
    assert of(range(20), [20], lambda rows: rows // 10).groups.tolist() == [*range(20)]
    assert of(range(500, 520), [], lambda rows: 0 * rows).groups.tolist() == [*range(20)]
    assert of(range(500, 520), [], lambda rows: rows // 10).folds().tolist() == [0] * 10 + [1] * 10


def test_the_ten_folds_are_stretches_of_the_order():
    assert labelled().folds().tolist() == np.arange(10).repeat(6).tolist()
