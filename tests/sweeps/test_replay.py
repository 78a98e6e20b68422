"""A benchmark's stored members give its results again, and a track record can be fitted to them."""

from pathlib import Path

import numpy as np
import pytest
from cases import SHARES, read_cases
from evaluate.by_hand import RECORD
from pytest import approx
from samples import population, table

import raydal
from raydal import track_record
from raydal.evaluate.summary import Evaluation
from raydal.sweeps.replay import Replay
from raydal.track_record import Linear


def wide(seed, moved):
    rng, labels = np.random.default_rng(seed), np.arange(150) % 3
    x = np.random.default_rng(9).normal(size=(3, 60))[labels] / 2 + rng.normal(size=(150, 60))
    return table(np.exp(x) + np.linspace(-4, 4, 60) if moved else x, labels)


def pairs():
    return {"patients": (population(0, 200), population(1, 150)), "genes": (wide(0, 0), wide(1, 1))}


def with_overconfidence(constant):
    return RECORD.model_copy(update={"overconfidence": Linear(constant=constant, weights={})})


RECORDS = {"patients": with_overconfidence(0.1), "genes": with_overconfidence(0.2)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmark")
    for name, record in RECORDS.items():
        (root / f"{name}.json").write_text(record.model_dump_json())
    options = {"settings": {"track_record": str(root)}, "workers": 0, "out": root / "out"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raydal.reports.page.page", lambda run: b"<!doctype html>")
        raydal.benchmark(pairs(), family=["default", "logistic"], **options)
    return root / "out"


@pytest.fixture(scope="module")
def cases(folder):
    return {case.data_set: case for case in read_cases(folder)}


def test_only_runs_of_the_default_families_store_their_members(folder):
    found = [(case.data_set, case.result.family) for case in read_cases(folder)]
    assert found == [("patients", "default"), ("genes", "default")]


def test_an_ordinary_run_stores_no_members(blank_pages):
    raydal.adapt(*pairs()["patients"], workers=0, out="run")
    assert [path.name for path in Path("run").glob("*.safetensors")] == ["models.safetensors"]


@pytest.mark.parametrize("name", RECORDS)
def test_a_replay_under_the_runs_own_record_says_what_the_run_said(folder, cases, name):
    run, case = raydal.load(folder).run(name, "default"), cases[name]
    assert case.run.context.track_record == RECORDS[name]
    found = Replay.from_arrays(case.run.arrays()).evaluation(RECORDS[name])
    # The run scores its stored predictor, whose probabilities differ in their rounding.
    for field in Evaluation.model_fields.keys() - {"oracle_ece", "by_class"}:
        assert getattr(found, field) == getattr(run, field), field
    assert case.rescored(RECORDS[name]) == case.result


def test_another_record_changes_the_estimate_and_not_the_predictions(cases):
    case = cases["patients"]
    found = case.rescored(with_overconfidence(0.15))
    assert found.accuracy_estimate == approx(case.result.accuracy_estimate - 0.05)
    assert found.oracle_accuracy == case.result.oracle_accuracy


@pytest.mark.parametrize("name", RECORDS)
def test_what_is_observed_of_a_case_gives_its_forecast(cases, name):
    result, seen = cases[name].result, cases[name].observed(RECORD.rescaling)
    found = RECORDS[name].forecast(seen.confidence, seen.signals, seen.sampling_error)
    assert (found.estimate, found.range) == (result.accuracy_estimate, result.estimate_range)
    assert seen.accuracy == result.oracle_accuracy


def test_a_batch_effect_is_blended_by_the_record(folder, cases):
    run, case = raydal.load(folder).run("genes", "default"), cases["genes"]
    assert cases["patients"].blend is None
    assert {each.family.name for each in case.blend.unscaled} == {
        f"unscaled-{name}" for name in ("boosted", "forest", "logistic")
    }
    assert run.shift.rescaled_weight == approx(RECORD.rescaling_weight(case.blend.rows_closer))
    ends = [
        case.run.oracle.accuracy(sum(weight * each.outputs for each, weight in own.items()))
        for own in (case.blend.unscaled, case.blend.rescaled)
    ]
    assert len(case.gains) == len(SHARES)
    assert case.gains[[0, -1]] + case.result.oracle_baseline_accuracy == approx(ends)


def test_a_folder_that_lacks_a_data_sets_record_is_refused_before_any_work():
    Path("records").mkdir()
    Path("records/patients.json").write_text(track_record.read().model_dump_json())
    with pytest.raises(raydal.InputError, match=r"cannot read the track record .*genes\.json"):
        raydal.benchmark(pairs(), settings={"track_record": "records"}, workers=0, out="out")
    assert not Path("out").exists()
