"""Every rule as a pure function of hand-made evidence, on both sides of each threshold."""

import numpy as np
import pytest
from pytest import approx

from raydal.shift.domains import Remoteness
from raydal.shift.rules import (
    RULES,
    Overlap,
    PriorFit,
    Shift,
    ShiftEvidence,
    UnitFit,
    class_weights,
    decide,
)
from raydal.stats import Distance

ALIKE, APART = Distance(0.0, 0.01), Distance(0.4, 0.01)
AMONG, ELSEWHERE = Remoteness(0.0, 0.0), Remoteness(1.0, 0.25)


def overlap(separation=APART, moved=(), **changes):
    figures = {"outside": 0.08, "partly_outside": 0.3} | changes
    return Overlap(separation=separation, moved=moved, **figures)


SAME, NOWHERE = overlap(ALIKE), overlap(moved=None, outside=0.7, partly_outside=0.8)
COVARIATE = Shift("covariate", remainder="covariate", outside=0.08, partly_outside=0.3)
UNEXPLAINED = Shift("unexplained", remainder="unexplained", outside=0.7, partly_outside=0.8)


def priors(energy=ALIKE, separation=ALIKE):
    return PriorFit(priors=[0.2, 0.8], energy=energy, separation=separation)


def both(energy=ALIKE, drop=0.0):
    return PriorFit(priors=[0.3, 0.7], energy=energy, confidence_drop=drop)


def units(*columns, rest=SAME):
    return UnitFit(columns=columns, rest=rest, remoteness=Remoteness(1.0, 0.5))


def evidence(**changes):
    """Domains that differ in every test, and that only another population explains."""
    figures = {
        "rows": 1000,
        "columns": 5,
        "number_columns": [0, 1, 2, 4],
        "varying_features": 7,
        "measured_features": 4,
        "new_categories": {3: 0.0},
        "source_priors": [0.5, 0.5],
        "source_accuracy": 0.95,
        "prediction_gap": 0.1,
        "remoteness": ELSEWHERE,
        "energy": APART,
        "energy_standardised": APART,
        "energy_of_shapes": APART,
        "overlap": overlap(),
        "priors": priors(APART, APART),
        "priors_and_units": None,
        "units": None,
        "gross_units": None,
        "other_spreads": [],
    }
    return ShiftEvidence(**figures | changes)


def by(rule, **changes):
    return RULES[rule](evidence(**changes))


def test_the_simplest_explanation_that_applies_decides():
    changes = {
        "other-population": {},
        "batch-effect": {"measured_features": 50},
        "other-units": {"units": units(1)},
        "other-priors-and-units": {"priors_and_units": both()},
        "other-priors": {"priors": priors()},
        "few-rows": {"rows": 99},
        "no-difference": {"overlap": SAME, "energy": ALIKE, "prediction_gap": 0},
    }
    so_far = {}
    assert {*changes} == {*RULES}
    for rule, more in changes.items():
        so_far |= more
        assert decide(evidence(**so_far)) == by(rule, **so_far)._replace(rule=rule)


@pytest.mark.parametrize(
    ("changes", "applies"),
    [
        ({}, True),
        ({"prediction_gap": 0.00201}, False),
        ({"energy": APART}, False),
        ({"overlap": overlap()}, False),
    ],
)
def test_no_difference_needs_all_three_tests_to_find_none(changes, applies):
    found = by(
        "no-difference", **{"overlap": SAME, "energy": ALIKE, "prediction_gap": 0.002} | changes
    )
    assert found == (Shift("none", (), (), None, (), "none", 0.0, 0.0, "") if applies else None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"rows": 100}, None),
        ({}, Shift("units", rescaled=(0, 2, 4))),
        ({"number_columns": range(49)}, Shift("units", rescaled=(0, 2, 4))),
        ({"number_columns": range(50)}, UNEXPLAINED),
        ({"gross_units": None, "units": units(2)}, UNEXPLAINED),
    ],
)
def test_few_rows_show_only_gross_units_in_a_narrow_table(changes, expected):
    few = {"rows": 99, "gross_units": units(2, 4), "other_spreads": [0, 2], "overlap": NOWHERE}
    assert by("few-rows", **few | changes) == expected


@pytest.mark.parametrize(
    ("changes", "applies"),
    [
        ({"prediction_gap": 0.00201}, True),
        ({"prediction_gap": 0.002}, False),
        ({"energy": ALIKE, "energy_of_shapes": ALIKE}, True),
        ({"priors": priors(energy=Distance(0.099, 0.01))}, True),
        ({"priors": priors(energy=Distance(0.1, 0.01))}, False),
        ({"priors": priors(energy=Distance(0.099, 0.01)), "energy_of_shapes": ALIKE}, False),
        ({"priors": priors(energy=Distance(0.099, 0.01)), "energy": Distance(0.4, 1)}, False),
        ({"priors": priors(separation=Distance(0.1, 0.01))}, True),
        ({"priors": priors(separation=Distance(0.101, 0.01))}, False),
        ({"priors": priors(separation=Distance(0.101, 1))}, True),
    ],
)
def test_other_priors_must_close_three_quarters_of_both_gaps(changes, applies):
    found = by("other-priors", **{"priors": priors()} | changes)
    assert found == (Shift("label", priors=(0.2, 0.8)) if applies else None)


@pytest.mark.parametrize(
    ("fit", "shapes", "applies"),
    [
        (None, APART, False),
        (both(drop=0.0299), APART, True),
        (both(drop=0.03), APART, False),
        (both(Distance(0.099, 1)), APART, True),
        (both(Distance(0.1, 1)), APART, False),
        (both(Distance(0.05, 0.01)), APART, False),
        (both(), Distance(0.4, 1), False),
    ],
)
def test_other_priors_and_units_must_align_the_shapes_and_keep_the_confidence(fit, shapes, applies):
    found = by("other-priors-and-units", priors_and_units=fit, energy_of_shapes=shapes)
    assert found == (Shift("units", priors=(0.3, 0.7), rescaled=(0, 1, 2, 4)) if applies else None)


@pytest.mark.parametrize(
    ("changes", "rest", "rescaled"),
    [
        ({}, None, ()),
        ({"units": units(1)}, Shift("none"), (1,)),
        ({"units": units(1, rest=overlap())}, COVARIATE._replace(rows_closer=0.5), (1,)),
        ({"units": units(1, rest=overlap()), "gross_units": units(1)}, COVARIATE, (1,)),
        ({"units": units(1, rest=NOWHERE)}, None, ()),
        ({"units": units(1, 2), "gross_units": units(2)}, Shift("none"), (1, 2)),
        (
            {"units": units(1, 2, rest=NOWHERE), "gross_units": units(2, rest=NOWHERE)},
            UNEXPLAINED,
            (2,),
        ),
        ({"gross_units": units(2)}, None, ()),
        ({"units": units(0, 1, 2)}, Shift("none"), (0, 1, 2)),
        ({"units": units(0, 1, 2), "gross_units": units(2), "remoteness": AMONG}, None, ()),
        ({"units": units(0, 1), "remoteness": AMONG}, Shift("none"), (0, 1)),
        ({"units": units(0, 1), "number_columns": [0, 1], "remoteness": AMONG}, None, ()),
        ({"units": units(0), "number_columns": [0], "remoteness": AMONG}, Shift("none"), (0,)),
        ({"units": units(1, rest=overlap()), "measured_features": 50}, None, ()),
        ({"units": units(1), "measured_features": 50}, Shift("none"), (1,)),
    ],
)
def test_other_units_keep_whatever_shift_is_left(changes, rest, rescaled):
    assert by("other-units", **changes) == (rest and rest._replace(kind="units", rescaled=rescaled))


@pytest.mark.parametrize(
    ("measured", "varying", "found", "remoteness", "applies"),
    [
        (50, 50, NOWHERE, AMONG, True),
        (49, 99, NOWHERE, ELSEWHERE, False),
        (50, 50, overlap(), ELSEWHERE, True),
        (50, 50, overlap(), AMONG, False),
        (50, 50, overlap(moved=[1]), ELSEWHERE, False),
        (50, 50, overlap(), Remoteness(1.0, 2.0), True),
        (50, 50, overlap(), Remoteness(0.01, 0.0), True),
        (50, 50, overlap(), Remoteness(0.0, 0.01), False),
        (0, 50, NOWHERE, Remoteness(0.01, 0.0), False),
        (0, 50, NOWHERE, ELSEWHERE, True),
        (0, 49, NOWHERE, ELSEWHERE, False),
        (0, 50, NOWHERE, AMONG, False),
        (0, 50, overlap(), ELSEWHERE, False),
    ],
)
def test_a_batch_effect_needs_a_wide_table_that_moved(
    measured, varying, found, remoteness, applies
):
    widths = {"measured_features": measured, "varying_features": varying}
    assert bool(by("batch-effect", overlap=found, remoteness=remoteness, **widths)) == applies


@pytest.mark.parametrize(
    ("left", "outside"), [(Distance(0.0099, 0), 0), (Distance(0.01, 0), 0.7), (Distance(0.5, 1), 0)]
)
def test_a_batch_effect_has_no_rows_outside_if_rescaling_aligns_it(left, outside):
    found = by("batch-effect", measured_features=50, overlap=NOWHERE, energy_standardised=left)
    assert found == Shift(
        "batch", rescaled=(0, 1, 2, 3, 4), rows_closer=0.75, outside=outside, partly_outside=0.8
    )


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (overlap(), COVARIATE),
        (NOWHERE, UNEXPLAINED),
        (overlap(moved=[2]), COVARIATE._replace(moved=(2,))),
    ],
)
def test_another_population_is_covariate_shift_if_few_columns_moved(found, expected):
    assert by("other-population", overlap=found) == expected


def test_no_class_is_weighted_away_and_one_that_the_source_lacks_keeps_its_weight():
    assert class_weights(np.array([0.1, 0.9]), np.array([0.5, 0.5])) == approx([0.2, 1.8])
    found = class_weights(np.array([0, 1, 0]), np.array([0.75, 0.25, 0]))
    assert found == approx([0.02 / 1.015, 4 / 1.015, 1])
