"""Drift is declared where the accuracy is likely to move, and then nothing is promised."""

import numpy as np
import pandas as pd
import pytest

import raydal


def screening(seed, positives, rows=2000, signal=1.0):
    """The classes look the same whatever their shares, and "noise" says nothing of them."""
    rng = np.random.default_rng(seed)
    label = (rng.random(rows) < positives).astype(int)
    x = rng.normal(size=(rows, 3)) + signal * label[:, None] * [1, 0.7, 0]
    return pd.DataFrame(x, columns=["marker", "age", "noise"]).assign(label=label)


def measured(positives, signal=1.0, **options):
    source, target = (screening(seed, positives, signal=signal) for seed in (0, 1))
    options |= {"family": "logistic", "workers": 0}
    ids = raydal.sample(raydal.adapt(source, target, **options), target, rows=100).rows["id"]
    return raydal.adapt(
        source, target, target_labels=target.label[ids.to_pylist()].to_dict(), **options
    )


@pytest.fixture(scope="module")
def rare():
    return measured(0.05)


@pytest.fixture(scope="module")
def even():
    return measured(0.5, signal=2)


@pytest.mark.parametrize("positives", [0.15, 0.25, 0.6])
def test_more_positives_withdraw_the_interval_and_name_the_columns(rare, positives):
    found = raydal.predict(rare, screening(2, positives))
    assert (found.drifted, found.trust, found.accuracy_interval) == (True, "doubtful", None)
    assert found.drifted_columns[0] in ("marker", "age")
    assert f'"{found.drifted_columns[0]}"' in found.warnings[0].message


@pytest.mark.parametrize("positives", [0.02, 0.05, 0.06])
def test_shares_that_cost_no_accuracy_keep_the_interval(rare, positives):
    found = raydal.predict(rare, screening(2, positives, rows=20_000))
    assert (found.drifted, found.trust, found.drifted_columns) == (False, "measured", [])
    assert found.accuracy_interval == rare.accuracy_interval


def test_a_column_that_the_model_ignores_may_move_and_one_that_it_reads_may_not(even):
    rows = screening(2, 0.5, signal=2)
    assert raydal.predict(even, rows.assign(noise=rows.noise + 1.5)).drifted is False
    assert raydal.predict(even, rows.assign(marker=rows.marker + 0.1)).drifted is False
    # The model grows surer of these rows, and wrong.
    found = raydal.predict(even, rows.assign(marker=rows.marker + 5, noise=rows.noise + 1.5))
    assert (found.drifted, found.drifted_columns[0]) == (True, "marker")


def test_classes_that_draw_together_are_drift(even):
    rows = screening(2, 0.5, signal=0.8)
    assert raydal.predict(even, rows.assign(marker=rows.marker + 0.6, age=rows.age + 0.4)).drifted


def test_a_metrics_class_weights_raise_no_alarm():
    run = measured(0.05, metric="balanced-accuracy")
    assert raydal.predict(run, screening(2, 0.05)).drifted is False
