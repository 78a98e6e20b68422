"""Target labels that stand for no other row: settled cases, predictions, and the source's rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import raydal


def bookings(seed, rows=1000, signal=0.5, odds=-1.8):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    label = (rng.random(rows) < expit(signal * x[:, 0] + odds)).astype(int)
    return pd.DataFrame(x, columns=["lead", "price", "nights", "day"]).assign(label=label)


def adapt(source, target, labels=None, **options):
    return raydal.adapt(
        source, target, target_labels=labels, family="logistic", workers=0, **options
    )


def drawn(run, target, count):
    return target.label[raydal.sample(run, target, rows=count).rows["id"].to_pylist()].to_dict()


def codes(result):
    return {warning.code for warning in result.warnings}


def assert_set_aside(result, without):
    assert result.predictions == without.predictions
    assert result.accuracy_estimate == without.accuracy_estimate
    assert (result.accuracy_interval, result.target_labels.counted) == (None, 0)
    assert "labels-not-random" in codes(result)
    assert "Measured" not in str(result)


SOURCE, TARGET = bookings(0), bookings(1)
LUCK = np.random.default_rng(2).random(len(TARGET))
SETTLED = {
    "outcome": np.where(TARGET.label == 1, 0.7, 0.08) > LUCK,
    "few by outcome": np.where(TARGET.label == 1, 0.15, 0.02) > LUCK,
    "column": TARGET.day < -0.5,
    "both": (TARGET.day < -1.3) | ((TARGET.label == 1) & (LUCK < 0.7)),
    "most": (TARGET.label == 1) | (LUCK < 0.5),
    "one class": (TARGET.label == 1) & (LUCK < 0.3),
}


@pytest.fixture(scope="module")
def without():
    return adapt(SOURCE, TARGET)


@pytest.mark.parametrize("by", SETTLED)
def test_settled_cases_change_no_prediction_and_measure_nothing(by, without):
    result = adapt(SOURCE, TARGET, TARGET.label[SETTLED[by]].to_dict(), out="run")
    assert_set_aside(result, without)
    found = raydal.predict("run", TARGET)
    assert (found.trust != "measured", found.accuracy_interval) == (True, None)


def test_rows_that_look_like_the_others_but_have_other_shares_are_set_aside(without):
    labels = TARGET.label[:200].mask(LUCK[:200] < 0.5, 1)
    assert_set_aside(adapt(SOURCE, TARGET, labels.to_dict()), without)


def test_settled_cases_beside_drawn_rows_leave_those_their_benefit():
    labels = drawn(adapt(SOURCE, TARGET, out="run"), TARGET, 50)
    alone = adapt(SOURCE, TARGET, labels, out="run")
    both = adapt(SOURCE, TARGET, TARGET.label[SETTLED["outcome"]].to_dict(), out="run")
    assert (both.predictions, both.target_labels.sampling) == (alone.predictions, "drawn")
    assert both.target_labels.rows - both.target_labels.unused == 50
    assert "labels-set-aside" in codes(both)


def test_drawn_rows_of_which_only_the_settled_have_labels_are_set_aside(without):
    labels = drawn(adapt(SOURCE, TARGET, out="run"), TARGET, 400)
    settled = {row: label for row, label in labels.items() if SETTLED["outcome"][row]}
    assert_set_aside(adapt(SOURCE, TARGET, settled, out="run"), without)


def test_drawn_labels_teach_other_class_shares():
    target = bookings(1, odds=1.5)
    first = adapt(SOURCE, target, out="run")
    result = adapt(SOURCE, target, drawn(first, target, 50), out="run")
    assert first.oracle_accuracy < 0.3 < 0.7 < result.oracle_accuracy


def test_random_labels_of_ones_own_choice_measure():
    result = adapt(SOURCE, TARGET, TARGET.label[:150].to_dict())
    assert result.target_labels.sampling == "assumed"
    assert result.accuracy_interval[0] < result.oracle_accuracy < result.accuracy_interval[1]


def test_labels_with_other_shares_are_learnt_if_that_helps_however_they_were_chosen():
    source, target = bookings(0, signal=4, odds=-2), bookings(1, signal=-4, odds=2)
    result = adapt(source, target, target.label[:150].to_dict())
    assert result.oracle_accuracy > 0.8
    assert result.accuracy_interval[0] < result.oracle_accuracy < result.accuracy_interval[1]


def test_a_file_of_predictions_is_refused(without):
    with pytest.raises(raydal.InputError, match="holds a model's predictions"):
        adapt(SOURCE, TARGET, without.predictions)


@pytest.mark.parametrize(("rows", "copied"), [(1000, 0.99), (100, 1), (500, 0.6)])
def test_labels_that_repeat_the_model_are_set_aside(rows, copied):
    source, target = (bookings(seed, signal=1.5, odds=0) for seed in (0, 1))
    first = adapt(source, target)
    labels = target.label.mask(copied > LUCK, first.predictions["label"].to_numpy())
    assert_set_aside(adapt(source, target, labels[:rows].to_dict()), first)


def test_the_predictions_of_a_sure_and_wrong_model_are_set_aside():
    source, target = bookings(0, signal=100, odds=0), bookings(1, signal=0, odds=0)
    first = adapt(source, target)
    assert_set_aside(adapt(source, target, first.predictions.select(["id", "label"])), first)


def test_drawn_rows_that_are_filled_in_from_the_predictions_are_set_aside():
    source, target = (bookings(seed, signal=1.5, odds=0) for seed in (0, 1))
    first = adapt(source, target, out="run")
    labels = drawn(first, target.assign(label=first.predictions["label"].to_numpy()), 50)
    assert_set_aside(adapt(source, target, labels, out="run"), first)


@pytest.mark.parametrize("digits", [12, 2], ids=["exact", "rounded"])
def test_copies_of_source_rows_are_counted_and_neither_drawn_nor_measured(digits):
    source = SOURCE.assign(price=SOURCE.price.mask(LUCK < 0.2))
    new = TARGET[:400].assign(price=TARGET.price[:400] + 1)
    target = pd.concat([source[:600].round(digits), new], ignore_index=True)
    first = adapt(source, target)
    assert first.source_copies == pytest.approx(600, abs=2)
    assert "source-copies" in codes(first)
    assert min(drawn(first, target, 300)) >= 600
    chosen = adapt(source, target, target.label[500:700].to_dict())
    assert chosen.target_labels.counted == pytest.approx(100, abs=2)


def test_a_target_of_copies_alone_has_nothing_to_draw_or_to_measure():
    first = adapt(SOURCE, SOURCE)
    with pytest.raises(raydal.InputError, match="copies of the source's rows"):
        raydal.sample(first, SOURCE, rows=50)
    assert_set_aside(adapt(SOURCE, SOURCE, SOURCE.label[:100].to_dict()), first)


@pytest.mark.parametrize("step", [1, 0.4, 0.1])
def test_rows_that_are_equal_by_coincidence_are_no_copies(step):
    coarse = (each.assign(**(each.drop(columns="label") // step)) for each in (SOURCE, TARGET))
    assert adapt(*coarse).source_copies == 0
