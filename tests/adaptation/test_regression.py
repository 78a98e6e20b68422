"""`adapt` for numbers, on planted relations whose best error is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from samples import SMALL, clusters, codes, shifted, shops
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import raydal
from raydal.cli.main import main

BEST = np.sqrt(2 / np.pi)
"""The mean size of the noise, whose deviation is 1 on average."""
SOURCE, TARGET = (shops(1, 1500, seed=seed).drop(columns="shop") for seed in (0, 1))


def adapt(source=SOURCE, target=TARGET, **options):
    return raydal.adapt(source, target, **{"workers": 0, **options})


def held(predictions, truth):
    table, truth = predictions.to_pandas(), np.asarray(truth)
    return (table.low <= truth) & (truth <= table.high)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return adapt(out=tmp_path_factory.mktemp("run"))


def test_the_error_is_near_the_best_and_each_metric_lies_in_its_range(plain):
    assert (plain.task, plain.metric, plain.basis) == ("regression", "mae", "public-shifts")
    assert plain.predictions.column_names == ["id", "prediction", "low", "high"]
    pair = TARGET.label, plain.predictions["prediction"]
    true = {
        "mae": metrics.mean_absolute_error(*pair),
        "rmse": metrics.root_mean_squared_error(*pair),
        "r2": metrics.r2_score(*pair),
    }
    for name, found in plain.metrics.items():
        assert found.oracle_value == approx(true[name])
        assert found.estimate == approx(true[name], rel=0.12)
        assert found.range[0] <= true[name] <= found.range[1]
    assert true["mae"] <= min(1.1 * BEST, plain.womp + 0.05)
    spread = (TARGET.label - TARGET.label.median()).abs().mean()
    assert plain.metric_baseline == approx(spread, rel=0.05)


def test_intervals_hold_their_share_and_are_wider_on_harder_rows(plain):
    inside, table = held(plain.predictions, TARGET.label), plain.predictions.to_pandas()
    assert plain.coverage.oracle_reached == inside.mean() == approx(0.9, abs=0.03)
    widths = (table.high - table.low).groupby(TARGET.risk > 0.5).mean()
    assert widths[True] > 1.6 * widths[False]
    assert inside.groupby(TARGET.risk > 0.5).mean().min() > 0.84


def test_a_stored_run_predicts_the_same_and_has_its_page(plain):
    again = raydal.predict(plain.folder, TARGET).predictions
    for name in ("prediction", "low", "high"):
        np.testing.assert_allclose(again[name], plain.predictions[name], rtol=1e-5, atol=1e-5)
    page = (plain.folder / "report.html").read_text()
    assert "Figure: predicted-and-true" in page
    assert '<th scope="row">metric</th><td>mae</td>' in page
    assert '<th scope="row">threshold</th>' not in page
    assert raydal.predict(plain, TARGET.assign(size=TARGET["size"] + 3)).drifted


def test_the_targets_labels_change_nothing(plain):
    other = adapt(target=TARGET.assign(label=-10 * TARGET.label))
    assert (other.predictions, other.metric_range) == (plain.predictions, plain.metric_range)


def test_a_target_beyond_the_source_is_extrapolated_with_wider_intervals(plain):
    far = TARGET.assign(size=TARGET["size"] + 4, label=TARGET.label + 12)
    result = adapt(target=far[far["size"] > 3])
    assert result.coverage.mean_size > 2 * plain.coverage.mean_size
    assert (result.trust, result.coverage.oracle_reached >= 0.9) == ("doubtful", True)
    assert result.metric_range[0] <= result.oracle_metric <= result.metric_range[1]
    line = adapt(target=far[far["size"] > 3], family="ridge")
    assert line.oracle_metric < 1.2 * BEST


def test_a_column_in_other_units_is_rescaled():
    source, target = (each.assign(size=each["size"] + 10) for each in (SOURCE, TARGET))
    result = adapt(source, target.assign(size=2.54 * target["size"]))
    assert (result.shift.rescaled, result.oracle_metric) == (["size"], approx(BEST, rel=0.15))


@pytest.mark.parametrize("change", [lambda y: y + 5, lambda y: 2 * y - 3])
def test_fifty_labels_correct_offset_and_slope(change):
    target = TARGET.assign(label=change(TARGET.label))
    result = adapt(target=target, target_labels=dict(target.label[:50]))
    assert (result.basis, result.coverage.basis) == ("labels", "labels")
    assert result.oracle_metric < 1.25 * BEST * (change(1) - change(0))
    assert result.metric_range[0] <= result.oracle_metric <= result.metric_range[1]
    assert result.coverage.oracle_reached == approx(0.9, abs=0.09)


def test_a_heavy_tail_that_is_never_negative_gets_no_negative_ends():
    source, target = (each.assign(label=np.exp(each.label / 2)) for each in (SOURCE, TARGET))
    result = adapt(source, target)
    best = np.exp((3 * target["size"] + 2 * (target.kind == "a")) / 2)
    assert result.oracle_metric < 1.2 * (best - target.label).abs().mean()
    assert min(result.predictions["low"].to_pylist()) >= 0
    assert result.coverage.oracle_reached == approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    "form", ["${:,.0f}", "{:,.0f} kg", "{:.0f}", "{:.0f}kg", "{:.0f} K", "USD {:.0f}"]
)
def test_labels_with_units_and_separators_are_the_same_numbers(form):
    source = SOURCE[:300].assign(label=(20_000 + 1000 * SOURCE.label[:300]).round())
    source.assign(label=source.label.map(form.format)).to_csv("source.csv", index=False)
    typed, clean = (
        adapt(each, TARGET[:100].drop(columns="label"), family="ridge")
        for each in ("source.csv", source)
    )
    np.testing.assert_allclose(*(each.predictions["prediction"] for each in (typed, clean)), 1e-5)


@pytest.mark.parametrize(("unit", "origin"), [(1e-15, 0), (1e12, 0), (1, 1.7e9)])
def test_the_labels_unit_and_origin_change_nothing(unit, origin, plain):
    result = adapt(*(each.assign(label=origin + unit * each.label) for each in (SOURCE, TARGET)))
    assert result.oracle_metric / unit == approx(plain.oracle_metric, rel=0.01)
    assert result.coverage.mean_size / unit == approx(plain.coverage.mean_size, rel=0.05)
    assert result.metrics["r2"].estimate == approx(plain.metrics["r2"].estimate, abs=0.01)


def test_a_mistyped_label_is_named_and_left_out(plain):
    result = adapt(SOURCE.assign(label=SOURCE.label.mask(SOURCE.index == 7, 5000)))
    assert result.coverage.mean_size == approx(plain.coverage.mean_size, rel=0.1)
    assert any('the rows "7" (counted' in each.message for each in result.warnings)
    with pytest.raises(raydal.InputError, match="5000 is so far from the other labels"):
        adapt(target_labels=dict(TARGET.label[:40]) | {41: 5000})


def test_labels_that_are_mostly_zero_are_learnt():
    source, target = (e.assign(label=100 * (e["size"] - 1.2).clip(0)) for e in (SOURCE, TARGET))
    assert adapt(source, target).oracle_metric < 0.25 * target.label.mean()


def test_a_code_for_unknown_is_no_label():
    source = SOURCE.assign(label=SOURCE.label.mask(SOURCE.index % 4 == 0, -999))
    labels = dict(TARGET.label[:40]) | {41: -999}
    result = adapt(source, family="ridge", target_labels=labels)
    assert result.target_labels.rows == 40
    assert max(result.oracle_metric, result.models[0].source_error) < 1.15 * BEST


def test_a_file_with_decimal_commas_has_points_between_thousands():
    source = SOURCE[:300].assign(label=(20_000 + 1000 * SOURCE.label[:300]).round())
    typed = source.label.map(lambda each: f"{each:,.0f} €".replace(",", "."))
    source.assign(label=typed).to_csv("source.csv", index=False, sep=";", decimal=",")
    result = adapt("source.csv", TARGET.drop(columns="label"), family="ridge")
    assert np.mean(result.predictions["prediction"]) == approx(21_000, abs=300)


def test_few_whole_numbers_are_classes_unless_the_task_says_otherwise():
    source = SOURCE[:400].assign(label=(SOURCE.label[:400] / 3).round().clip(-2, 2).astype(int))
    assert adapt(source, source[:100], family="logistic").classes == [-2, -1, 0, 1, 2]
    assert adapt(source, source[:100], family="ridge", task="regression").task == "regression"


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (SOURCE.label, {"metric": "auc"}, "the labels are numbers"),
        (SOURCE.label > 0, {"metric": "rmse"}, "is for numbers"),
        (SOURCE.kind, {"task": "regression"}, "is not a number"),
        (SOURCE.label * 0 + 0.5, {}, "nothing to learn"),
        (SOURCE.label.mask(SOURCE.index == 3, np.inf), {}, "row 3.*infinite"),
        (SOURCE.label, {"coverage": 90}, "coverage cannot be"),
        (SOURCE.label, {"task": "ranking"}, "task cannot be"),
    ],
)
def test_bad_input_is_refused(labels, options, message):
    with pytest.raises(raydal.InputError, match=message):
        adapt(SOURCE.assign(label=labels), TARGET.drop(columns="label"), **options)


def test_a_users_regressor_is_a_family():
    result = adapt(family=LinearRegression())
    assert result.oracle_metric < 1.05 * BEST
    assert result.coverage.oracle_reached == approx(0.9, abs=0.03)


@pytest.mark.slow
def test_columns_that_do_not_correspond_are_mapped():
    (source, _), (target, _) = shifted(1500)
    labels = [clusters(seed, 1500)[0] @ [1.0, -2.0, 1.0, 0.5] for seed in (0, 1)]
    result = adapt((source, labels[0]), (target, labels[1]), family="map", settings=SMALL)
    assert result.metrics["r2"].oracle_value > 0.85
    assert (result.basis, result.coverage.basis, result.metric_range) == (None, None, None)


def test_held_out_shops_widen_the_intervals_for_a_level_that_no_column_shows(plain):
    table = shops(60, 40, levels=2)
    result = adapt(table[:1200], table[1200:], domain="shop", out="run")
    assert (result.basis, result.coverage.basis) == ("own-domains", "own-domains")
    assert result.coverage.mean_size > 1.5 * plain.coverage.mean_size
    assert result.coverage.oracle_reached == approx(0.9, abs=0.09)
    assert np.mean([each.coverage for each in result.domains[:30]]) == approx(0.9, abs=0.06)
    assert all(0 < each.low < each.estimate < each.high for each in result.domains)
    page = Path("run/report.html").read_text()
    assert all(f"Figure: {name}" in page for name in ("residuals", "coverage"))


def test_a_level_that_grows_with_time_is_followed():
    table = shops(9, 150, column="month")
    table["label"] += table.index // 150
    result = adapt(table[:1200], table[1200:], time="month")
    assert result.oracle_metric < 1.3 * BEST < 3 < result.oracle_source_only_metric


def test_the_commands_draw_learn_and_predict(capsys):
    SOURCE[:400].to_csv("source.csv", index=False)
    TARGET.drop(columns="label").to_csv("target.csv", index=False)
    command = ["adapt", "source.csv", "target.csv", "--out", "run", "--workers", "0"]
    assert main(command) == 0
    assert "taken for numbers to predict" in " ".join(capsys.readouterr().out.split())
    assert main(["sample", "run", "target.csv", "--rows", "40", "--out", "labels.xlsx"]) == 0
    drawn = pd.read_excel("labels.xlsx")
    drawn.assign(label=TARGET.label[drawn.id].to_numpy() + 4).to_excel("labels.xlsx", index=False)
    assert main([*command, "--target-labels", "labels.xlsx"]) == 0
    assert "calibrated on your target labels" in " ".join(capsys.readouterr().out.split())
    assert main(["predict", "run", "target.csv", "--out", "new.csv"]) == 0
    assert (pd.read_csv("new.csv").prediction - TARGET.label).mean() == approx(4, abs=0.5)
    assert "no-report" not in codes(raydal.load("run"))
