"""Conformal limits against their closed forms, and classifiers' sets on planted data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from samples import sites

import raydal
from raydal.cli.main import main
from raydal.evaluate.coverage import Calibration, limit
from raydal.evaluate.observing import HeldOutRows
from raydal.tasks.classification import Classification
from raydal.tasks.regression import Regression


def residuals(values):
    return HeldOutRows(np.tile([0.0, 1.0, 0.0], (len(values), 1)), np.asarray(values, float))


@given(st.integers(20, 300), st.sampled_from([0.513, 0.807, 0.901]))
def test_one_sample_gives_the_order_statistic_of_split_conformal_prediction(rows, level):
    found = limit(Regression((0.0,)), [residuals(np.arange(1, rows + 1))], level)
    assert found == np.ceil((rows + 1) * level)


def test_each_domain_counts_alike_whatever_its_size():
    samples = [residuals(np.ones(1000)), residuals(np.full(30, 5))]
    assert limit(Regression((0.0,)), samples, 0.6) == 5


@given(st.integers(0, 99), st.floats(0, 1))
def test_a_set_holds_the_labels_whose_nonconformity_is_within_the_limit(seed, up_to):
    rng, task = np.random.default_rng(seed), Classification((0, 1, 2, 3))
    outputs, truth = rng.dirichlet(np.ones(4), 30), rng.integers(4, size=30)
    sets = task.regions(outputs, up_to)["set"].to_pylist()
    assert [*map(list.__contains__, sets, truth)] == [
        *(task.nonconformity(outputs, truth) <= up_to)
    ]
    assert [each[0] for each in sets] == [*outputs.argmax(1)]


def test_the_share_decided_alone_is_that_of_calibrated_confidences():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.5, 1, 40_000)
    rows = HeldOutRows(np.column_stack([p, 1 - p]), (rng.random(len(p)) > p).astype(int))
    # Above a confidence c the rate of error is (1 - c) / 2, on a share 2 (1 - c) of the rows.
    for each in Calibration([rows], "labels").decided_alone(Classification((0, 1)), rows.outputs):
        assert (each.confidence, each.share) == approx(
            (1 - 2 * each.error, 4 * each.error), abs=0.03
        )


@pytest.mark.parametrize(("domain", "basis"), [("site", "own-domains"), (None, "public-shifts")])
def test_sets_reach_their_level_and_predict_gives_the_same(domain, basis):
    table = sites(6, 400).drop(columns=[] if domain else "site")
    source, target = table[:1600], table[1600:]
    result = raydal.adapt(source, target, domain=domain, coverage=0.98, workers=0, out="run")
    sets = result.predictions["set"].to_pylist()
    reached = np.mean([*map(list.__contains__, sets, target.label)])
    assert result.coverage.oracle_reached == approx(reached)
    assert (result.coverage.basis, reached) == (basis, approx(0.98, abs=0.015))
    assert 1.05 < result.coverage.mean_size < 1.5
    assert raydal.predict("run", target).predictions["set"].to_pylist() == sets
    target.to_csv("target.csv", index=False)
    assert main(["predict", "run", "target.csv", "--out", "new.csv"]) == 0
    assert [*pd.read_csv("new.csv")["set"].str.split("|").map(len)] == [*map(len, sets)]
