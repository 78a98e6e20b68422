import pytest
from fit_image_record import Case, fit, left_out

from raydal.track_record import ImageSignals


def case(target, agreement, accuracy, classes=5, source_accuracy=1.0, rows=10**8):
    return Case("pair", target, ImageSignals(agreement, source_accuracy, classes, rows), accuracy)


# With five classes guessing gets 0.2. Beyond chance, these lie around 2 × agreement − 0.5.
KNOWN = [case("a", 0.6, 0.68), case("a", 0.6, 0.52), case("b", 0.44, 0.32), case("c", 0.44, 0.24)]


def test_the_fit_finds_a_planted_line_and_spans_its_largest_misses():
    record = fit(KNOWN)
    assert (record.accuracy.constant, record.accuracy.weights) == (-0.5, {"agreement": 2})
    forecast = record.forecast(KNOWN[0].signals)
    assert [forecast.estimate, *forecast.range] == pytest.approx([0.6, 0.52, 0.68])
    assert record.forecast(case("d", 0.75, 0, classes=2).signals).estimate == pytest.approx(0.75)


def test_a_hard_source_and_a_small_target_widen_the_range():
    hard, small = case("d", 0.6, 0, source_accuracy=0.4), case("d", 0.6, 0, rows=100)
    assert fit(KNOWN).forecast(hard.signals).range == pytest.approx((0.32, 0.68))
    assert fit(KNOWN).forecast(small.signals).range[1] == pytest.approx(0.6 + 0.08 * 2**0.5)


def test_a_target_that_is_left_out_does_not_shape_its_own_range():
    forecast = left_out([*KNOWN, case("d", 0.6, 0.0), case("d", 0.6, 0.1), case("e", 0.7, 0.8)])[4]
    assert forecast.estimate == pytest.approx(0.6, abs=0.01) and forecast.range[0] > 0.5
