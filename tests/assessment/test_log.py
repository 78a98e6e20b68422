"""`assess` on a log of one model's scores, whose labels come late."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from samples import score_log, shops
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import raydal
from raydal.cli.main import main

LOG = score_log()
AUC = {"score": "p", "time": "month", "metric": "auc"}


def late(log, months=2):
    return log.assign(label=log.label.where(log.month <= log.month.max() - months))


def auc(rows):
    return metrics.roc_auc_score(rows.label, rows.p)


def with_last(rows):
    return pd.concat([LOG[LOG.month < 10], rows.assign(month=10)], ignore_index=True)


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({"metric": "auc"}, auc),
        ({}, lambda r: metrics.accuracy_score(r.label, r.p >= 0.5)),
        ({"metric": "f1", "threshold": 0.3}, lambda r: metrics.f1_score(r.label, r.p >= 0.3)),
        ({"metric": "log-loss"}, lambda r: metrics.log_loss(r.label, r.p)),
        (
            {"cost": "fp=1,fn=5"},
            lambda r: ((r.p >= 0.5) * (1 - r.label) + 5 * (r.p < 0.5) * r.label).mean(),
        ),
    ],
)
def test_labelled_periods_are_measured_and_the_others_estimated(options, score):
    result = raydal.assess(late(LOG), score="p", time="month", **options)
    true = [score(rows) for _, rows in LOG.groupby("month")]
    assert [each.measured for each in result.domains] == approx([*true[:8], None, None])
    assert (result.basis, len(result.predictions)) == ("own-domains", 1600)
    for each, value in zip(result.domains[8:], true[8:], strict=True):
        assert abs(each.estimate - value) < 0.75 * (each.high - each.low) < 0.3 * value
        assert not each.alert


@pytest.mark.parametrize(
    "scores", [lambda p: p**3, lambda p: np.log(p / (1 - p)), lambda p: 300 + 550 * p]
)
def test_scores_need_not_be_calibrated_or_probabilities(scores):
    plain, other = (raydal.assess(late(log), **AUC) for log in (LOG, LOG.assign(p=scores(LOG.p))))
    assert other.metric_estimate == approx(plain.metric_estimate, abs=1e-3)


def test_predicted_labels_and_several_classes_work():
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.3] * 3, 4000)
    names = np.array(["cat", "dog", "emu"])
    log = pd.DataFrame(p, columns=[f"p_{name}" for name in names]).iloc[:, ::-1]
    log = log.assign(
        month=np.arange(4000) // 800,
        guess=names[p.argmax(1)],
        label=names[rng.multinomial(1, p).argmax(1)],
    )
    result = raydal.assess(
        late(log, 1), score=["p_emu", "p_cat", "p_dog"], time="month", metric="auc"
    )
    assert result.domains[0].measured == approx(
        metrics.roc_auc_score(log.label[:800], p[:800], multi_class="ovr")
    )
    for options in ({"score": "guess"}, {"drop": "guess"}):
        found = raydal.assess(late(log, 1), time="month", **options)
        assert found.metric_estimate == approx(p.max(1).mean(), abs=0.02)


def test_a_fall_in_the_scores_is_an_alert_with_its_column_and_a_mere_change_is_none():
    more = score_log(1, 3000, seed=1)
    harder = more[(more.age - 0.4).abs() < 0.8][:800].assign(noise=lambda rows: rows.noise + 5)
    found = raydal.assess(late(with_last(harder)), **AUC).domains[-1]
    assert (found.alert, found.moved_columns) == (True, ["age", "noise"])
    assert found.estimate == approx(auc(harder), abs=0.04)
    moved = raydal.assess(late(with_last(more[:800].assign(noise=more.noise + 5))), **AUC)
    assert not moved.domains[-1].alert


def test_an_alert_needs_no_backtest():
    more = score_log(1, 3000, seed=1).assign(month=2)
    harder = more[(more.age - 0.4).abs() < 0.5][:800]
    first, mislabelled = LOG[LOG.month == 1], more.assign(label=more.label.to_numpy()[::-1])
    for rows, lag, alert in [(harder, 1, True), (more, 1, False), (mislabelled, 0, True)]:
        log = late(pd.concat([first, rows], ignore_index=True), lag)
        assert raydal.assess(log, **AUC).domains[-1].alert is alert
    two_tables = first.drop(columns="month"), harder.drop(columns=["month", "label"])
    assert raydal.assess(*two_tables, score="p", metric="auc").domains[-1].alert


def test_a_fall_that_does_not_show_is_caught_when_its_labels_arrive():
    last = LOG[LOG.month == 10]
    log = with_last(
        last.assign(label=last.label.where(last.noise < 0.7, last.label.to_numpy()[::-1]))
    )
    assert not raydal.assess(late(log), **AUC).domains[-1].alert
    result = raydal.assess(log, **AUC)
    assert (result.domains[-1].alert, result.basis) == (True, "labels")
    assert result.metric_estimate == approx(auc(log[log.month == 10]))


@pytest.mark.parametrize("metric", ["accuracy", "precision", "auc"])
@pytest.mark.parametrize(
    "quick",
    [
        lambda r: r.label == 1,
        lambda r: (r.label == 1) | (r.noise > 1),
        lambda r: r.p > 0.6,
        lambda r: r.noise > 1.5 - 3 * (r.p - 0.5).abs(),
    ],
)
def test_labels_that_came_quickly_do_not_mislead(quick, metric):
    options = AUC | {"metric": metric}
    true = raydal.assess(LOG, **options).metric_estimate
    result = raydal.assess(
        LOG.assign(label=LOG.label.where((LOG.month < 10) | quick(LOG))), **options
    )
    assert (result.domains[-1].measured, result.basis) == (None, "own-domains")
    assert result.metric_range[0] <= true <= result.metric_range[1]
    assert result.metric_estimate == approx(true, abs=0.05)
    assert "labels-not-random" in [each.code for each in result.warnings]


def test_random_labels_of_a_period_show_what_its_scores_do_not():
    last = LOG[LOG.month == 10]
    log = with_last(last.assign(label=last.label.to_numpy()[::-1]))
    result = raydal.assess(
        log.assign(label=log.label.where((log.month < 10) | (log.noise > 0.5))), **AUC
    )
    assert (result.basis, result.domains[-1].alert) == ("labels", True)
    assert result.metric_range[0] <= auc(log[log.month == 10]) <= result.metric_range[1] < 0.65


@pytest.mark.usefixtures("blank_pages")
def test_drawn_rows_come_back_by_their_ids_and_are_never_dropped():
    truth = LOG.assign(id=[f"case {n}" for n in range(len(LOG))]).set_index("id")
    truth.loc[truth.month == 10, "label"] = truth.label[truth.month == 10].to_numpy()[::-1]
    late(truth, 1).to_csv("log.csv")
    options = AUC | {"metric": "precision", "out": "run"}
    raydal.assess("log.csv", **options)
    drawn = raydal.sample("run", "log.csv", rows=80).rows.to_pandas()
    assert list(drawn.p) == approx(list(truth.p[drawn.id]))
    assert (drawn.p > 0.5).mean() > 0.6
    drawn.assign(label=truth.label[drawn.id].to_numpy()).to_csv("labels.csv", index=False)
    result = raydal.assess("log.csv", target_labels="labels.csv", **options)
    last = truth[truth.month == 10]
    assert (result.basis, result.domains[-1].labelled) == ("labels", 80)
    assert (
        result.metric_range[0]
        <= metrics.precision_score(last.label, last.p >= 0.5)
        <= result.metric_range[1]
        < 0.6
    )
    with pytest.raises(raydal.InputError, match="give them again with --target-labels"):
        raydal.assess("log.csv", **options)
    truth.to_csv("log.csv")
    assert raydal.assess("log.csv", **options).domains[-1].labelled == 800


def test_labels_in_another_file_count_as_if_they_were_in_the_log():
    labels = LOG[LOG.month.between(5, 8)][["label"]].rename_axis("id").reset_index()[::-1]
    joined = raydal.assess(late(LOG, 6), target_labels=labels, **AUC)
    assert joined.domains == raydal.assess(late(LOG), **AUC).domains


@pytest.mark.usefixtures("blank_pages")
def test_one_more_period_costs_that_period_and_those_whose_labels_came():
    assert raydal.assess(late(LOG[LOG.month < 10]), out="run", **AUC).units.computed == 7
    again = raydal.assess(late(LOG), out="run", **AUC)
    assert again.units.computed <= 3
    assert again.domains == raydal.assess(late(LOG), **AUC).domains


def test_sites_are_estimated_from_each_other_and_two_files_from_the_reference():
    by_site = raydal.assess(late(LOG), score="p", domain="month", metric="auc")
    assert all(each.estimate == approx(auc(LOG), abs=0.02) for each in by_site.domains)
    reference, live = LOG[:4000], LOG[4000:].drop(columns="label")
    two = raydal.assess(reference, live, score="p", metric="auc")
    assert (two.basis, two.trust, len(two.predictions)) == ("public-shifts", "unknown", 4000)
    assert two.metric_range[0] <= auc(LOG[4000:]) <= two.metric_range[1]
    assert raydal.assess(reference, live, **AUC).basis == "own-domains"


def shop(rows, seed):
    frame = score_log(1, rows, seed=seed)[["age", "label"]]
    kinds = pd.Categorical(np.where(frame.age > 0, "Old", "Young"))
    return frame.assign(
        Kind=kinds, visits=np.arange(rows) % 7, label=frame.label.map({0: "no", 1: "yes"})
    )


def pipeline(kinds=None):
    encoder = OneHotEncoder(categories=[["Old", "Young"]])
    columns = make_column_transformer(
        (encoder, kinds or ["Kind"]), (StandardScaler(), ["age", "visits"])
    )
    return make_pipeline(columns, LogisticRegression())


def test_a_fitted_pipeline_scores_frames_files_and_arrays():
    training, reference, live = (shop(1500, seed) for seed in range(3))
    model = pipeline().fit(training.drop(columns="label"), training.label)
    true = metrics.roc_auc_score(live.label, model.predict_proba(live)[:, 1])
    (
        reference.to_csv("reference.csv", index=False),
        live.drop(columns="label").to_csv("live.csv", index=False),
    )
    frames = raydal.assess(reference, live.drop(columns="label"), model=model, metric="auc")
    assert frames.metric_estimate == approx(true, abs=0.03)
    files = raydal.assess("reference.csv", "live.csv", model=model, metric="auc")
    assert files.metric_estimate == approx(frames.metric_estimate)
    margins = LinearSVC().fit(training[["age"]].to_numpy(), training.label)
    arrays = raydal.assess(
        (reference[["age"]].to_numpy(), reference.label), live[["age"]].to_numpy(), model=margins
    )
    assert arrays.metric_estimate == approx(
        margins.score(live[["age"]].to_numpy(), live.label), abs=0.03
    )


@pytest.mark.parametrize("names", [["no", "yes"], ["stay", "churn"]])
@pytest.mark.parametrize(
    "model", [LinearSVC(), FixedThresholdClassifier(LogisticRegression(), threshold=0.1)]
)
def test_a_fitted_models_own_decisions_are_measured(model, names):
    log = LOG[["age", "month"]].assign(label=np.array(names)[LOG.label.astype(int)])
    model.fit(log[["age"]], log.label)
    result = raydal.assess(log, model=model, time="month")
    assert result.metric_estimate == approx(model.score(log[["age"]][-800:], log.label[-800:]))


def test_of_two_logits_the_higher_decides_and_two_models_stay_two():
    z, true = np.log(LOG.p / (1 - LOG.p)), ((LOG.p > 0.5) == LOG.label)[-800:].mean()
    logits = LOG.assign(s_0=3 + LOG.noise - z / 2, s_1=3 + LOG.noise + z / 2)
    assert raydal.assess(logits, score=["s_0", "s_1"], time="month").metric_estimate == approx(true)
    models = LOG.assign(model_0=LOG.p, model_1=LOG.p / 3)
    result = raydal.assess(models, score=["model_0", "model_1"], time="month")
    assert (result.predictor, result.metric_estimate) == ("model_0", approx(true))


def test_the_positive_class_need_not_be_that_of_the_score():
    result = raydal.assess(LOG, score="p", time="month", metric="recall", positive=0)
    true = metrics.recall_score(LOG.label[-800:], LOG.p[-800:] >= 0.5, pos_label=0)
    assert result.metric_estimate == approx(true)


def test_labels_that_always_go_to_high_scores_do_not_flatter_the_recall():
    log = score_log(rows=3000)
    labelled = ((log.p > 0.3) | (log.index % 5 == 0)) & (log.month < 10)
    result = raydal.assess(
        log.assign(label=log.label.where(labelled)), **AUC | {"metric": "recall"}
    )
    true = metrics.recall_score(log.label, log.p >= 0.5)
    assert np.mean([each.measured for each in result.domains[:9]]) == approx(true, abs=0.03)
    assert (result.metric_estimate, result.domains[-1].alert) == (approx(true, abs=0.04), False)


def test_a_few_labels_beside_a_narrow_range_are_no_measurement():
    widths = {}
    for start in range(7200, 7440, 30):
        known = (LOG.month < 10) | LOG.index.isin(range(start, start + 30))
        result = raydal.assess(LOG.assign(label=LOG.label.where(known)), score="p", time="month")
        widths[result.basis] = np.ptp(result.metric_range)
    assert widths["own-domains"] < 0.15 < 0.2 < widths["labels"]


@pytest.mark.parametrize("metric", ["auc", "recall", "f1"])
def test_a_period_without_positives_measures_nothing(metric):
    log = LOG.assign(label=LOG.label.where(LOG.month < 10, 0))
    result = raydal.assess(log, **AUC | {"metric": metric}, fail_below=0.3)
    assert (result.basis, result.domains[-1].measured) == ("own-domains", None)
    assert result.below_limit == []


def test_live_rows_from_before_the_reference_are_refused():
    with pytest.raises(raydal.InputError, match="no labelled period comes before"):
        raydal.assess(LOG[4000:], LOG[:4000].drop(columns="label"), **AUC)


def test_a_log_of_numbers_gets_its_errors_and_intervals():
    log = shops(8, 500, column="month")
    log["guess"] = 3 * log["size"] + 1
    errors = (log.label - log.guess).abs()
    result = raydal.assess(
        log.assign(label=log.label[:3500]), score="guess", time="month", out="run"
    )
    assert [each.measured for each in result.domains[:7]] == approx(
        [*errors.groupby(log.month).mean()[:7]]
    )
    assert result.metric_range[0] <= errors[3500:].mean() <= result.metric_range[1] < 1.7
    table = result.predictions.to_pandas().set_index("id")
    assert [*table.prediction] == approx([*log.guess[3500:]])
    assert log.label[3500:].between(table.low, table.high).mean() == approx(0.9, abs=0.04)
    assert "Intervals" in Path("run/report.html").read_text()
    log.loc[3500:, "guess"] *= 100
    broken = raydal.assess(log.assign(label=log.label[:3500]), score="guess", time="month")
    assert broken.metric_estimate == approx((log.label - log.guess)[3500:].abs().mean(), rel=0.15)
    assert broken.domains[-1].alert


def categorical_columns(frame):
    assert (frame.visits.dtype, "label" in frame) == (np.int64, False)
    return list(frame.select_dtypes("category"))


@pytest.mark.slow
def test_a_pipeline_as_a_family_gets_the_frames_unless_it_can_only_read_numbers():
    family = [pipeline(categorical_columns), make_pipeline(StandardScaler(), LogisticRegression())]
    result = raydal.adapt(
        shop(500, 0), shop(500, 1), family=family, settings={"womp.steps": 200}, workers=0
    )
    assert [each.protocol for each in result.families[:2]] == [
        "the typed table",
        "the rows as given",
    ]
    assert min(each.oracle_accuracy for each in result.families) > 0.75


@pytest.mark.parametrize("features", [{}, {"age": LOG.age}])
def test_a_column_of_zeros_and_ones_is_not_taken_for_a_model(features):
    table = LOG[["label"]].assign(
        sex=(LOG.age > 0) * 1,
        member=(LOG.noise > 0) * 1,
        forest=LOG.p,
        second_model=(LOG.p > 0.4) * 1,
        **features,
    )
    result = raydal.assess(table[:500], table[500:1000], settings={"divergence.steps": 5})
    assert [each.name for each in result.models] == ["forest", "second_model"]


def test_probabilities_among_features_are_a_model_whatever_their_name():
    table = LOG[["label", "age"]].assign(forest=(LOG.p + (LOG.noise > 0)) / 2, autumn=LOG.p)
    result = raydal.assess(table[:500], table[500:1000], settings={"divergence.steps": 5})
    assert [each.name for each in result.models] == ["forest", "autumn"]


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {"score": "q"}, 'no (table has a )?column "q"'),
        (LOG.assign(p=LOG.p.mask(LOG.index == 7)), {}, "row 7.*the score is missing"),
        (LOG.assign(p=1 - LOG.p), {}, "go with the other class.*--positive"),
        (LOG.assign(p=900 * LOG.p), {"metric": "f1"}, "not probabilities.*--threshold"),
        (LOG.assign(p=900 * LOG.p), {"metric": "log-loss"}, "needs probabilities"),
        (LOG.assign(label=LOG.label + (LOG.noise > 1)), {}, "have 3 classes.*an empty cell"),
        (LOG.assign(p=LOG.p.mask(LOG.index == 7, -1)), {}, "row 7.*-1 is not a probability"),
        (LOG.assign(label=LOG.label.where(LOG.p > 0.2)), {}, "hardly ever get a label"),
        (LOG[LOG.month == 1], {}, "nothing in the log can be estimated"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(log, options, message):
    with pytest.raises(raydal.InputError, match=message):
        raydal.assess(log, **AUC | options)


def test_the_command_ends_with_3_below_the_limit_and_its_page_opens_with_the_chart(capsys):
    dates = pd.to_datetime({"year": 2024, "month": LOG.month, "day": 13}).dt.strftime("%d.%m.%Y")
    late(LOG).drop(columns="month").assign(Date=dates).to_csv(
        "log.csv", index=False, sep=";", decimal=","
    )
    flags = shlex.split("assess log.csv --score p --time date --every month --metric auc")
    flags += ["--out", "run", "--json", "--fail-below"]
    assert main([*flags, "0.7"]) == 0
    assert json.loads(capsys.readouterr().out)["metric_estimate"] == approx(
        raydal.assess(late(LOG), **AUC).metric_estimate
    )
    assert main([*flags, "0.95"]) == 3
    assert '"2024-09", "2024-10"' in capsys.readouterr().err
    page = Path("run/report.html").read_text()
    assert 0 < page.index("Figure: domains") < page.index("What cannot be seen without labels")
    assert raydal.load("run").below_limit == ["2024-09", "2024-10"]
