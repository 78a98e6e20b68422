"""From the results of a family's units to its predictions."""

import numpy as np
import pytest

from raydal.evaluate.predictions import FamilyTraits
from raydal.families.contract import Plan
from raydal.families.training import Trained, gathered

OUTPUTS = np.tile([[0.9, 0.1], [0.2, 0.8]], (1, 50, 1))


def gather(*extra_errors):
    """A model has diverged if its extra error is NaN."""
    zero = np.zeros(1)
    results = [
        Trained(
            np.arange(100)[None], OUTPUTS, OUTPUTS + 0 * each, zero + 2, zero, zero, zero + each, {}
        )
        for each in extra_errors
    ]
    return gathered(FamilyTraits("f", "f"), Plan(None, None), results, 1)


def test_the_mean_extra_error_lowers_the_confidence_by_as_much():
    predictions, temperatures = gather(0.05, np.nan, 0.15)
    assert (predictions.names, predictions.extra_error) == (
        ["f-0", "f-1", "f-2"],
        pytest.approx(0.1),
    )
    assert predictions.target[::2].max(2).mean() == pytest.approx(0.85 - 0.1, abs=1e-4)
    odds = predictions.target[0, 0, 0] / predictions.target[0, 0, 1]
    assert temperatures == pytest.approx([2 * np.log(9) / np.log(odds)] * 3)


def test_a_target_that_is_nearer_than_the_held_out_rows_gains_nothing():
    predictions, temperatures = gather(-0.1, 0.05)
    assert (predictions.extra_error, temperatures.tolist()) == (0, [2, 2])
    assert (predictions.target == OUTPUTS).all()
